"""What kubernetes-asyncio gets wrong alone, beside what our transport does in the same situation.

Each test is the reason for some code of ours. When a new release of the library makes one fail, delete that code.
"""

import datetime
import json
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config import incluster_config

from shunter.informers import credentials
from shunter.informers.connection import ConfigError, connect
from shunter.informers.transport import Request
from tests.informers.loopback import ECHO, echo, enter_pod, kubeconfig, plugin

pytestmark = pytest.mark.usefixtures("no_ambient_cluster")


@pytest.fixture
def reload_always(monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(incluster_config, "TOKEN_REFRESH_PERIOD", datetime.timedelta(0))


@asynccontextmanager
async def both(path):
    """Give the library's client and our connection, for one kubeconfig."""
    async with await config.new_client_from_config(path) as library, connect(kubeconfig=path) as ours:
        yield library, ours


@asynccontextmanager
async def both_in_pod(folder):
    settings = Configuration()
    config.load_incluster_config(settings, token_filename=str(folder / "token"), cert_filename=str(folder / "ca.crt"))
    async with ApiClient(settings) as library, connect() as ours:
        yield library, ours


async def call(library, method="GET", path="/echo", **options):
    return await library.call_api(path, method, auth_settings=["BearerToken"], _preload_content=False, **options)


async def library_echo(library):
    return await (await call(library)).json()


async def test_it_cannot_send_json_that_is_encoded_already(server, tmp_path):
    async with both(kubeconfig(tmp_path / "config", server.url)) as (library, ours):
        with pytest.raises(TypeError, match="bytes is not JSON serializable"):
            await call(library, "POST", body=b'{"a" :1}')
        assert (await echo(ours, Request("POST", "/echo", body=b'{"a" :1}')))["body"] == '{"a" :1}'


async def test_it_reports_a_redirected_create_as_a_success(server, tmp_path):
    async with both(kubeconfig(tmp_path / "config", server.url)) as (library, ours):
        reply = await call(library, "POST", "/moved", body={"a": 1})
        assert (reply.status, reply.method) == (200, "GET")
        assert (await ours.send(Request("POST", "/moved", body=b'{"a": 1}'))).status == 302


async def test_it_buffers_megabytes_for_each_stream(server, tmp_path):
    async with await config.new_client_from_config(kubeconfig(tmp_path / "config", server.url)) as library:
        _, paused_at = (await call(library)).content.get_read_buffer_limits()
        assert paused_at == 4 << 20


async def test_it_keeps_a_client_certificate_that_has_been_replaced(server, tmp_path, reload_always):
    old, new = server.authority.issue("old"), server.authority.issue("new")
    user = {"client-certificate": "old.crt", "client-key": "old.key"}
    async with both(kubeconfig(tmp_path / "config", server.url, user)) as (library, ours):
        new.certificate.replace(old.certificate)
        new.key.replace(old.key)
        assert (await library_echo(library))["peer"] == "old"
        assert (await echo(ours))["peer"] == "new"


async def test_it_does_not_read_a_pods_token_again_after_a_401(server, tmp_path, monkeypatch):
    enter_pod(monkeypatch, tmp_path, server)
    (tmp_path / "token").write_text("old")
    async with both_in_pod(tmp_path) as (library, ours):
        server.revoked.add("old")
        (tmp_path / "token").write_text("new")
        assert [(await call(library)).status for _ in range(2)] == [401, 401]
        assert (await echo(ours))["token"] == "new"


async def test_it_fails_requests_while_a_pods_token_file_is_missing(server, tmp_path, monkeypatch, reload_always):
    enter_pod(monkeypatch, tmp_path, server)
    async with both_in_pod(tmp_path) as (library, ours):
        (tmp_path / "token").unlink()
        with pytest.raises(FileNotFoundError):
            await call(library)
        assert (await echo(ours))["token"] == "pod"


async def test_it_cannot_send_a_token_whose_file_ends_in_a_newline(server, tmp_path):
    (tmp_path / "token").write_text("mine\n")
    async with both(kubeconfig(tmp_path / "config", server.url, {"tokenFile": "token"})) as (library, ours):
        with pytest.raises(ValueError, match="header"):
            await call(library)
        assert (await echo(ours))["token"] == "mine"


async def test_it_never_reads_a_kubeconfigs_token_file_again(server, tmp_path, reload_always):
    (tmp_path / "token").write_text("old")
    async with both(kubeconfig(tmp_path / "config", server.url, {"tokenFile": "token"})) as (library, ours):
        (tmp_path / "token").write_text("new")
        assert (await library_echo(library))["token"] == "old"
        assert (await echo(ours))["token"] == "new"


async def test_it_sends_an_exec_plugins_token_after_it_has_expired(server, tmp_path, reload_always):
    user = plugin(tmp_path, expirationTimestamp="2001-01-01T00:00:00Z")
    async with both(kubeconfig(tmp_path / "config", server.url, user)) as (library, ours):
        assert (await library_echo(library))["token"] == "1"
        assert (await echo(ours))["token"] == "3"


async def test_its_loader_cannot_be_asked_to_replace_an_exec_plugins_rejected_token(server, tmp_path):
    path = kubeconfig(tmp_path / "config", server.url, plugin(tmp_path, expirationTimestamp="2999-01-01T00:00:00Z"))
    settings = Configuration()
    loader = await config.load_kube_config(path, client_configuration=settings)
    await loader.load_and_set(settings)
    assert settings.api_key["BearerToken"] == "Bearer 1"
    async with connect(kubeconfig=path) as ours:
        server.revoked.add("2")
        assert (await echo(ours))["token"] == "3"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_it_fails_to_save_a_new_oidc_refresh_token(server, tmp_path):
    async def issue(request):
        return web.json_response({"token_endpoint": str(request.url), "id_token": "id", "refresh_token": "second"})

    async with RawTestServer(issue) as issuer:
        oidc = {"client-id": "a", "client-secret": "b", "refresh-token": "first"}
        provider = {"name": "oidc", "config": oidc | {"idp-issuer-url": f"http://127.0.0.1:{issuer.port}"}}
        path = kubeconfig(tmp_path / "config", server.url, {"auth-provider": provider})
        with pytest.raises(TypeError, match="save_changes"):
            await config.new_client_from_config(path)
        async with connect(kubeconfig=path) as ours:
            assert (await echo(ours))["token"] == "id"
    assert "refresh-token: second" in Path(path).read_text()


async def test_it_takes_the_current_context_of_the_last_kubeconfig(server, tmp_path):
    paths = ":".join(kubeconfig(tmp_path / name, server.url, name=name) for name in ("first", "last"))
    async with both(paths) as (library, ours):
        assert (await library_echo(library))["token"] == "last"
        assert (await echo(ours))["token"] == "first"


async def test_it_stops_checking_the_server_for_a_quoted_false(server, tmp_path):
    path = kubeconfig(tmp_path / "config", server.url, cluster={"insecure-skip-tls-verify": "false"})
    async with await config.new_client_from_config(path) as library:
        assert not library.configuration.verify_ssl
    with pytest.raises(ConfigError, match="insecure-skip-tls-verify must be true or false"):
        await credentials.load_credentials(path, None)


async def test_it_prints_secrets_when_it_complains_of_a_kubeconfig(tmp_path):
    path = tmp_path / "config"
    contexts = [{"name": "a", "context": {"user": "a"}}]
    path.write_text(
        json.dumps({"current-context": "a", "contexts": contexts, "users": [{"name": "a", "token": "pw1"}]})
    )
    with pytest.raises(config.ConfigException, match="pw1"):
        await config.new_client_from_config(str(path))
    with pytest.raises(ConfigError) as caught:
        await credentials.load_credentials(str(path), None)
    assert "pw1" not in str(caught.value)


@pytest.mark.parametrize("no_proxy", ["", "127.0.0.0/8"], ids=["loopback", "a network in NO_PROXY"])
async def test_it_proxies_what_kubectl_does_not(server, proxy, tmp_path, monkeypatch, no_proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    async with both(kubeconfig(tmp_path / "config", server.url)) as (library, ours):
        with pytest.raises(aiohttp.ClientHttpProxyError):
            await call(library)
        assert (await ours.send(ECHO)).status == 200


async def test_it_lets_a_netrc_file_clash_with_the_token(server, tmp_path):
    (tmp_path / ".netrc").write_text("default login me password mine\n")
    async with both(kubeconfig(tmp_path / "config", server.url)) as (library, ours):
        with pytest.raises(ValueError, match="Cannot combine AUTHORIZATION"):
            await call(library)
        assert (await echo(ours))["token"] == "test"
