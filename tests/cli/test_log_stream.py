"""Following one container while its connection, its runs and its pod change at awkward moments."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.cli.jobs.logs.follow import LogStream
from shunter.cli.jobs.logs.lines import MAX_LINE_BYTES, Bookmark, Line, LineReader, LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.controller.api.owned_objects import decode_pod
from shunter.informers.transport import TransportError
from tests.support.virtual_time import now, on_virtual_time

START = datetime(2030, 1, 1, tzinfo=UTC)


class Node:
    """Serves one running container's log as a kubelet does, in the place of an ApiClient."""

    def __init__(self):
        self.uid, self.runs, self.reachable = "first", [[]], True

    def write(self, *texts):
        self.runs[-1] += [(now() + timedelta(microseconds=at), text) for at, text in enumerate(texts)]

    def pod(self):
        container = {"name": "main", "restartCount": len(self.runs) - 1, "state": {"running": {}}}
        status = {"phase": "Running", "containerStatuses": [container]}
        return msgspec.json.encode({"metadata": {"name": "p", "uid": self.uid}, "status": status})

    async def send(self, request):
        return self.pod()

    @asynccontextmanager
    async def stream(self, request):
        if not self.reachable:
            raise TransportError("no answer")
        yield self._chunks(self.runs[-2 if "previous" in request.query else -1], request.query)

    async def _chunks(self, run, query):
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00Z"))
        sent = max(len(run) - int(query.get("tailLines", len(run))), 0)
        while True:
            text = "".join(f"{time.isoformat()} {text}\n" for time, text in run[sent:] if time >= since).encode()
            sent = len(run)
            if not self.reachable:
                yield text[:-2]
                raise TransportError("the stream broke")
            yield text
            if query.get("follow") != "true" or (run is not self.runs[-1] and sent == len(run)):
                return
            await asyncio.sleep(0.1)


@asynccontextmanager
async def following(node, **choices):
    options = LogOptions(prefix=False, **choices)
    source = Source((0, 0), "worker-0", "main")
    stream = LogStream(node, decode_pod(node.pod()), source, LogPrinter(options), options, late=True)
    task = asyncio.create_task(stream.run())
    await asyncio.sleep(0.25)
    yield stream
    stream.finish()
    await task


@on_virtual_time
async def test_an_outage_that_spans_a_restart_loses_and_repeats_nothing(capsys):
    node = Node()
    node.write("same", "same")
    async with following(node):
        node.write("same", "cut-short")
        node.reachable = False
        await asyncio.sleep(60)
        node.write("last-words")
        await asyncio.sleep(1)
        node.runs.append([])
        node.write("same")
        node.reachable = True
        await asyncio.sleep(60)
    assert capsys.readouterr().out.split() == ["same", "same", "same", "cut-short", "last-words", "same"]


@on_virtual_time
async def test_runs_that_the_node_has_dropped_are_owned_up_to(capsys):
    node = Node()
    async with following(node):
        node.runs += [[], [], []]
        await asyncio.sleep(5)
    assert "a run may be missing" in capsys.readouterr().err


@on_virtual_time
async def test_lines_left_out_by_tail_stay_out_after_a_restart(capsys):
    node = Node()
    node.write("old", "older")
    async with following(node, tail=0):
        node.runs.append([])
        node.write("new")
        await asyncio.sleep(5)
    assert capsys.readouterr().out == "new\n"


@on_virtual_time
async def test_a_replacement_with_the_same_name_is_left_to_its_own_stream(capsys):
    node = Node()
    node.write("ours")
    async with following(node) as stream:
        old = decode_pod(node.pod())
        node.uid, node.runs = "second", [[]]
        node.write("theirs")
        await asyncio.sleep(5)
        stream.update(old, gone=True)
    assert capsys.readouterr().out == "ours\n"


@on_virtual_time
async def test_a_pod_that_outlives_its_job_is_read_once_more_and_left(capsys):
    node = Node()
    async with following(node):
        node.write("goodbye")
    assert capsys.readouterr().out == "goodbye\n"


@settings(deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 400, 3000]), st.integers(0, 5), st.booleans()), max_size=30))
def test_a_bookmark_passes_each_line_once_wherever_the_stream_breaks(steps):
    """Lines share times, and are a little out of order."""
    bookmark, log, shown, clock = Bookmark(), [], [], START
    for pause, lag, breaks in [*steps, (0, 0, True)]:
        clock += timedelta(milliseconds=pause)
        log.append(Line(clock - timedelta(milliseconds=lag), b"same"))
        if breaks:
            since = datetime.fromisoformat(bookmark.query().get("sinceTime", "1970-01-01T00:00Z"))
            shown += bookmark.new_reading()(line for line in log if line.time >= since)
    assert shown == log


def test_an_endless_line_comes_in_bounded_pieces_however_it_arrives():
    text = b"x" * (MAX_LINE_BYTES * 2 + 5)
    raw = b"2030-01-01T02:00:00.000000001+02:00 " + text + b"\nunable to retrieve container logs"
    readings = []
    for size in (len(raw), 300_000):
        complaints = []
        reader = LineReader(complaints.append)
        lines = [line for at in range(0, len(raw), size) for line in reader.feed(raw[at : at + size])]
        readings.append(lines + reader.finish())
        assert complaints == ["unable to retrieve container logs"]
    assert readings[0] == readings[1]
    assert [line.time for line in readings[0]] == [START] * 3
    assert b"".join(line.text for line in readings[0]) == text
