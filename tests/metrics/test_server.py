import asyncio

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, Counter

from shunter.metrics.health import Health
from shunter.metrics.server import BindError, ProbePorts, parse_bind_address, serve_probes
from shunter.sandbox.processes import free_port

ANY_PORT = "127.0.0.1:0"


def serving(health=None, metrics_address=ANY_PORT, health_address=ANY_PORT):
    registry = CollectorRegistry()
    Counter("syncs", "Syncs.", registry=registry).inc(3)
    return serve_probes(registry, health or Health(), metrics_address=metrics_address, health_address=health_address)


async def fetch(port, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
        return reply.status, await reply.text()


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8080", (None, 8080)), ("127.0.0.1:0", ("127.0.0.1", 0)), ("[::1]:80", ("::1", 80)), ("0", None)],
)
def test_bind_addresses_are_read_as_go_reads_them(text, address):
    assert parse_bind_address(text) == address


@pytest.mark.parametrize("text", ["", "8080", ":", ":65536", ":-1", ":http", "::1:80", "http://a:80"])
def test_a_bad_bind_address_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="write :8080"):
        parse_bind_address(text)


async def test_equal_addresses_share_a_listener():
    async with serving() as ports:
        assert ports.metrics == ports.health
        assert "syncs_total 3.0" in (await fetch(ports.metrics, "/metrics"))[1]
        assert await fetch(ports.health, "/healthz") == (200, "ok\n")


async def test_metrics_are_not_exposed_on_the_probe_port():
    async with serving(metrics_address=f"127.0.0.1:{free_port()}") as ports:
        assert (await fetch(ports.metrics, "/metrics"))[0] == 200
        assert (await fetch(ports.health, "/metrics"))[0] == 404


async def test_zero_switches_a_listener_off():
    async with serving(metrics_address="0", health_address="0") as ports:
        assert ports == ProbePorts(None, None)


async def test_each_probe_names_its_own_problems_for_as_long_as_they_last():
    health, problems = Health(), {"caches": "pods not listed yet"}
    health.add_readiness("caches", lambda: problems.get("caches"))
    async with serving(health) as ports:
        assert await fetch(ports.health, "/readyz") == (503, "caches: pods not listed yet\n")
        assert await fetch(ports.health, "/healthz") == (200, "ok\n")

        problems.clear()
        health.add_liveness("workers", lambda: problems["workers"])
        assert await fetch(ports.health, "/readyz") == (200, "ok\n")
        assert await fetch(ports.health, "/healthz") == (503, "workers: the check raised KeyError('workers')\n")


@pytest.mark.parametrize("sent", [b"", b"GET /metrics HTTP/1.1\r\nHost"], ids=["no request", "half a request"])
async def test_idle_connections_are_limited_and_give_way_to_a_probe(monkeypatch, sent):
    monkeypatch.setattr("shunter.metrics.open_files.MAX_SHORT_CONNECTIONS", 8)
    async with serving(metrics_address=f"127.0.0.1:{free_port()}") as ports, asyncio.timeout(60):
        idle = []
        for _ in range(8):
            idle.append(await asyncio.open_connection("127.0.0.1", ports.metrics))
            idle[-1][1].write(sent)

        assert await fetch(ports.health, "/healthz") == (200, "ok\n")
        assert await idle[0][0].read() == b""
        assert not idle[-1][0].at_eof()
        for _, writer in idle:
            writer.close()


async def test_a_taken_port_is_named_and_the_other_listener_is_closed():
    other = f"127.0.0.1:{free_port()}"
    async with serving() as ports:
        taken = f"127.0.0.1:{ports.health}"
        with pytest.raises(BindError, match=f"/readyz on {taken}: Address already in use"):
            await serving(metrics_address=other, health_address=taken).__aenter__()
    async with serving(metrics_address=other, health_address=taken) as again:
        assert again.health == ports.health
