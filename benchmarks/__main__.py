"""Measure Shunter from outside, on loopback. Run it on an otherwise idle machine; it takes about 50 minutes."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import anyio

from benchmarks import agent_cost, chart, comparison, recovery, restarts, scaling
from tests.support.node.host import ClusterError

PARTS = (
    "start",
    "memory",
    "restart",
    "events",
    "fairness",
    "tenfold",
    "reports",
    "agents",
    "agent-cost",
    *recovery.PARTS,
)


async def measure(part, options):
    match part:
        case "start":
            medians = await comparison.compare(options.runs)
            if options.chart:
                await anyio.Path(options.chart).write_text(chart.draw(medians))
        case "memory":
            await comparison.memory_beside_others(options.runs)
        case "restart":
            await restarts.restart(options.runs)
        case "events":
            await scaling.cost_of_an_event()
        case "fairness":
            await scaling.fairness()
        case "tenfold":
            await scaling.tenfold()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the start times as SVG")
    parser.add_argument("--hangs", type=int, default=20, help="how many hangs hung-rank causes")
    options = parser.parse_args()
    if min(options.runs, options.hangs) < 1 or set(options.parts) - set(PARTS):
        parser.error(f"it takes at least 1 run, and parts out of {', '.join(PARTS)}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}\n", flush=True)
    parts = options.parts or PARTS
    for part in (each for each in parts if each not in recovery.PARTS):
        if part in ("reports", "agents"):
            subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], check=True)
        elif part == "agent-cost":
            agent_cost.cost(options.runs)
        else:
            anyio.run(measure, part, options, backend_options={"use_uvloop": True})
    if on_real_nodes := [part for part in parts if part in recovery.PARTS]:
        try:
            recovery.measure(on_real_nodes, runs=options.runs, hangs=options.hangs)
        except ClusterError as error:
            sys.exit(f"{', '.join(on_real_nodes)}: {error}")


if __name__ == "__main__":
    main()
