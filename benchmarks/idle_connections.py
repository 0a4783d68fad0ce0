"""Whether reports, agents and probes are still served while many other connections stand idle.

Each idle connection is opened again as soon as the operator drops it, so their number holds for the whole measurement.
"""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from statistics import median

import anyio

from benchmarks.agents import AUDIENCE, Agent, Fleet, start_job
from benchmarks.reports import CLIENT_TIMEOUT_SECONDS, Reporter, cheap_client, send
from benchmarks.stage import cpu_seconds, flag_of, fresh_stage, mebibytes
from benchmarks.subjects import shunter
from benchmarks.tables import print_table, progress
from shunter.controller.agents.messages import AGENT_PROTOCOL
from shunter.metrics.open_files import connection_limits
from shunter.sandbox.processes import LOOPBACK, free_port

HANDSHAKES_AT_ONCE = 32
REQUESTS = 40
SECONDS_BETWEEN_REQUESTS = 0.1
TO_THE_HEALTH_PORT = "To the health port, with probes for reports"
HALF_A_REQUEST = b"POST / HTTP/1.1\r\nHost"


def agents_client():
    context = cheap_client()
    context.set_alpn_protocols([AGENT_PROTOCOL])
    return context


@asynccontextmanager
async def standing_idle(count, port, context, sent):
    """Enter once each connection has been open, or after 10 s if the server keeps some waiting."""
    # This process would otherwise be busy with handshakes for seconds, and that would count as the server's delay.
    opened, dialling = set(), anyio.Semaphore(HANDSHAKES_AT_ONCE)

    async def hold(number):
        while True:
            with suppress(OSError):
                async with dialling:
                    reader, writer = await asyncio.open_connection(LOOPBACK, port, ssl=context)
                try:
                    writer.write(sent)
                    opened.add(number)
                    await reader.read()
                finally:
                    writer.transport.abort()
            await anyio.sleep(SECONDS_BETWEEN_REQUESTS)

    async with anyio.create_task_group() as tasks:
        for number in range(count):
            tasks.start_soon(hold, number)
        with anyio.move_on_after(10):
            while len(opened) < count:  # noqa: ASYNC110
                await anyio.sleep(0.1)
        yield
        tasks.cancel_scope.cancel()


async def time_requests(request):
    """Return the outcomes, the median time and the longest. A request does not wait for the one before it."""

    async def timed(step):
        await anyio.sleep(step * SECONDS_BETWEEN_REQUESTS)
        started = time.perf_counter()
        try:
            outcome = await asyncio.wait_for(request(step), CLIENT_TIMEOUT_SECONDS)
        except (OSError, EOFError) as error:
            outcome = type(error).__name__
        return outcome, 1000 * (time.perf_counter() - started)

    outcomes, times = zip(*await asyncio.gather(*map(timed, range(REQUESTS))), strict=True)
    return [str(dict(Counter(outcomes))), f"{median(times):.0f}", f"{max(times):.0f}"]


async def connect_agents(port, tokens):
    """Return how long it took until all were directed, and how many connections ended on the way."""
    fleet, context, started = Fleet(len(tokens)), agents_client(), time.perf_counter()
    async with anyio.create_task_group() as tasks:
        for position, token in enumerate(tokens):
            agent = Agent(fleet, token)
            tasks.start_soon(agent.run, port, context)
            tasks.start_soon(agent.beat, position / len(tokens))
        try:
            await fleet.wait_running(0)
            seconds = f"{time.perf_counter() - started:.1f}"
        except TimeoutError:
            seconds = "never"
        tasks.cancel_scope.cancel()
    return [seconds, str(dict(fleet.endings) or 0)]


async def probe(port):
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    try:
        writer.write(b"GET /healthz HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        return (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
    finally:
        writer.close()


async def measure(connections, agents):
    connection_limits()  # It raises this process's limit on open files.
    port, client = free_port(), cheap_client()
    situations = {
        "None": (0, None, b""),
        "Before the handshake": (connections, None, b""),
        "After the handshake": (connections, client, b""),
        "Half a request": (connections, client, HALF_A_REQUEST),
        "An agent's, with no hello": (connections, agents_client(), b""),
        TO_THE_HEALTH_PORT: (connections, None, b""),
    }
    rows = []
    async with fresh_stage() as stage:
        with shunter(stage.plane, f"--status-server-bind-address={LOOPBACK}:{port}") as process:
            probe_port = int(flag_of(process, "health-probe-bind-address").rpartition(":")[2])
            tokens = await start_job(stage, agents)
            reporter = Reporter(f"/apis/{AUDIENCE}", tokens[0])
            await stage.quiet(process)
            for name, (count, context, sent) in situations.items():
                idle_port = probe_port if name == TO_THE_HEALTH_PORT else port
                async with standing_idle(count, idle_port, context, sent):
                    started, cpu = time.perf_counter(), cpu_seconds(process)
                    if idle_port == probe_port:
                        replies = await time_requests(lambda step: probe(probe_port))
                    else:
                        replies = await time_requests(lambda step: send(port, client, reporter, step, REQUESTS))
                    share = (cpu_seconds(process) - cpu) / (time.perf_counter() - started)
                    costs = [f"{share:.0%}", f"{mebibytes(process):.0f}", str(process.num_fds())]
                    rows.append([name, *replies, *costs, *await connect_agents(port, tokens)])
                progress(", ".join(rows[-1]))
    columns = ["Replies", "Median (ms)", "Slowest (ms)", "Share of a core", "Memory (MiB)", "Open files"]
    print_table([f"{connections:,} idle connections", *columns, f"{agents:,} agents (s)", "Of those, ended"], rows)
