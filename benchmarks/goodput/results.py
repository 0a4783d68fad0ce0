"""The tables of the goodput benchmark."""

from collections import Counter
from statistics import mean

from benchmarks.goodput.schedule import Kind
from benchmarks.goodput.step_log import Use, losses, seconds_by_use
from benchmarks.goodput.subjects import AGENT, DEFAULT
from benchmarks.tables import print_table
from shunter.controller.api.usage import Bucket

# Meta measured this on 1,024 GPUs: https://arxiv.org/abs/2410.21680
HOURS_BETWEEN_FAILURES = 7.9
_BUCKETS = {
    Use.STARTING: (Bucket.QUEUED, Bucket.STARTING),
    Use.TRAINING: (Bucket.TRAINING,),
    Use.REDONE: (Bucket.REDONE,),
    Use.INTERRUPTED: (Bucket.STALLED, Bucket.RESTARTING),
}
_COMPARISONS = (
    ("All faults", tuple(Kind), 1 / 5),
    ("Without the hangs", (Kind.CRASH, Kind.DRAIN, Kind.LOST_NODE), 1 / 2),
    ("Crashes and drains alone", (Kind.CRASH, Kind.DRAIN), None),
)
_TOLERANCE = 0.02


def loss_of_each_fault(run):
    return losses(run.log, [blow.time for blow in run.blows])


def loss_by_kind(run):
    seconds = Counter()
    for blow, loss in zip(run.blows, loss_of_each_fault(run), strict=True):
        seconds[blow.fault.kind] += loss
    return seconds


def goodput(run):
    seconds = seconds_by_use(run.log)
    return seconds[Use.TRAINING] / seconds.total()


def print_results(runs):
    _print_goodput(runs)
    _print_losses(runs)
    _print_comparison(runs)
    _print_agreement(runs[AGENT])


def _print_goodput(runs):
    def column(run):
        seconds, loss = seconds_by_use(run.log), mean(loss_of_each_fault(run))
        return [
            f"{goodput(run):.1%}",
            f"{seconds.total() / 60:.1f} min",
            f"{seconds[Use.TRAINING] / len(run.blows):.0f} s",
            f"{loss:.0f} s",
            f"{loss / (HOURS_BETWEEN_FAILURES * 3600 + loss):.2%}",
        ]

    labels = [
        "Goodput",
        "The whole run",
        "Training per fault",
        "Mean loss per fault",
        f"That loss as a share of a run with a failure in {HOURS_BETWEEN_FAILURES} hours",
    ]
    print_table(["One run", *runs], zip(labels, *map(column, runs.values()), strict=True))


def _print_losses(runs):
    def column(run):
        pairs = zip(run.blows, loss_of_each_fault(run), strict=True)
        return [f"{loss:.0f} s{', cut off' if blow.cut_off else ''}" for blow, loss in pairs]

    labels = [f"{blow.fault.kind} at step {blow.fault.step}" for blow in runs[AGENT].blows]
    print_table(["Time lost", *runs], zip(labels, *map(column, runs.values()), strict=True))


def _print_comparison(runs):
    lost, rows = {subject: loss_by_kind(run) for subject, run in runs.items()}, []
    for label, kinds, target in _COMPARISONS:
        seconds = {subject: sum(each[kind] for kind in kinds) for subject, each in lost.items()}
        cells = (f"{each:,.0f} s ({each / seconds[DEFAULT]:.2f} x)" for each in seconds.values())
        verdict = f"{target} x: {_verdict(seconds[AGENT] <= target * seconds[DEFAULT])}" if target else ""
        rows.append([label, *cells, verdict])
    print_table(["Time lost", *runs, "Target for the agent"], rows)


def _print_agreement(run):
    """Only the agent's job gives Shunter its step numbers. The record of the other two is their uptime."""
    logged, rows = seconds_by_use(run.log), []
    for use, buckets in _BUCKETS.items():
        recorded = sum(run.usage.seconds.get(bucket, 0) for bucket in buckets)
        error = abs(recorded - logged[use]) / logged.total()
        label = " + ".join(f"`{bucket}`" for bucket in buckets)
        rows.append([label, f"{logged[use]:.1f} s", f"{recorded:.1f} s", f"{error:.1%}", _verdict(error <= _TOLERANCE)])
    header = ["The agent's job", "The script's log", "Shunter's record", "Difference, of the run"]
    print_table([*header, f"Within {_TOLERANCE:.0%}"], rows)


def _verdict(is_met):
    return "met" if is_met else "**missed**"
