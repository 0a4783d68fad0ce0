"""Slow, silent and malformed clients are dropped, and never keep an honest one out."""

import ssl
from contextlib import ExitStack, suppress

import pytest

from shunter.controller.progress.service import ProgressConfig
from tests.progress.harness import OTHER_PROTOCOL, report, running_server


def head(reporter, *headers):
    lines = [f"POST /apis/{reporter.audience} HTTP/1.1", "Host: x", f"Authorization: Bearer {reporter.token}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


def is_open(connection):
    connection.setblocking(False)
    try:
        return bool(connection.recv(1))
    except (BlockingIOError, ssl.SSLWantReadError):
        return True


idle_connections = pytest.mark.parametrize(
    ("tls", "sent"),
    [(False, b""), (True, b""), (True, b"POST / HTTP/1.1\r\nHost")],
    ids=["no handshake", "no request", "half the headers"],
)


@idle_connections
def test_a_silent_connection_is_dropped(server, monkeypatch, tls, sent):
    monkeypatch.setattr("shunter.controller.progress.server.CONNECTION_SECONDS", 0.5)
    with server.dial(tls=tls) as connection:
        connection.sendall(sent)

        assert read_until_closed(connection) == b""


def test_a_slow_body_is_refused(server, reporter, monkeypatch):
    monkeypatch.setattr("shunter.controller.progress.server.BODY_SECONDS", 0.1)
    with server.dial() as connection:
        connection.sendall(head(reporter, "Content-Length: 100") + b"{")

        assert connection.recv(65536).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    "sent", [b"\x00\xff not HTTP\r\n\r\n", b"POST / HTTP/1.1\r\nX: " + b"a" * 20_000], ids=["garbage", "a long header"]
)
def test_what_is_not_http_is_refused_and_not_logged(server, caplog, sent):
    with server.dial() as connection:
        connection.sendall(sent)

        assert b" 400 " in read_until_closed(connection).partition(b"\r\n")[0]
    assert caplog.records == []


def test_plain_http_is_dropped_and_not_logged(server, reporter, caplog):
    with server.dial(tls=False) as connection:
        connection.sendall(head(reporter))

        assert b"HTTP" not in read_until_closed(connection)
    assert caplog.records == []


def test_a_connection_carries_one_request(server, reporter):
    with server.dial() as connection:
        connection.sendall((head(reporter, "Content-Length: 2") + b"{}") * 5)

        assert read_until_closed(connection).count(b"HTTP/1.1 200") == 1


@idle_connections
def test_a_full_server_drops_its_oldest_connections_for_a_report(home, reporter, monkeypatch, tls, sent):
    monkeypatch.setattr("shunter.metrics.open_files.MAX_SHORT_CONNECTIONS", 8)
    monkeypatch.setattr("shunter.controller.progress.server.CONNECTION_SECONDS", 3600)
    monkeypatch.setattr("shunter.controller.progress.server.CROWDED_SECONDS", 0.3)
    with running_server(home) as server, ExitStack() as stack:
        idle = [stack.enter_context(server.dial(tls=tls)) for _ in range(10)]
        for connection in idle[3:]:
            connection.sendall(sent)

        assert server.post(reporter, report(1))[0] == 200
        assert [read_until_closed(connection) for connection in idle[:3]] == [b""] * 3
        assert all(map(is_open, idle[3:]))


def test_a_connection_for_another_protocol_takes_no_place_from_reports(home, reporter, monkeypatch):
    monkeypatch.setattr("shunter.metrics.open_files.MAX_SHORT_CONNECTIONS", 4)
    monkeypatch.setattr("shunter.controller.progress.server.CONNECTION_SECONDS", 3600)
    monkeypatch.setattr("shunter.controller.progress.server.CROWDED_SECONDS", 3600)
    with running_server(home) as server, ExitStack() as stack:
        others = [stack.enter_context(server.dial(protocol=OTHER_PROTOCOL)) for _ in range(8)]

        assert server.post(reporter, report(1))[0] == 200
        assert all(map(is_open, others))


def test_a_report_does_not_wait_for_any_of_two_thousand_idle_connections_to_go(server, reporter, monkeypatch):
    monkeypatch.setattr("shunter.controller.progress.server.CONNECTION_SECONDS", 3600)
    monkeypatch.setattr("shunter.controller.progress.server.CROWDED_SECONDS", 3600)
    with ExitStack() as stack:
        idle = [stack.enter_context(server.dial(tls=False)) for _ in range(2000)]

        assert server.post(reporter, report(1))[0] == 200
        assert all(map(is_open, idle))


@pytest.mark.parametrize("url", ["http://host:1", "host:10443", "https://", "https://host?x=1", "https://a:b@host"])
def test_a_url_that_pods_could_not_use_is_refused(url):
    with pytest.raises(ValueError, match="is not a URL for the status server"):
        ProgressConfig(":10443", "shunter", "kubeflow-system", "tls", url=url)


def test_pods_are_sent_to_the_service_by_default():
    assert ProgressConfig(":10443", "shunter", "ml", "tls").base_url == "https://shunter.ml.svc:10443"
