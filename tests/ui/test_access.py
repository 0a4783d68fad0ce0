"""Who can read the pages, and with whose rights."""

import os
import socket
import stat
from pathlib import Path

import psutil
import pytest
from yarl import URL

from tests.cli.commands import Commands, invoke, the_error
from tests.cli.users import READ, kubeconfig_with
from tests.support.jobs import pytorch_job
from tests.support.waiting import wait_for
from tests.ui.serving import browser_script, job_path, serving


@pytest.fixture(scope="module")
def team(cluster):
    namespace = cluster.new_namespace(manual=True)
    namespace.create(pytorch_job("private-job", namespace=namespace))
    yield namespace
    namespace.clear()


@pytest.fixture(scope="module")
def ui(team, tmp_path_factory):
    """Its user may read only one kind in one namespace."""
    folder = tmp_path_factory.mktemp("ui")
    kubeconfig = kubeconfig_with(team, "viewer", ("kubeflow.org", ["pytorchjobs"], READ))
    with serving(folder, kubeconfig, "--open", env=os.environ | browser_script(folder)) as ui:
        ui.opened = folder / "opened"
        yield ui
    assert list(folder.glob("shunter-ui-*")) == []


def test_it_listens_on_loopback_only(ui):
    sockets = psutil.Process(ui.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN] == [("127.0.0.1", ui.url.port)]


def test_nothing_is_served_without_the_whole_secret(ui):
    secret = ui.url.parts[1]
    for path in ("/", "/cluster", "/static/live.js", f"/{secret[:-1]}/", f"/{secret}x/", f"/?{secret}", "/%C3%A9/"):
        reply = ui.get(path)
        assert (reply.status, secret in reply.body, "private-job" in reply.body) == (403, False, False), path


def test_the_secret_is_on_no_command_line_and_in_no_cookie(ui):
    wait_for(ui.opened.exists, "the browser to start")
    link = URL(ui.opened.read_text().strip())
    assert link.scheme == "file"
    assert ui.url.parts[1] not in str(link)
    assert ui.address in Path(link.path).read_text()
    assert stat.S_IMODE(Path(link.path).parent.stat().st_mode) == 0o700
    assert "Set-Cookie" not in ui.get().headers


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "iframe"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 200),
    ],
)
def test_another_site_is_refused_even_with_the_secret(ui, headers, status):
    reply = ui.get(**headers)
    assert (reply.status, "private-job" in reply.body) == (status, status == 200)


def test_it_is_read_only(ui, team):
    replies = [ui.get(job_path(team, "private-job"), method) for method in ("POST", "PUT", "PATCH", "DELETE")]
    assert {reply.status for reply in replies} == {405}


def test_every_reply_forbids_outside_resources_and_being_kept(ui):
    for path in ("", "static/live.js", "nowhere", "/"):
        headers = ui.get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "no-referrer")


def test_only_the_static_folder_is_served(ui):
    assert ui.get("static/base.css").status == 200
    assert {ui.get(f"static/{path}").status for path in ("", "../guards.py", "%2e%2e/guards.py")} <= {403, 404}


def test_a_user_with_few_rights_sees_their_namespace_and_what_is_left_out(ui, team):
    text = ui.get().text
    assert f"Namespace {team}" in text
    assert "Not shown, for lack of permission: tfjobs, " in text
    assert "You may not list pods" in text
    assert "You may not list pods, and the job's status keeps none." in ui.get(job_path(team, "private-job")).text
    assert f"From the 1 job now in namespace {team}." in ui.get("cluster").text


def test_what_keeps_it_from_starting_gets_one_line(team):
    stranger = Commands(team, kubeconfig_with(team, "stranger"))
    assert the_error(stranger("ui")) == f"no permission to read training jobs in namespace {team}"
    assert the_error(stranger("ui", "-A")) == "no permission to read training jobs across all namespaces"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use; choose another" in the_error(stranger("ui", "--port", taken.getsockname()[1]))
    assert "--ui does not go with `run`" in invoke("sandbox", "--ui", "run", "job.yaml").stderr
