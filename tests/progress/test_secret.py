"""The shared Secret on the real API server."""

import subprocess
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest

from shunter.controller.api.kind import StatusEndpoint
from shunter.controller.progress.certificates import renew
from shunter.informers.resources import SECRETS
from tests.progress.harness import create_secret, encoded, new_certificate, report, request_token, running_server
from tests.support.waiting import wait_for


def data_in(home, name):
    return {key: b64decode(value) for key, value in home.get(SECRETS, name)["data"].items()}


def served_leaf(server):
    with server.dial() as connection:
        return connection.getpeercert(binary_form=True)


def test_a_missing_secret_is_made(home, reporter):
    with running_server(home, "made") as server:
        data = data_in(home, "made")

        assert (home.get(SECRETS, "made")["type"], set(data)) == (
            "kubernetes.io/tls",
            {"ca.crt", "ca.key", "tls.crt", "tls.key"},
        )
        endpoint = server.service.endpoint
        assert (endpoint.base_url, endpoint.ca, endpoint.error) == (server.config.url, data["ca.crt"].decode(), "")
        assert endpoint.serving_since
        assert server.post(reporter, report(1))[0] == 200


def test_an_empty_secret_is_filled_and_keeps_what_it_had(home, reporter):
    name = create_secret(home, {"notes": b"kept"}, {"labels": {"owner": "helm"}})
    with running_server(home, name) as server:
        assert server.post(reporter, report(1))[0] == 200

    assert home.get(SECRETS, name)["metadata"]["labels"] == {"owner": "helm"}
    assert data_in(home, name)["notes"] == b"kept"


@pytest.mark.parametrize("exists", [False, True], ids=["to create", "to fill"])
def test_a_replica_that_loses_the_race_serves_the_winners_certificate(home, monkeypatch, exists):
    name = create_secret(home, {}) if exists else "raced"
    winners = new_certificate(home)

    def renew_while_another_replica_writes(data, hosts, now):
        if not data and exists:
            home.patch(SECRETS, name, encoded(winners))
        elif not data:
            create_secret(home, winners, {"name": name})
        return renew(data, hosts, now)

    monkeypatch.setattr("shunter.controller.progress.certificates.renew", renew_while_another_replica_writes)
    with running_server(home, name, secret_poll_interval=3600) as server:
        assert server.service.endpoint.ca == winners["ca.crt"].decode()
        assert data_in(home, name) == winners


def test_rotation_loses_no_report_on_any_replica(home, reporter):
    name = create_secret(home, new_certificate(home, ago=timedelta(days=60, minutes=-20)))
    with ExitStack() as stack:
        replicas = [stack.enter_context(running_server(home, name)) for _ in range(2)]
        trust, old_leaf = replicas[0].trust(), served_leaf(replicas[0])
        rotated = False

        def keep_reporting():
            codes = []
            while not rotated or len(codes) < 10:
                codes += [replica.post(reporter, report(1), context=trust)[0] for replica in replicas]
            return codes

        reporting = stack.enter_context(ThreadPoolExecutor()).submit(keep_reporting)
        try:
            wait_for(lambda: replicas[1].codes[200], "reports to flow")
            for replica in replicas:
                replica.clock_shift = timedelta(minutes=30)
            wait_for(lambda: old_leaf != served_leaf(replicas[0]) == served_leaf(replicas[1]), "one new leaf on both")
        finally:
            rotated = True

        assert set(reporting.result()) == {200}
        assert [replica.post(reporter, report(2), context=trust)[0] for replica in replicas] == [200, 200]
        assert [replica.endpoint_changes for replica in replicas] == [1, 1], "the CA was announced once"


def test_a_deleted_secret_comes_back_as_it_was(home):
    with running_server(home, "deleted"):
        before = data_in(home, "deleted")
        home.delete(SECRETS, "deleted")
        wait_for(lambda: home.get(SECRETS, "deleted"), "the Secret")

    assert data_in(home, "deleted") == before


def test_an_emptied_secret_gets_a_new_ca_which_is_announced(home):
    name = create_secret(home, {})
    with running_server(home, name) as server:
        old_ca = server.service.endpoint.ca
        home.patch(SECRETS, name, encoded(dict.fromkeys(data_in(home, name), b"")))
        wait_for(lambda: server.endpoint_changes == 2, "the announcement")

        assert old_ca not in server.service.endpoint.ca == data_in(home, name)["ca.crt"].decode()


def test_a_secret_that_cannot_be_renewed_still_serves(home, reporter):
    name = create_secret(home, new_certificate(home, ago=timedelta(days=70)), immutable=True)
    with running_server(home, name) as server:
        assert server.post(reporter, report(1))[0] == 200


def test_without_rights_the_server_says_why(home, cluster):
    kubeconfig = cluster.kubeconfig_for(request_token(home, "https://kubernetes.default.svc"))
    with running_server(home, "forbidden", kubeconfig=kubeconfig) as server:
        error = server.service.endpoint.error

    assert error.startswith(f"failed to look up status server tls secret {home}/forbidden: ")
    assert error.endswith("(403 Forbidden)")


class TestSomeoneElsesSecret:
    def test_is_awaited_then_served_and_never_written(self, home, reporter):
        with running_server(home, "late", secret_external=True) as server:
            error = f'failed to look up status server tls secret {home}/late: secrets "late" not found (404 NotFound)'
            assert server.service.endpoint == StatusEndpoint(base_url=server.config.url, error=error)

            due = new_certificate(home, ago=timedelta(days=70))
            del due["ca.key"]
            create_secret(home, due, {"name": "late"})
            wait_for(lambda: server.endpoint_changes == 2, "the announcement")

            endpoint = server.service.endpoint
            assert (endpoint.base_url, endpoint.ca, endpoint.error) == (server.config.url, due["ca.crt"].decode(), "")
            assert endpoint.serving_since
            assert server.post(reporter, report(1))[0] == 200
            assert {request.method for request in server.requests if "secrets" in request.path} == {"GET"}

    @pytest.mark.parametrize("ca", [{}, {"ca.crt": b""}], ids=["missing", "empty"])
    def test_must_have_a_ca(self, home, ca):
        name = create_secret(home, {key: new_certificate(home)[key] for key in ("tls.crt", "tls.key")} | ca)
        with running_server(home, name, secret_external=True) as server:
            error = f"failed to find status server ca.crt in tls secret {home}/{name}"

            assert server.service.endpoint == StatusEndpoint(base_url=server.config.url, error=error)

    def test_must_have_a_matching_key(self, home):
        name = create_secret(home, new_certificate(home) | {"tls.key": new_certificate(home)["tls.key"]})
        with running_server(home, name, secret_external=True) as server:
            assert server.service.endpoint.error.startswith("failed to load status server ca.crt, tls.crt and tls.key")

    def test_goes_on_serving_after_it_is_deleted(self, home, reporter):
        name = create_secret(home, new_certificate(home))
        with running_server(home, name, secret_external=True) as server:
            before = server.service.endpoint
            home.delete(SECRETS, name)
            polls = server.count_requests("GET", name)
            wait_for(lambda: server.count_requests("GET", name) >= polls + 2, "a whole poll")

            assert (server.service.endpoint, server.post(reporter, report(1))[0]) == (before, 200)


def test_cryptography_is_not_loaded_with_the_server():
    code = "import sys, shunter.controller.progress.service; print('cryptography' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
