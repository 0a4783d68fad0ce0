"""Reading the end of a failed container's log."""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import takewhile
from signal import SIGABRT, SIGTERM
from typing import NamedTuple

MAX_LOG_CHARACTERS = 2048
MAX_LOG_LINES = 40
LINES_READ = 150
MAX_AGENT_LOGS_CACHED = 1024
# The kubelet cuts a termination message at 2,048 bytes or 80 lines.
_NEARLY_FULL_BYTES, _FULL_LINES = 1900, 80
_LINES_TO_SEARCH = 60

ATTEMPT_MARK = re.compile(r"shunter-agent: starting the command (?:again, )?in attempt ([0-9]{1,9})")
"""The agent's line before each attempt's output. An earlier release's says "again", and marks no first run."""

# torchrun follows a worker's death with some 2 KB of its own, which says nothing of the cause.
_LAUNCHER_REPORT = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank")
# Its summary lists the workers that it stopped itself, and then the one that failed.
_SUMMARY_ENTRY = re.compile(r"^ +exitcode +: (-?\d{1,3}) \(pid", re.MULTILINE)
# A rank whose peer died is aborted by NCCL's watchdog or terminated by its launcher. Any other signal is its own fault.
_SIGNALS_AFTER_PEER_LOSS = (0, SIGABRT, SIGTERM)
# PyTorch puts this before each line of an uncaught exception, and of no exception that was only logged.
_RANK_PREFIX = re.compile(r"\[rank\d{1,7}\]: ")
_LOST_CONNECTION = re.compile(
    r"connection (closed|reset) by (remote )?peer|connection was likely closed|broken pipe|remote process exit"
    r"|ncclRemoteError|collective operation timeout|timed out waiting \d+ms for (send|recv)"
    r"|DistNetworkError|RendezvousConnectionError|RendezvousClosedError|socket closed"
    r"|stopped sending heartbeats|UnavailableError|lost communication with",
    re.IGNORECASE,
)
_EXCEPTION = re.compile(r"(\[\w+\]: ?)?[\w.]{1,200}(Error|Exception)(:|$)")
# A control sequence such as a colour, a string such as a window's title, or a short one such as `tput sgr0` writes.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(\x07|\x1b\\)?|[ -/]*[0-~])")
# Control characters, those that reorder the text after them, and halves of surrogate pairs, which cannot be encoded.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Python's own idea of white space includes the no-break and ideographic spaces, which are part of what was written.
_BLANKS = " \t\r\n"
_GAP = re.compile(r"[ \t\n\u2028\u2029]+")


class LogTail(NamedTuple):
    text: str
    error: str
    """The line that says most."""
    lost_connection: bool
    signal: int
    """The signal that killed a launcher's worker, or 0."""


class _Error(NamedTuple):
    line: str
    lost_connection: bool


def was_cut_short(message: str) -> bool:
    return len(message.encode(errors="replace")) >= _NEARLY_FULL_BYTES or message.count("\n") >= _FULL_LINES - 1


def plain_text(text: str) -> str:
    """Drop escape sequences and whatever else a terminal would obey, but for tabs and newlines."""
    return text if text.isprintable() else _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    return _GAP.sub(" ", plain_text(text)).strip(" ")


def plain_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, end a line only where a terminal would."""
    return plain_text(text).removesuffix("\n").split("\n") if text else []


def read_tail(log: str) -> LogTail:
    # The errors of an earlier attempt in the same pod say nothing about this one.
    log = ATTEMPT_MARK.split(log)[-1]
    # A progress bar redraws its line after each carriage return; only the last drawing counts.
    written = (line.rstrip(_BLANKS) for line in log.split("\n"))
    lines = [plain_text(line.rpartition("\r")[2]) for line in written if line]
    reports = [(number, found[1]) for number, line in enumerate(lines) if (found := _LAUNCHER_REPORT.search(line))]
    if reports:
        # An earlier report ended an earlier set of workers, which the launcher has restarted.
        lines = lines[reports[-2][0] + 1 if len(reports) > 1 else 0 : reports[-1][0] + 1]
    exit_codes = [code for _, code in reports] or _SUMMARY_ENTRY.findall(log)
    signal = max(-int(exit_codes[-1]), 0) if exit_codes else 0

    if uncaught := _uncaught_errors(lines):
        prefix, error = min(uncaught.items(), key=lambda entry: entry[1].lost_connection)
        lines = [line for line in lines if line.startswith(prefix) or not _RANK_PREFIX.match(line)]
    else:
        error = _last_error(lines[-_LINES_TO_SEARCH:])
    if error.lost_connection and signal not in _SIGNALS_AFTER_PEER_LOSS:
        # A worker was killed without a word. The lost connection was logged by another worker in the same pod.
        error = _Error("", lost_connection=False)
    text = "\n".join(lines[-MAX_LOG_LINES:])[-MAX_LOG_CHARACTERS:]
    return LogTail(text, error.line, error.lost_connection, signal)


@lru_cache(maxsize=MAX_AGENT_LOGS_CACHED)
def read_agent_log(log: str) -> LogTail:
    """Each sync during a large job's failure looks at the same logs again, so they are read only once."""
    return read_tail("\n".join(log.split("\n")[-LINES_READ:]))


def _uncaught_errors(lines: list[str]) -> dict[str, _Error]:
    """Return what each of a pod's ranks died of, by its prefix, in the order in which they logged it."""
    tracebacks = defaultdict(list)
    for line in lines:
        if prefix := _RANK_PREFIX.match(line):
            tracebacks[prefix[0]].append(line)
    return {prefix: error for prefix, each in tracebacks.items() if (error := _error_of_chain(each))}


def _error_of_chain(traceback: list[str]) -> _Error | None:
    """Only the first exception shows whether the rank lost a peer. Later ones were raised while handling it."""
    raised = [number for number, line in enumerate(traceback) if _EXCEPTION.match(line)]
    if not raised:
        return None
    first = takewhile(lambda line: "Traceback (most recent call last)" not in line, traceback[raised[0] :])
    if any(map(_LOST_CONNECTION.search, first)):
        return _Error(traceback[raised[0]], lost_connection=True)
    return _last_error(traceback)


def _last_error(lines: list[str]) -> _Error:
    lost = [line for line in lines if _LOST_CONNECTION.search(line)]
    own = [line for line in lines if _EXCEPTION.match(line) and line not in lost and "ChildFailedError" not in line]
    return _Error((own or lost or [""])[-1], lost_connection=bool(lost) and not own)
