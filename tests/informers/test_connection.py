"""The real transport, against a TLS server on loopback."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import pytest
from yarl import URL

from shunter.informers import credentials
from shunter.informers.connection import ConfigError, Connection, _proxy_from_environment, connect
from shunter.informers.credentials import Credentials, Settings, load_credentials
from shunter.informers.transport import Request, TransportError
from shunter.sandbox.credentials import Authority
from shunter.sandbox.processes import free_port
from tests.informers.loopback import ECHO, echo, enter_pod, kubeconfig, plugin

pytestmark = pytest.mark.usefixtures("no_ambient_cluster")


async def test_a_request_arrives_as_it_was_written_below_the_servers_path(server, tmp_path):
    request = Request("PATCH", "/a", {"labelSelector": "a in (b, c+d)&e"}, b"[1]", "application/json-patch+json")
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", f"{server.url}/prefix/")) as connection:
        assert await echo(connection, request) == {
            "token": "test",
            "path": "/prefix/a",
            "query": request.query,
            "body": "[1]",
            "type": request.content_type,
            "peer": None,
        }


async def test_the_flag_beats_the_variable_beats_the_pod_beats_the_home_folder(server, tmp_path, monkeypatch):
    async def source(**options):
        async with connect(**options) as connection:
            return (await echo(connection))["token"], connection.namespace, connection.in_cluster

    (tmp_path / ".kube").mkdir()
    kubeconfig(tmp_path / ".kube/config", server.url, name="home", cluster={"certificate-authority": "../ca.crt"})
    assert await source() == ("home", "of-home", False)
    enter_pod(monkeypatch, tmp_path, server)
    assert await source() == ("pod", "of-pod", True)
    first, second, flag = (kubeconfig(tmp_path / name, server.url, name=name) for name in ("first", "second", "flag"))
    monkeypatch.setenv("KUBECONFIG", f"{first}:{second}")
    assert await source() == ("first", "of-first", False)
    assert await source(context="second") == ("second", "of-second", False)
    assert await source(kubeconfig=flag) == ("flag", "of-flag", False)


async def test_a_rotated_token_file_is_read_again_in_time(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    enter_pod(monkeypatch, tmp_path, server)
    async with connect() as connection:
        (tmp_path / "token").write_text("rotated")
        assert (await echo(connection))["token"] == "rotated"
        (tmp_path / "token").unlink()
        assert (await echo(connection))["token"] == "rotated"


async def test_a_401_reads_the_token_file_again_at_once(server, tmp_path):
    (tmp_path / "token").write_text("old")
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, {"tokenFile": "token"})) as connection:
        server.revoked.add("old")
        (tmp_path / "token").write_text("new")
        assert (await echo(connection))["token"] == "new"
        server.revoked.add("new")
        assert (await connection.send(ECHO)).status == 401


async def test_many_401s_run_the_exec_plugin_once_though_its_token_has_not_expired(server, tmp_path):
    user = plugin(tmp_path, expirationTimestamp="2999-01-01T00:00:00Z")
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, user)) as connection:
        assert (await echo(connection))["token"] == "1"
        server.revoked.add("1")
        assert {seen["token"] for seen in await asyncio.gather(*(echo(connection) for _ in range(10)))} == {"2"}


@pytest.mark.parametrize(("status", "token"), [({"expirationTimestamp": "2001-01-01T00:00:00Z"}, "2"), ({}, "1")])
async def test_the_exec_plugin_runs_again_only_when_its_token_expires(server, tmp_path, monkeypatch, status, token):
    monkeypatch.setattr(credentials, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, plugin(tmp_path, **status))) as link:
        assert (await echo(link))["token"] == token


async def test_a_client_certificate_is_presented_and_its_successor_too(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    old, new = server.authority.issue("old"), server.authority.issue("new")
    user = {"client-certificate": "old.crt", "client-key": "old.key"}
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, user)) as connection:
        assert (await echo(connection))["peer"] == "old"
        new.certificate.replace(old.certificate)
        new.key.replace(old.key)
        assert (await echo(connection))["peer"] == "new"


@pytest.mark.parametrize(
    ("cluster", "trusted"),
    [
        ({"certificate-authority": "other.crt"}, False),
        ({"certificate-authority": None, "insecure-skip-tls-verify": True}, True),
        ({"tls-server-name": "api.test"}, True),
        ({"tls-server-name": "wrong.test"}, False),
    ],
)
async def test_the_servers_certificate_is_checked_as_the_kubeconfig_says(server, tmp_path, cluster, trusted):
    Authority(tmp_path, "other")
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, cluster=cluster)) as connection:
        if trusted:
            assert (await connection.send(ECHO)).status == 200
        else:
            with pytest.raises(TransportError, match="CERTIFICATE_VERIFY_FAILED"):
                await connection.send(ECHO)


async def test_every_way_of_getting_no_answer_is_a_transport_error(server, tmp_path):
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url)) as connection:
        with pytest.raises(TransportError, match="timed out"):
            await connection.send(Request("GET", "/hang", timeout=0.05))
        async with connection.stream(Request("GET", "/cut")) as stream:
            with pytest.raises(TransportError, match="stream broke"):
                _ = [chunk async for chunk in stream.chunks]
    nobody = f"https://127.0.0.1:{free_port()}"
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", nobody)) as connection:
        with pytest.raises(TransportError, match=f"no answer from {nobody}: .Errno"):
            await connection.send(ECHO)


async def test_open_streams_do_not_use_up_the_pool(server, tmp_path):
    config = kubeconfig(tmp_path / "config", server.url)
    async with connect(kubeconfig=config, pool_size=1) as connection, AsyncExitStack() as streams:
        for _ in range(3):
            stream = await streams.enter_async_context(connection.stream(Request("GET", "/hang")))
            assert await anext(stream.chunks) == b"first"
        assert (await connection.send(ECHO)).status == 200


@pytest.mark.parametrize(("header", "seconds"), [("3", 3), ("soon", None), ("nan", None)])
async def test_retry_after_is_passed_on_if_it_is_a_number(server, tmp_path, header, seconds):
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url)) as connection:
        assert (await connection.send(Request("GET", "/busy", {"after": header}))).retry_after == seconds


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        ("", "does not hold lists"),
        ("a: [b", "line 1"),
        ("contexts: [{name: a}]", r"no current context \(choose from: a\)"),
        ("{current-context: b, contexts: [{name: a}]}", "no context 'b'"),
        (
            "{current-context: a, contexts: [{name: a, context: {user: a}}], users: [{name: a, token: hunter2}]}",
            "Expected key user",
        ),
        (
            "{current-context: a, contexts: [{name: a, context: {cluster: a}}],"
            " clusters: [{name: a, cluster: {server: '127.0.0.1:1'}}]}",
            "must be an https",
        ),
    ],
)
async def test_a_bad_kubeconfig_is_explained_in_one_line_without_its_secrets(tmp_path, content, cause):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(ConfigError, match=cause) as caught:
        await connect(kubeconfig=str(path)).__aenter__()
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("api.test", True), ("192.0.2.1", True), ("a.inner.test", False), ("10.96.0.1", False), ("127.0.0.1", False)],
)
def test_proxy_variables_mean_what_they_mean_to_kubectl(monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inner.test, 10.0.0.0/8")
    assert _proxy_from_environment(URL(f"https://{host}")) == ("http://proxy.test:3128" if proxied else None)


async def test_the_kubeconfigs_proxy_is_used(server, proxy, tmp_path):
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url, cluster={"proxy-url": proxy})) as link:
        with pytest.raises(TransportError, match=f"403.*{proxy}"):
            await link.send(ECHO)


async def test_the_server_learns_our_name_for_the_field_manager(server, tmp_path):
    async with connect(kubeconfig=kubeconfig(tmp_path / "config", server.url)) as connection:
        assert await echo(connection, Request("GET", "/agent")) == "shunter"


async def test_a_program_may_bring_its_own_sessions(server, tmp_path):
    loaded = await load_credentials(kubeconfig(tmp_path / "config", server.url), None)
    async with aiohttp.ClientSession(headers={"User-Agent": "own"}) as session:
        connection = Connection(credentials=loaded, requests=session, streams=session)
        assert (await echo(connection))["token"] == "test"
        assert await echo(connection, Request("GET", "/agent")) == "own"
        loaded.authorization = "Bearer other"
        assert (await echo(connection))["token"] == "other"


async def test_a_program_may_bring_its_own_loader(server):
    async def load(settings):
        settings.host, settings.ssl_ca_cert = server.url, str(server.authority.certificate)
        settings.api_key["BearerToken"] = "Bearer own"
        return 60

    own = Credentials(load, namespace="team", in_cluster=False)
    await own.reload()
    assert replace(own.settings, ssl_ca_cert=None) == Settings(server.url, {"BearerToken": "Bearer own"})
    async with aiohttp.ClientSession() as session:
        assert (await echo(Connection(own, session, session)))["token"] == "own"
        assert (await session.get(server.url, ssl=own.tls)).status == 200
