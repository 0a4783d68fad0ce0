"""What the agent costs its pod, while it is connected and searches each line for progress.

The agent is the archive that pods get. The status server is a stand-in on loopback. As under a container runtime, the
output goes to a pipe that another process reads.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.stage import peak_mebibytes
from benchmarks.tables import print_table
from shunter.controller.api.progress_patterns import PATTERNS
from tests.agent.harness import Operator, Pod, python
from tests.support.waiting import wait_for

MIB = 2**20
LINES_A_SECOND = (1, 100, 1000)
PRINTS = """
import itertools, sys, time
began, rate = time.monotonic(), int(sys.argv[1])
for step in itertools.count():
    time.sleep(max(began + step / rate - time.monotonic(), 0))
    print(f" 50%|#####     | {step}/1000000 [00:10<00:10, 9.99it/s, loss=0.{step}]")
"""


def processor_seconds(process):
    """The usual counters tick a hundred times a second, which is too coarse for a hundredth of a core."""
    # This is the clock that clock_getcpuclockid(3) gives for the process.
    return time.clock_gettime((~process.pid << 3) | 2)


def measure(rate, seconds, interpreter):
    """Return the agent's share of a core, its peak resident memory, and the part that it shares with nothing."""
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as runtime,
    ):
        operator = Operator(Path(folder))
        operator.direct(1, "run", progressPattern=PATTERNS["tqdm"])
        command = [*python(PRINTS), str(rate)]
        pod = Pod(Path(folder), operator.url, command, ["--in-place"], python=interpreter, stdout=runtime.stdin)
        try:
            wait_for(operator.progress, "the first report")
            agent = psutil.Process(pod.process.pid)
            before = processor_seconds(agent)
            time.sleep(seconds)
            share = (processor_seconds(agent) - before) / seconds
            if operator.progress()[-1]["step"] < rate * (seconds - 3):
                sys.exit(f"at {rate} lines a second, the reports fell behind")
            return share, peak_mebibytes(agent), agent.memory_info().rss - agent.memory_info().shared
        finally:
            pod.kill()
            operator.close()


def cost(runs, seconds=10, interpreter=sys.executable):
    rows = []
    for rate in LINES_A_SECOND:
        readings = [measure(rate, seconds, interpreter) for _ in range(runs)]
        share, peak, own = map(statistics.median, zip(*readings, strict=True))
        rows.append([f"{rate:,}", f"{share:.2%}", f"{peak:.1f} MiB", f"{own / MIB:.1f} MiB"])
    print_table(["Lines a second", "Share of a core", "Peak memory", "Without shared libraries"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument("--seconds", type=float, default=10, help="how long each run is")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the agent")
    options = parser.parse_args()
    if options.runs < 1 or options.seconds <= 0:
        parser.error("it takes at least 1 run, and a time above 0")
    cost(options.runs, options.seconds, options.python)


if __name__ == "__main__":
    main()
