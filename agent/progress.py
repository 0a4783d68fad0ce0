"""Finds progress reports in the command's output."""

from __future__ import annotations

import re
import signal
import time
from collections import deque
from contextlib import suppress

from .output import Output, Stream
from .protocol import JsonObject

_SCAN_INTERVAL_SECONDS = 0.9
_SLICES_PER_SCAN = 3
_SLICE_SECONDS = 0.005
_BAR_DRAWN_SECONDS = 0.1
_MAX_LINE_BYTES = 2048
_MAX_METRIC_LENGTH = 64
_MAX_SECONDS_LEFT = 2**31 - 1
_RATE_SAMPLES = 120
_COUNT = re.compile(r"[0-9]{1,18}")


class _OutOfTimeError(Exception):
    pass


class Progress:
    """Matches lines in batches, within a budget of processor time. It must be used from the main thread.

    A search holds the interpreter, and only a signal can interrupt one that backtracks without end.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._source = ""
        self._pattern: re.Pattern[str] | None = None
        self._searching = False
        self._scanned_at = 0.0
        self._unfinished: dict[Stream, bytes] = {}
        self._values: dict[str, str] = {}
        self._non_finite: dict[str, str] = {}
        self._reported: dict[str, str] = {}
        self._steps: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLES)
        self._matched_at = 0.0
        self._first_step: tuple[float, int] | None = None
        signal.signal(signal.SIGVTALRM, self._interrupt)

    def use_pattern(self, source: str) -> None:
        if source == self._source:
            return
        self._source, self._pattern = source, None
        try:
            self._pattern = re.compile(source) if source else None
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            self._output.say(f"this image's Python cannot read the progress pattern: {error}")

    def restart(self) -> None:
        self._unfinished, self._values, self._non_finite, self._reported = {}, {}, {}, {}
        self._steps.clear()
        self._first_step = None

    @property
    def awaits_first_step(self) -> bool:
        """The first step marks the end of a recovery, so it is looked for more often than the others."""
        return self._pattern is not None and self._first_step is None

    def scan_if_due(self) -> None:
        if self.awaits_first_step or time.monotonic() >= self._scanned_at + _SCAN_INTERVAL_SECONDS:
            self._scan()

    def take_report(self, *, final: bool) -> JsonObject | None:
        """Return the `progress` of a heartbeat, if it has changed."""
        self._scan(final=final)
        values, self._non_finite = {**self._values, **self._non_finite}, {}
        step, total = _count(values.get("step")), _count(values.get("total"))
        if step is None or values == self._reported:
            return None
        self._reported = values
        report: JsonObject = {"step": step, "stepSecondsAgo": _age(self._matched_at)}
        if self._first_step:
            report.update(firstStep=self._first_step[1], firstStepSecondsAgo=_age(self._first_step[0]))
        if total:
            report["total"] = total
            if (seconds := self._seconds_for(total - step)) is not None:
                report["secondsLeft"] = seconds
        if metrics := {name: value for name, value in values.items() if name not in ("step", "total")}:
            report["metrics"] = metrics
        return report

    def _scan(self, *, final: bool = False) -> None:
        # Output is left where it is until the first directive has brought the pattern.
        if self._pattern is None:
            return
        self._scanned_at = time.monotonic()
        for stream in sorted(self._output.streams, key=lambda stream: stream.written_at):
            lines = self._new_lines(stream, final)
            if lines and (matches := self._search(self._pattern, lines)):
                self._take(matches, stream.written_at)
        step = _count(self._values.get("step"))
        if step is None or (self._steps and step == self._steps[-1][1]):
            return
        if self._steps and step < self._steps[-1][1]:
            self._steps.clear()
        self._steps.append((self._scanned_at, step))

    def _new_lines(self, stream: Stream, final: bool) -> list[bytes]:
        text = self._unfinished.get(stream, b"") + stream.unscanned.take()
        end = max(text.rfind(b"\n"), text.rfind(b"\r"), 0)
        self._unfinished[stream] = text[end : end + _MAX_LINE_BYTES]
        # A bar's line is ended only by its next drawing, which may be a long step away.
        bar_is_drawn = text.startswith(b"\r", end) and time.monotonic() > stream.written_at + _BAR_DRAWN_SECONDS
        return (text if final or bar_is_drawn else text[:end]).splitlines()

    def _search(self, pattern: re.Pattern[str], lines: list[bytes]) -> list[dict[str, str | None]]:
        """Return the groups of the matching lines, newest first, so that it is the oldest that a flood crowds out."""
        found = []
        for _ in range(_SLICES_PER_SCAN):
            # The line at which a slice ends is skipped, so one slow line does not hide the others.
            with suppress(_OutOfTimeError):
                self._searching = True
                signal.setitimer(signal.ITIMER_VIRTUAL, _SLICE_SECONDS, _SLICE_SECONDS)
                while lines:
                    if match := pattern.search(lines.pop()[:_MAX_LINE_BYTES].decode(errors="replace")):
                        found.append(match.groupdict())
                self._searching = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return found

    def _interrupt(self, *_: object) -> None:
        if self._searching:
            self._searching = False
            raise _OutOfTimeError

    def _take(self, newest_first: list[dict[str, str | None]], written_at: float) -> None:
        self._matched_at = written_at
        if self._first_step is None and (step := _count(newest_first[-1].get("step"))) is not None:
            self._first_step = written_at, step
        for groups in reversed(newest_first):
            for name, text in groups.items():
                if value := (text or "").strip()[:_MAX_METRIC_LENGTH]:
                    self._values[name] = value
                    # One such loss is worth a report, even if the next line's is finite again.
                    if "loss" in name.lower() and value.lower().lstrip("+-").startswith(("nan", "inf")):
                        self._non_finite[name] = value

    def _seconds_for(self, steps: int) -> int | None:
        if steps <= 0:
            return 0
        if len(self._steps) < 2:
            return None
        (first_at, first), (last_at, last) = self._steps[0], self._steps[-1]
        return min(round(steps * (last_at - first_at) / (last - first)), _MAX_SECONDS_LEFT)


def _age(moment: float) -> float:
    return round(max(time.monotonic() - moment, 0), 3)


def _count(text: str | None) -> int | None:
    digits = (text or "").replace(",", "").replace("_", "")
    return int(digits) if _COUNT.fullmatch(digits) else None
