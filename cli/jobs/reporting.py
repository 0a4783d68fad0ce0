"""Reports on where time and GPUs went, for people: one job's, and that of a namespace or a cluster."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import Console
from rich.text import Text

from shunter.cli.jobs.explaining import headline
from shunter.cli.jobs.table import PHASE_STYLES, Cell, Columns, count
from shunter.cli.jobs.terminal import Paragraph, heading, print_paragraphs
from shunter.controller.api.usage import RESTARTED, SUCCEEDED, SUSPENDED, Bucket
from shunter.controller.api.values import counted, shorten
from shunter.controller.planning.log_tail import one_line
from shunter.controller.view.cluster_report import ClusterReport, GpuUse, NodeReport
from shunter.controller.view.costs import duration, gpu_hours, gpu_time, percent
from shunter.controller.view.job_report import BUCKET_MEANINGS, JobReport, TimelineEntry

BUCKET_STYLES = {
    Bucket.QUEUED: "bright_black",
    Bucket.STARTING: "blue",
    Bucket.RESTARTING: "magenta",
    Bucket.REDONE: "yellow",
    Bucket.TRAINING: "green",
    Bucket.STALLED: "red",
    Bucket.LINGERING: "cyan",
}
_END_STYLES = {SUCCEEDED: "green", SUSPENDED: "dim", RESTARTED: "dim"}
_BLOCK = "█"
_MAX_BAR_WIDTH = 80
_JOBS_NAMED = 2
_MAX_NAME = 63


def print_job_report(report: JobReport, screen: Console) -> None:
    # The bar tells its buckets apart by colour alone.
    draws = bool(screen.color_system) and not (screen.no_color or screen.options.ascii_only)
    bar_width = min(max(screen.width - 4, 10), _MAX_BAR_WIDTH) if draws else 0
    print_paragraphs(_job_paragraphs(report, bar_width), screen)


def _job_paragraphs(report: JobReport, bar_width: int) -> Iterator[Paragraph]:
    yield "", headline(report.view)
    yield from (("  ", Text(sentence)) for sentence in _job_summary(report))
    yield from (("  ", Text(one_line(note))) for note in report.notes)
    if not report.view.usage:
        return
    if report.breakdown:
        yield from heading("Breakdown")
        yield from _breakdown(report, swatches=bar_width > 0)
    yield from heading("Timeline")
    if bar_width and report.segments:
        yield from (("  ", line) for line in _bar(report, bar_width))
    yield from _timeline(report.timeline)


def _job_summary(report: JobReport) -> Iterator[str]:
    view, figure = report.view, f"{report.measure.capitalize()} {percent(report.goodput)}"
    if report.gpu_seconds:
        lost = gpu_time(report.lost_gpu_seconds) if report.lost_gpu_seconds else "none"
        yield f"{figure}. In {duration(report.seconds)} it used {gpu_time(report.gpu_seconds)}, and lost {lost}."
    elif report.goodput is not None:
        yield f"{figure} of its time outside the queue. In {duration(report.seconds)} it held no GPUs."
    elif report.seconds:
        yield f"It has spent all of its {duration(report.seconds)} in the queue."
    if view.held_gpus:
        counts_as = f", which count as {view.bucket}" if view.bucket else ""
        yield f"It holds {counted(view.held_gpus, 'GPU')} now{counts_as}."


def _breakdown(report: JobReport, *, swatches: bool) -> Iterator[Paragraph]:
    has_gpus = bool(report.gpu_seconds)
    rows: list[list[Cell]] = [
        [
            Text.assemble((f"{_BLOCK} " * swatches, BUCKET_STYLES[each.bucket]), each.bucket),
            duration(each.seconds),
            percent(each.time_share),
            *[gpu_hours(each.gpu_seconds), percent(each.gpu_share)] * has_gpus,
            Text(BUCKET_MEANINGS[each.bucket] if report.measure == "goodput" else "", "dim"),
        ]
        for each in report.breakdown
    ]
    titles = ["BUCKET", ">TIME", ">SHARE", *[">GPU-HOURS", ">SHARE"] * has_gpus, ""]
    yield from _table(titles, rows)


def _bar(report: JobReport, width: int) -> list[Text]:
    """Each cell has the colour of the bucket that fills most of it. A mark shows each fault, however short."""
    segments = report.segments
    start, per_cell = segments[0].started_at, sum(each.seconds for each in segments) / width
    cells: list[Counter[Bucket]] = [Counter() for _ in range(width)]
    begin = 0.0
    for segment in segments:
        end = begin + segment.seconds / per_cell
        for cell in range(int(begin), min(int(end) + 1, width)):
            cells[cell][segment.bucket] += round(1000 * (min(end, cell + 1) - max(begin, cell)))
        begin = end
    ends = (entry.attempt.end for entry in report.timeline)
    marked = {min(int((end.at - start).total_seconds() / per_cell), width - 1) for end in ends if end and end.is_fault}
    bar = Text.assemble(*((_BLOCK, BUCKET_STYLES[cell.most_common(1)[0][0]]) for cell in cells), no_wrap=True)
    return [bar, Text("".join("^" if cell in marked else " " for cell in range(width)), "red", no_wrap=True)]


def _timeline(timeline: Sequence[TimelineEntry]) -> Iterator[Paragraph]:
    started = f"STARTED ({timeline[-1].attempt.started_at.astimezone().tzname()})"
    titles = [">ATTEMPT", started, ">LASTED", ">TRAINED", "ENDED BY", ">RECOVERY", ">STEPS REDONE"]
    header, *rows = _table(titles, [_attempt_cells(entry) for entry in timeline])
    yield header
    under_the_row = " " * len("  ATTEMPT  ")
    for entry, previous, row in zip(timeline, [None, *timeline], rows, strict=False):
        yield row
        yield from ((under_the_row, Text(one_line(each), "dim")) for each in _attempt_details(entry, previous))


def _attempt_details(entry: TimelineEntry, previous: TimelineEntry | None) -> Iterator[str]:
    nodes, end = entry.attempt.nodes, entry.attempt.end
    # The record names only the first nodes of a wide job, so the rest may have changed.
    same_names = previous is not None and nodes == previous.attempt.nodes
    if nodes and same_names and len(nodes) == entry.attempt.node_count:
        yield "On the same nodes." if len(nodes) > 1 else "On the same node."
    elif nodes:
        yield f"On {entry.describe_nodes(len(nodes))}."
    if end and end.message:
        yield end.message if end.message.endswith(".") else f"{end.message}."
    if entry.cost and entry.cost.seconds:
        yield f"{entry.cost.describe()}."


def _attempt_cells(entry: TimelineEntry) -> list[Cell]:
    attempt, end, cost = entry.attempt, entry.attempt.end, entry.cost
    return [
        str(attempt.number),
        _local_time(attempt.started_at),
        duration(entry.seconds),
        duration(attempt.seconds.get(Bucket.TRAINING, 0)),
        Text(one_line(end.reason), _END_STYLES.get(end.reason, "red")) if end else "-",
        duration(cost.recovery_seconds) if cost and cost.recovery_seconds is not None else "-",
        str(cost.steps_redone) if cost and cost.steps_redone is not None else "-",
    ]


def _local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%b %d %H:%M:%S")


def print_cluster_report(report: ClusterReport, namespace: str | None, top: int, screen: Console) -> None:
    """Each table has its `top` rows."""
    print_paragraphs(_cluster_paragraphs(report, namespace, top), screen)


def _cluster_paragraphs(report: ClusterReport, namespace: str | None, top: int) -> Iterator[Paragraph]:
    use, everywhere = report.totals, namespace is None
    scope = counted(len(report.namespaces), "namespace") if everywhere else f"namespace {namespace}"
    yield "", Text(f"{counted(use.jobs, 'job')} in {scope}", "bold")
    if use.held_gpus:
        yield "  ", Text(f"GPUs held now: {use.held_gpus:,}, of which {use.idle_gpus:,} idle.")
    if use.gpu_seconds:
        lost = f"{gpu_time(use.lost_gpu_seconds)} ({percent(use.lost_share)})" if use.lost_gpu_seconds else "none"
        yield "  ", Text(f"Used so far: {gpu_time(use.gpu_seconds)}. Lost: {lost}.")

    figures = [">IDLE", ">HELD", ">LOST GPU-H"]
    if everywhere:
        yield from heading("Namespaces, by GPUs held but not training")
        rows = [_namespace_cells(name, each) for name, each in report.namespaces[:top]]
        yield from _table(["NAMESPACE", ">JOBS", *figures, ">USED GPU-H", ">LOST"], rows, len(report.namespaces))
    yield from heading("Jobs, by GPUs held but not training")
    titles = [*["NAMESPACE"] * everywhere, "JOB", "STATE", "BUCKET", *figures, ">GOODPUT", "REASON"]
    yield from _table(titles, [_job_cells(each, everywhere) for each in report.jobs[:top]], len(report.jobs))
    yield from heading("Nodes, by the jobs in which they were at fault")
    if report.nodes:
        rows = [_node_cells(each) for each in report.nodes[:top]]
        yield from _table(["NODE", "AT FAULT", "FIRST TO FAIL", "JOBS"], rows, len(report.nodes))
    else:
        yield "  ", Text("No node was at fault, or the first to fail in more than one job.")
    if report.notes:
        yield from heading("Notes")
    yield from (("  - ", Text(note)) for note in report.notes)


def _namespace_cells(name: str, use: GpuUse) -> list[Cell]:
    hours = gpu_hours(use.lost_gpu_seconds), gpu_hours(use.gpu_seconds)
    return [name, str(use.jobs), _idle(use.idle_gpus), str(use.held_gpus), *hours, percent(use.lost_share)]


def _job_cells(report: JobReport, with_namespace: bool) -> list[Cell]:
    view, style = report.view, PHASE_STYLES.get(report.view.shown_state, "")
    is_uptime = report.goodput is not None and report.measure != "goodput"
    return [
        *[view.found.namespace] * with_namespace,
        view.found.reference,
        Text(view.shown_state, style),
        view.bucket or "-",
        _idle(view.idle_gpus),
        count(view.held_gpus),
        gpu_hours(report.lost_gpu_seconds) if view.usage else "?",
        ("uptime " * is_uptime + percent(report.goodput)) if view.usage else "?",
        Text(one_line(view.reason), style) if view.reason else "-",
    ]


def _idle(gpus: int | None) -> Text:
    return Text(count(gpus), "bold yellow" if gpus else "")


def _node_cells(node: NodeReport) -> list[Cell]:
    jobs = list(node.faults | node.crashes)
    more = f" and {len(jobs) - _JOBS_NAMED} more" if len(jobs) > _JOBS_NAMED else ""
    return [
        shorten(node.name, _MAX_NAME),
        Text(_in_jobs(node.faults), "red" if len(node.faults) > 1 else ""),
        _in_jobs(node.crashes),
        ", ".join(jobs[:_JOBS_NAMED]) + more,
    ]


def _in_jobs(by_job: Mapping[str, int]) -> str:
    return f"{sum(by_job.values())} in {counted(len(by_job), 'job')}" if by_job else "-"


def _table(titles: Sequence[str], rows: Sequence[Sequence[Cell]], whole: int = 0) -> Iterator[Paragraph]:
    """`whole` is the number of rows before they were cut short."""
    yield from (("  ", line) for line in Columns(titles, title_style="dim").lines(rows))
    if whole > len(rows):
        yield "  ", Text(f"... and {whole - len(rows):,} more; --top shows more.", "dim")
