"""A kubeconfig means to us what it means to the real kubectl."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from shunter.informers import credentials
from shunter.informers.connection import ConfigError, connect
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.processes import free_port
from shunter.sandbox.programs import ensure_programs
from tests.informers.loopback import ECHO, echo, kubeconfig
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_ambient_cluster")

SHUNTER = Path(sys.executable).with_name("shunter")
V1 = "client.authentication.k8s.io/v1"
CERTIFICATE = {"client-certificate": "me.crt", "client-key": "me.key"}
IMPERSONATION = {"as": "ann", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["c", "d"]}}


@pytest.fixture(scope="module")
def kubectl_program():
    """Found before a test moves HOME, and the cache of programs with it."""
    return ensure_programs("kubectl")["kubectl"]


@pytest.fixture
def ask_kubectl(kubectl_program):
    """Return what the server saw of kubectl's request, or None if kubectl sent none."""

    async def ask(paths):
        command = [kubectl_program, "get", "--raw=/identity"]
        options = {"env": os.environ | {"KUBECONFIG": paths}, "capture_output": True, "input": b""}
        result = await asyncio.to_thread(subprocess.run, command, **options)
        return None if result.returncode else json.loads(result.stdout)

    return ask


async def ask_ours(paths):
    async with connect(kubeconfig=paths) as connection:
        return await echo(connection, Request("GET", "/identity"))


def credential(**status):
    return json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status})


def script_plugin(script, **fields):
    return {"exec": {"apiVersion": V1, "interactiveMode": "Never", "command": "sh", "args": ["-c", script], **fields}}


def printing(output, **fields):
    return script_plugin('printf %s "$OUTPUT"', env=[{"name": "OUTPUT", "value": output}], **fields)


@pytest.mark.parametrize(
    ("user", "cluster", "seen"),
    [
        ({"token": "t", **IMPERSONATION}, {}, {"impersonate-group": ["a", "b"], "impersonate-user": ["ann"]}),
        ({"token": "t", "tokenFile": "token"}, {}, {"authorization": ["Bearer filed"]}),
        ({"token": "", "tokenFile": "token"}, {}, {"authorization": ["Bearer filed"]}),
        ({"token": "t", "tokenFile": "missing"}, {}, {"authorization": ["Bearer t"]}),
        ({"token": "t", **CERTIFICATE}, {}, {"authorization": ["Bearer t"], "peer": "me"}),
        ({"username": "ann"}, {}, {"authorization": ["Basic YW5uOg=="]}),
        ({"token": "t", **printing(credential(token="issued"))}, {}, {"authorization": ["Bearer t"]}),
        ({**CERTIFICATE, **printing(credential(token="issued"))}, {}, {"peer": "me"}),
        (printing(credential(token="issued"), command="bin/login"), {}, {"authorization": ["Bearer issued"]}),
        (printing(credential(token="issued", clientKeyData=None)), {}, {"authorization": ["Bearer issued"]}),
        ({"token": "t"}, {"disable-compression": True}, {"gzip": False}),
    ],
)
async def test_the_server_sees_the_same_user_as_from_kubectl(server, tmp_path, ask_kubectl, user, cluster, seen):
    server.authority.issue("me")
    (tmp_path / "token").write_text("filed")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "login").symlink_to("/bin/sh")
    path = kubeconfig(tmp_path / "config", server.url, user, cluster=cluster)

    ours = await ask_ours(path)

    assert ours == await ask_kubectl(path)
    assert seen.items() <= ours.items()


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"token": "t", "as-groups": ["a"]}, {}, "as-groups without as"),
        ({"token": "t", "as": "ann", "as-groups": "a"}, {}, "as-groups"),
        ({"token": "t", "as": "ann\nbob"}, {}, "control characters"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider 'azure' is not supported"),
        (None, {"proxy-url": "socks4://me:hunter2@127.0.0.1:1"}, "proxy-url must be an http"),
        (script_plugin("", command="./absent", installHint="Ask IT."), {}, "absent is not installed. Ask IT."),
        (script_plugin("", command="./ca.crt"), {}, "cannot be run: Permission denied"),
        (script_plugin("exit 3"), {}, "failed with exit code 3"),
        (script_plugin("", interactiveMode="Always"), {}, "standard input is not a terminal"),
        (script_plugin("", interactiveMode="Sometimes"), {}, "interactiveMode"),
        (printing("hunter2"), {}, "did not print an ExecCredential"),
        (printing(credential()), {}, "neither a token nor a client certificate"),
        (printing(credential(clientKeyData="hunter2")), {}, "only one of"),
        (printing(credential(token="hunter2"), apiVersion=f"{V1}beta1"), {}, "the kubeconfig asks for"),
    ],
)
async def test_what_kubectl_refuses_is_refused_by_name(server, tmp_path, ask_kubectl, user, cluster, cause):
    path = kubeconfig(tmp_path / "config", server.url, user, cluster=cluster)

    with pytest.raises(ConfigError, match=cause) as caught:
        await ask_ours(path)

    assert "hunter2" not in str(caught.value)
    assert await ask_kubectl(path) is None


@pytest.mark.parametrize(
    ("user", "cluster", "warning"),
    [
        ({"username": "ann"}, {}, "both token and username"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider 'azure' is not supported"),
        ({}, {"insecure-skip-tls-verify": True}, "both certificate-authority and insecure-skip-tls-verify"),
    ],
)
async def test_a_contradiction_that_earlier_releases_took_gets_a_warning(server, tmp_path, user, cluster, warning):
    path = kubeconfig(tmp_path / "config", server.url, {"token": "t", **user}, cluster=cluster)

    with capture_logs() as records:
        assert (await ask_ours(path))["authorization"] == ["Bearer t"]

    assert [warning in record["error"] for record in records] == [True]


async def test_a_server_without_tls_gets_the_token_as_in_earlier_releases(server, tmp_path):
    path = kubeconfig(tmp_path / "config", server.plain_url, {"token": "t"})

    assert (await ask_ours(path))["authorization"] == ["Bearer t"]


async def test_a_path_is_relative_to_the_file_that_holds_it(server, tmp_path, ask_kubectl):
    pair, elsewhere = server.authority.issue("me"), tmp_path / "elsewhere"
    elsewhere.mkdir()
    pair.certificate.rename(elsewhere / "me.crt")
    pair.key.rename(elsewhere / "me.key")
    (elsewhere / "users").write_text(json.dumps({"users": [{"name": "test", "user": CERTIFICATE}]}))
    (tmp_path / "empty").touch()
    paths = f"{tmp_path / 'empty'}:{elsewhere / 'users'}:{kubeconfig(tmp_path / 'config', server.url)}"

    assert await ask_ours(paths) == await ask_kubectl(paths) == {"peer": "me", "gzip": True}


async def test_a_plugin_is_told_of_the_cluster_and_may_give_a_token_and_a_certificate(server, tmp_path, ask_kubectl):
    pair, told = server.authority.issue("me"), tmp_path / "told"
    keys = {"clientCertificateData": pair.certificate.read_text(), "clientKeyData": pair.key.read_text()}
    user = printing(credential(token="issued", **keys), provideClusterInfo=True)
    user["exec"]["args"][1] += f'; printf %s "$KUBERNETES_EXEC_INFO" > {told}'
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = {"tls-server-name": "api.test", "extensions": [extension]}
    path = kubeconfig(tmp_path / "config", server.url, user, cluster=cluster)

    ours, from_us = await ask_ours(path), json.loads(told.read_text())

    assert (ours, from_us) == (await ask_kubectl(path), json.loads(told.read_text()))
    assert (ours["authorization"], ours["peer"]) == (["Bearer issued"], "me")
    authority = base64.b64decode(from_us["spec"]["cluster"]["certificate-authority-data"])
    assert authority == server.authority.certificate.read_bytes()


@pytest.mark.parametrize(("mode", "token"), [("IfAvailable", "typed"), ("Never", "nothing")])
async def test_a_plugin_prompts_at_once_and_reads_the_terminal_if_its_mode_allows(server, tmp_path, mode, token):
    script = f"""echo Code: >&2; read code; printf '{credential(token="%s")}' "${{code:-nothing}}" """
    path = kubeconfig(tmp_path / "config", server.url, script_plugin(script, interactiveMode=mode))
    server.revoked.add(token)
    keyboard, terminal = pty.openpty()
    errors = tmp_path / "errors"
    with errors.open("w") as stderr:
        command = await asyncio.create_subprocess_exec(
            SHUNTER, "list", "pytorch", f"--kubeconfig={path}", stdin=terminal, stderr=stderr
        )
    try:
        await eventually(lambda: "Code:" in errors.read_text(), "the prompt")
        # The server rejects the expected token, so the plugin is asked a second time.
        os.write(keyboard, b"typed\ntyped\n")
        await command.wait()
    finally:
        os.close(keyboard)
        os.close(terminal)

    assert "does not accept your credentials" in errors.read_text()


def test_a_plugin_does_not_prompt_while_a_shell_completes_a_name(tmp_path):
    user = script_plugin(f"echo Code: >&2; touch {tmp_path / 'ran'}; exit 1")
    nobody = f"https://127.0.0.1:{free_port()}"
    path = kubeconfig(tmp_path / "config", nobody, user, cluster={"certificate-authority": None})
    command = [SHUNTER.with_name("kubectl_complete-shunter"), "why", "--kubeconfig", path, ""]

    result = subprocess.run(command, capture_output=True, text=True, check=True)

    assert (result.stderr, (tmp_path / "ran").exists()) == ("", True)


async def test_a_plugin_that_nobody_can_answer_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_PLUGIN_TIMEOUT_SECONDS", 0.1)

    with pytest.raises(ConfigError, match=r"no credentials came within 0\.1 s"):
        await ask_ours(kubeconfig(tmp_path / "config", server.url, script_plugin("exec sleep 600")))


async def test_an_unknown_field_is_named(server, tmp_path):
    path = kubeconfig(tmp_path / "config", server.url, {"token": "t", "as-group": ["a"]})

    with capture_logs() as records:
        await ask_ours(path)

    assert [record["error"] for record in records] == [
        "user 'test' has unknown fields, which kubectl ignores too: as-group"
    ]


@pytest.mark.parametrize("in_variable", [False, True])
async def test_a_socks5_proxy_gets_the_login_and_looks_the_name_up(
    server, socks_proxy, tmp_path, monkeypatch, ask_kubectl, in_variable
):
    proxy = f"socks5://me:p%40ss@{socks_proxy.address}"
    if in_variable:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
    cluster = {} if in_variable else {"proxy-url": proxy}
    path = kubeconfig(tmp_path / "config", f"https://api.test:{server.port}", cluster=cluster)

    assert await ask_ours(path) == await ask_kubectl(path)
    assert (socks_proxy.logins, socks_proxy.hosts) == ([(b"me", b"p@ss")] * 2, [b"api.test"] * 2)


async def test_streams_and_failures_are_the_same_through_a_socks5_proxy(server, socks_proxy, tmp_path):
    def through(address, host="api.test", **fields):
        cluster = {"proxy-url": f"socks5://{address}", **fields}
        return connect(kubeconfig=kubeconfig(tmp_path / "config", f"https://{host}:{server.port}", cluster=cluster))

    async with through(socks_proxy.address) as connection, connection.stream(Request("GET", "/hang")) as stream:
        assert await anext(stream.chunks) == b"first"
    async with through(socks_proxy.address, "wrong.test") as connection:
        with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED"):
            await connection.send(ECHO)
    async with through(f"127.0.0.1:{free_port()}") as connection:
        with pytest.raises(TransportError, match="connect to proxy"):
            await connection.send(ECHO)
    with pytest.raises(ConfigError, match="cannot be combined with tls-server-name"):
        await through(socks_proxy.address, **{"tls-server-name": "api.test"}).__aenter__()


async def test_the_real_api_server_takes_us_for_the_impersonated_user(cluster, tmp_path):
    plane = cluster.control_plane
    authority = {"certificate-authority": str(plane.authority.certificate)}
    path = kubeconfig(tmp_path / "config", plane.server, {"token": plane.token, **IMPERSONATION}, cluster=authority)
    review = Request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=b"{}")

    async with connect(kubeconfig=path) as connection:
        user = (await echo(connection, review))["status"]["userInfo"]

    groups = ["a", "b", "system:authenticated"]
    assert user == {"username": "ann", "uid": "7", "groups": groups, "extra": {"x.io/scope": ["c", "d"]}}
