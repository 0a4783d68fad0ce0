"""Reading the end of a failed container's log."""

import re
from typing import NamedTuple

MAX_LOG_CHARACTERS = 2048
MAX_LOG_LINES = 40
# The kubelet cuts a termination message at 2,048 bytes or 80 lines.
_NEARLY_FULL_BYTES, _FULL_LINES = 1900, 80
_LINES_TO_JUDGE = 60

# torchrun follows a worker's death with some 2 KB of its own, which says nothing of the cause.
_LAUNCHER_REPORT = re.compile(r"failed \(exitcode: (-?\d{1,3})\) local_rank")
_LAUNCHER_SIGNAL = re.compile(r"exitcode *: -(\d{1,2})\b")
_LOST_CONNECTION = re.compile(
    r"connection (closed|reset) by (remote )?peer|connection was likely closed|broken pipe|remote process exit"
    r"|ncclRemoteError|collective operation timeout|timed out waiting \d+ms for (send|recv)"
    r"|DistNetworkError|RendezvousConnectionError|RendezvousClosedError|socket closed"
    r"|stopped sending heartbeats|UnavailableError|lost communication with",
    re.IGNORECASE,
)
_EXCEPTION = re.compile(r"(\[\w+\]: ?)?[\w.]{1,200}(Error|Exception)(:|$)")
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)")


class LogTail(NamedTuple):
    text: str
    error: str
    """The line that says most."""
    lost_connection: bool
    signal: int
    """The signal that killed a launcher's worker, or 0."""


def was_cut_short(message: str) -> bool:
    return len(message.encode(errors="replace")) >= _NEARLY_FULL_BYTES or message.count("\n") >= _FULL_LINES - 1


def plain_text(text: str) -> str:
    """Drop escape sequences and whatever else a terminal would obey."""
    text = _ESCAPE_SEQUENCE.sub("", text)
    return text if text.isprintable() else "".join(char for char in text if char.isprintable() or char in "\n\t")


def read_tail(log: str) -> LogTail:
    # A progress bar redraws its line after each carriage return; only the last drawing counts.
    lines = [plain_text(line.rstrip().rpartition("\r")[2]) for line in log.split("\n") if line.strip()]
    killed = _LAUNCHER_SIGNAL.search(log)
    reports = [number for number, line in enumerate(lines) if _LAUNCHER_REPORT.search(line)]
    if reports:
        del lines[reports[-1] + 1 :]

    recent = lines[-_LINES_TO_JUDGE:]
    lost = [line for line in recent if _LOST_CONNECTION.search(line)]
    own = [line for line in recent if _EXCEPTION.match(line) and line not in lost and "ChildFailedError" not in line]
    text = "\n".join(lines[-MAX_LOG_LINES:])
    return LogTail(
        text=text[-MAX_LOG_CHARACTERS:],
        error=(own or lost or [""])[-1],
        lost_connection=bool(lost) and not own,
        signal=int(killed[1]) if killed else 0,
    )
