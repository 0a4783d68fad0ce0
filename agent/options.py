"""The agent's command line. It is read by hand, since argparse costs a tenth of the agent's memory on some Pythons."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

USAGE = """\
usage: shunter-agent OPTION... -- COMMAND...

  --server URL            the address of the job's progress reports
  --attempt N             the attempt that the pod was made for
  --grace-period SECONDS  the pod's termination grace period
  --in-place              outlive the command, so as to start it again
  --wait                  start the command only when told to
  --credentials FOLDER    where token and ca.crt are, if not beside the agent"""


class Options(NamedTuple):
    server: str
    attempt: int
    grace_period: float
    in_place: bool
    wait: bool
    credentials: Path
    command: list[str]


def parse_options(arguments: list[str]) -> Options:
    """Flags that it does not know are ignored, since a later operator may pass more."""
    program, *words = arguments
    end = words.index("--") if "--" in words else len(words)
    flags = [part for word in words[:end] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    following, command = dict(zip(flags, flags[1:])), words[end + 1 :]
    if "--help" in flags:
        print(USAGE)
        sys.exit()
    try:
        if not command:
            raise ValueError("a command must follow --")
        return Options(
            server=following["--server"],
            attempt=int(following["--attempt"]),
            grace_period=float(following["--grace-period"]),
            in_place="--in-place" in flags,
            wait="--wait" in flags,
            credentials=Path(following.get("--credentials") or Path(program).parent),
            command=command,
        )
    except KeyError as error:
        sys.exit(f"{USAGE}\n\nshunter-agent: {error.args[0]} is required")
    except ValueError as error:
        sys.exit(f"{USAGE}\n\nshunter-agent: {error}")
