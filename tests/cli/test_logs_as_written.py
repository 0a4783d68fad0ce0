"""Wherever a log is shown, only what a terminal would obey is taken out of it."""

import unicodedata

import pytest

from shunter.cli.jobs.logs.lines import MAX_LINE_BYTES, Line, LineReader, LogPrinter
from shunter.cli.jobs.logs.sources import LogOptions, Source
from shunter.cli.ui.rendering import template_environment
from shunter.controller.planning.log_tail import one_line, plain_text, read_tail
from tests.cli.test_log_stream import START
from tests.cli.test_why import WORKER, why
from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import running_controller
from tests.support.jobs import pytorch_job
from tests.support.virtual_time import on_virtual_time

WRITTEN = {
    "French": "12\u00a0345 et 67\u202f890",
    "Japanese": "\u3000損失\u3000",
    "Persian": "\u0645\u06cc\u200c\u0631\u0648\u062f\u200f",
    "joined emoji": "👩\u200d🔬",
    "soft hyphen and zero-width space": "a\u00adb\u200bc\ufeff",
    "an icon font, and a character that Python does not know": "\ue0b0 \U0001faff",
}
REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printed(text):
    return LogPrinter(LogOptions(prefix=False)).format(Source((0, 0), "worker-0", "main"), Line(START, text.encode()))


@pytest.mark.parametrize("text", WRITTEN.values(), ids=WRITTEN)
def test_text_of_any_language_is_kept_and_its_colour_is_not(text):
    coloured = f"\x1b[1;31m{text}\x1b(B\x1b[m"
    assert printed(coloured) == f"{text}\n"
    assert read_tail(f"{text}\r\n{coloured}\n").text == f"{text}\n{text}"
    assert one_line(f" {coloured}\n\tnext ") == f"{text} next"
    assert template_environment().from_string("{{ log }}").render(log=coloured) == text


@on_virtual_time
async def test_why_shows_the_stored_tail_and_its_error_as_written():
    error = f"ValueError: {' '.join(WRITTEN.values())}"
    fake = FakeCluster()
    async with running_controller(fake) as controller:
        fake.create(pytorch_job(restart_policy="Never"))
        await controller.settle()
        fake.finish_pod(WORKER, 1, log=f"one\u2028line\n{error}\n")
        await controller.advance(30)
        shown = await why(fake)
    assert error in fake.status("mnist")["conditions"][-1]["message"]
    assert f"  | one\u2028line\n  | {error}\n" in shown


def test_only_control_characters_and_those_that_reorder_text_are_removed():
    # Unicode has no such character beyond its first plane.
    everything = "".join(map(chr, range(1 << 16))).replace("\x1b", "")
    obeyed = {
        char
        for char in everything
        if unicodedata.category(char) in ("Cc", "Cs") or unicodedata.bidirectional(char) in REORDERING
    }
    assert set(everything) - set(plain_text(everything)) == obeyed - {"\t", "\n"}


@pytest.mark.parametrize("sequence", ["\x1b[2J", "\x1b]0;title\x07", "\x1bPq#0\x1b\\", "\x1bc", "\x1b7", "\x1b\x1b[H"])
def test_an_escape_sequence_leaves_nothing_behind(sequence):
    assert plain_text(f"é{sequence}é") == "éé"


@pytest.mark.parametrize("shift", range(4))
def test_a_very_long_line_is_not_cut_within_a_character(shift):
    text = "x" * shift + "🚂" * (MAX_LINE_BYTES // 2)
    lines = LineReader(pytest.fail).feed(f"2030-01-01T00:00:00Z {text}\n".encode())
    assert len(lines) == 3
    assert "".join(line.text.decode() for line in lines) == text
