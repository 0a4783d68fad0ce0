"""Measure Shunter from outside, on loopback. Run it on an otherwise idle machine; it takes over two hours."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import anyio

from benchmarks import (
    agent_cost,
    chart,
    churn,
    comparison,
    crowding,
    history,
    idle_connections,
    recovery,
    restarts,
    scaling,
)
from benchmarks.goodput import chart as goodput_chart
from benchmarks.goodput.results import print_results
from benchmarks.goodput.schedule import schedule
from benchmarks.goodput.subjects import run_all
from tests.support.node.host import ClusterError

PARTS = (
    "start",
    "memory",
    "restart",
    "events",
    "fairness",
    "crowded",
    "slow-server",
    "tenfold",
    "large-install",
    "history",
    "large-pods",
    "churn",
    "idle-connections",
    "reports",
    "agents",
    "agent-cost",
    *recovery.PARTS,
    "goodput",
)


async def measure(part, options):
    match part:
        case "start":
            samples = await comparison.compare(options.runs, options.subjects, options.jobs)
            if options.chart:
                await anyio.Path(options.chart).write_text(chart.draw(samples, options.jobs))
        case "memory":
            await comparison.memory_beside_others(options.runs)
        case "restart":
            await restarts.restart(options.runs)
        case "events":
            await scaling.cost_of_an_event()
        case "fairness":
            await scaling.fairness()
        case "crowded":
            await crowding.crowded()
        case "slow-server":
            await crowding.slow_server(options.runs)
        case "tenfold":
            await scaling.tenfold()
        case "large-install":
            await scaling.large_install(options.pods)
        case "history":
            await history.finished_jobs(options.finished_jobs)
        case "large-pods":
            await history.large_pods(options.large_pods)
        case "churn":
            await churn.measure(options.churn_jobs, options.wait_for_expiry)
        case "idle-connections":
            await idle_connections.measure(options.connections, options.agents)


def measure_goodput(options):
    runs = run_all(schedule(options.seed), options.cut_off)
    print_results(runs)
    if options.goodput_chart:
        options.goodput_chart.write_text(goodput_chart.draw(runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--runs", type=int, default=5, help="how many runs each median is of")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the start times as SVG")
    parser.add_argument("--jobs", type=int, default=200, help="how many 5-pod jobs start's burst has")
    parser.add_argument(
        "--subjects",
        type=lambda text: text.split(","),
        metavar="NAME,...",
        help=f"start's subjects, out of {', '.join(comparison.SUBJECTS)}, training-operator, trainer; all by default",
    )
    parser.add_argument(
        "--kubeflow",
        type=Path,
        metavar="FOLDER",
        help="gives start further subjects: the program training-operator, or trainer and jobset, or all three, "
        "each beside its install manifest, such as jobset.yaml",
    )
    parser.add_argument("--pods", type=int, default=50_000, help="how many pods large-install runs")
    parser.add_argument("--finished-jobs", type=int, default=10_000, help="how many jobs history stores")
    parser.add_argument("--large-pods", type=int, default=500, help="how many pods of 1 MB large-pods creates")
    parser.add_argument("--churn-jobs", type=int, default=10_000, help="how many jobs come and go in churn")
    parser.add_argument("--wait-for-expiry", action="store_true", help="end churn once the last series is due to go")
    parser.add_argument("--connections", type=int, default=2000, help="how many idle-connections holds open")
    parser.add_argument("--agents", type=int, default=1000, help="how many connect at once in idle-connections")
    parser.add_argument("--hangs", type=int, default=20, help="how many hangs hung-rank causes")
    parser.add_argument("--seed", type=int, default=1, help="picks goodput's schedule of faults")
    parser.add_argument(
        "--cut-off", type=int, default=600, metavar="SECONDS", help="how long goodput awaits a recovery"
    )
    parser.add_argument("--goodput-chart", type=Path, metavar="FILE", help="draw goodput's runs as SVG")
    options = parser.parse_args()
    if min(options.runs, options.jobs, options.pods, options.hangs, options.cut_off) < 1 or set(options.parts) - set(
        PARTS
    ):
        parser.error(f"it takes counts and times of at least 1, and parts out of {', '.join(PARTS)}")
    if min(options.churn_jobs, options.connections) < 1 or options.agents < 2:
        parser.error("it takes at least 1 job for churn, 1 idle connection and 2 agents")
    if not (2 <= options.finished_jobs <= 50_000 and 1 <= options.large_pods <= 1000):
        parser.error("it takes 2 to 50,000 finished jobs and 1 to 1,000 large pods, since more could fill etcd's quota")
    if options.pods > scaling.MAX_PODS:
        parser.error(f"--pods takes at most {scaling.MAX_PODS}, because more could fill etcd's quota")
    try:
        options.subjects = comparison.choose_subjects(options.subjects, options.kubeflow)
    except ValueError as error:
        parser.error(str(error))
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}\n", flush=True)
    parts = options.parts or PARTS
    for part in (each for each in parts if each not in recovery.PARTS):
        if part in ("reports", "agents"):
            subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], check=True)
        elif part == "agent-cost":
            agent_cost.cost(options.runs)
        elif part == "goodput":
            measure_goodput(options)
        else:
            anyio.run(measure, part, options, backend_options={"use_uvloop": True})
    if on_real_nodes := [part for part in parts if part in recovery.PARTS]:
        recovery.measure(on_real_nodes, runs=options.runs, hangs=options.hangs)


if __name__ == "__main__":
    try:
        main()
    except ClusterError as error:
        sys.exit(str(error))
