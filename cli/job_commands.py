"""The commands for jobs in a cluster. Each imports what it needs only when it runs, which keeps `--help` quick."""

from typing import Any

import click

from shunter.cli.go_flags import DURATION
from shunter.cli.jobs.options import (
    DEFAULT_MAX_STREAMS,
    OUTCOMES,
    ExitCode,
    file_options,
    job_argument,
    jobs_argument,
    optional_job_argument,
    target_options,
    timeout_option,
)
from shunter.cli.jobs.target import Target


@click.command("submit", epilog=f"With --follow or --wait: {OUTCOMES}")
@file_options
@click.option("--follow", is_flag=True, help="Stream the jobs' logs until they end.")
@click.option("--wait", is_flag=True, help="Show the jobs' progress until they end.")
@timeout_option
@click.option("--replace", is_flag=True, help="First delete the jobs that exist, so that they run anew.")
@click.option("--dry-run", is_flag=True, help="Have the server check the files, and store nothing.")
@click.option("--lint/--no-lint", "linted", default=True, help="First check the jobs as `lint` does.")
@target_options
def submit_jobs(
    target: Target,
    paths: list[str],
    recursive: bool,
    follow: bool,
    wait: bool,
    timeout: float | None,
    replace: bool,
    dry_run: bool,
    linted: bool,
) -> None:
    """Create or update jobs, and any other objects in their files, as `kubectl apply` does.

    FILE is a manifest, a folder, or - for standard input. Nothing is applied unless everything passes a dry run.
    An edit does not change the pods that are running; follow it with `restart`.
    """
    from shunter.cli.jobs.following import await_outcome
    from shunter.cli.jobs.logs.sources import LogOptions
    from shunter.cli.jobs.session import Session, run
    from shunter.cli.jobs.submitting import lint, read_files, submit

    stays = follow or wait
    if timeout is not None and not stays:
        raise click.UsageError("--timeout needs --follow or --wait")
    if dry_run and stays:
        raise click.UsageError("--dry-run starts no job to follow or wait for")
    manifests = read_files(paths, recursive=recursive, need_job=stays)

    async def work(session: Session) -> ExitCode:
        if linted:
            lint(manifests, namespace=session.namespace)
        jobs = await submit(session, manifests, dry_run=dry_run, replace=replace, aside=follow)
        if not stays:
            return ExitCode.OK
        return await await_outcome(session, jobs, timeout=timeout, logs=LogOptions() if follow else None)

    raise SystemExit(run(target, work))


@click.command("list")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="List the jobs of every namespace.")
@click.option("-l", "--selector", metavar="LABELS", help="Only jobs with these labels, such as team=vision.")
@click.option("-o", "--output", type=click.Choice(["wide", "name", "json", "yaml"]), help="wide adds the message.")
@click.option("-w", "--watch", is_flag=True, help="Keep the list current, until Ctrl-C.")
@click.option("--no-headers", is_flag=True, help="Leave the header out.")
@target_options
def list_jobs(
    target: Target,
    kinds: tuple[str, ...],
    everywhere: bool,
    selector: str | None,
    output: str | None,
    watch: bool,
    no_headers: bool,
) -> None:
    """List jobs with their state, pods, restarts, GPUs and progress.

    KIND, such as pytorchjob, leaves the other kinds out.
    """
    from shunter.cli.jobs.finding import kind_named
    from shunter.cli.jobs.listing import Listing
    from shunter.cli.jobs.session import run
    from shunter.controller.kinds.registry import KINDS

    chosen = dict.fromkeys(kind_named(word) for words in kinds for word in words.split(",")) or KINDS.values()
    listing = Listing(
        kinds=list(chosen), everywhere=everywhere, selector=selector, output=output, header=not no_headers, watch=watch
    )
    run(target, listing.show)


@click.command("why")
@job_argument
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Also gives the whole stored log tail.")
@target_options
def why(target: Target, reference: str, output: str | None) -> None:
    """Say why a job waits or has failed, what each incident cost, and what to try.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.explaining import as_data, print_explanation
    from shunter.cli.jobs.finding import view_of
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.terminal import console, print_data
    from shunter.controller.view.explanation import explain

    explanation = explain(run(target, lambda session: view_of(session, reference)))
    if output:
        print_data(as_data(explanation, target), output)
    else:
        print_explanation(explanation, target, console())


@click.command("report")
@optional_job_argument
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Rank the jobs of every namespace.")
@click.option("-l", "--selector", metavar="LABELS", help="Only jobs with these labels, such as team=vision.")
@click.option("--top", type=click.IntRange(1), default=15, show_default=True, metavar="N", help="Rows in each ranking.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Gives every row, whatever --top says.")
@target_options
def report(
    target: Target, reference: str | None, everywhere: bool, selector: str | None, top: int, output: str | None
) -> None:
    """Say where time and GPUs went.

    With JOB, which is NAME or KIND/NAME, print its goodput, its breakdown and the timeline of its attempts.

    Without JOB, rank jobs by the GPUs that they hold without training, and nodes by the faults that they caused.
    """
    from shunter.cli.jobs.finding import view_of
    from shunter.cli.jobs.listing import Listing
    from shunter.cli.jobs.reporting import print_cluster_report, print_job_report
    from shunter.cli.jobs.session import Session, run
    from shunter.cli.jobs.terminal import console, print_data
    from shunter.controller.kinds.registry import KINDS
    from shunter.controller.view.cluster_report import ClusterReport
    from shunter.controller.view.job_report import JobReport

    if reference is not None and (everywhere or selector):
        raise click.UsageError("-A and -l choose the jobs to rank, so they take no JOB; name its namespace with -n")

    async def show_job(session: Session) -> None:
        job = JobReport(await view_of(session, reference or ""))
        if output:
            print_data(job.as_data(), output)
        else:
            print_job_report(job, console())

    async def show_rankings(session: Session) -> None:
        listing = Listing(kinds=list(KINDS.values()), everywhere=everywhere, selector=selector)
        rankings = ClusterReport.of(await listing.views(session))
        if output:
            print_data(rankings.as_data(), output)
        elif rankings.jobs:
            print_cluster_report(rankings, listing.namespace(session), top, console())
        else:
            listing.remark_on_no_jobs(session)

    run(target, show_rankings if reference is None else show_job)


def _ranks(ctx: click.Context, _: click.Parameter, texts: tuple[str, ...]) -> frozenset[int]:
    if not texts:
        return frozenset()
    from shunter.controller.api.ledger import parse_indexes

    try:
        return parse_indexes(",".join(texts))
    except ValueError:
        raise click.BadParameter("write ranks like 0 or 0-3,7") from None


@click.command("logs")
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on, across restarts, until the job ends.")
@click.option("-r", "--rank", "ranks", multiple=True, metavar="RANKS", callback=_ranks, help="Such as 0 or 0-3,7.")
@click.option("--replica", "replicas", multiple=True, metavar="NAME", help="Such as worker-1, or worker for them all.")
@click.option("-c", "--container", metavar="NAME", help="By default the one that trains.")
@click.option("--all-containers", is_flag=True, help="Init containers and sidecars too.")
@click.option("--tail", type=click.IntRange(-1, 10**9), default=-1, metavar="N", help="The last N lines of each.")
@click.option("--since", type=DURATION, help="Only newer lines, such as 10m.")
@click.option("-p", "--previous", is_flag=True, help="The run before a container's last restart.")
@click.option("--attempt", type=click.IntRange(0), metavar="N", help="Only this attempt. The first is 0.")
@click.option("--timestamps", is_flag=True, help="Show each line's time.")
@click.option("--prefix/--no-prefix", default=True, help="Start each line with its replica.")
@click.option(
    "--max-streams",
    type=click.IntRange(1, 500),
    default=DEFAULT_MAX_STREAMS,
    show_default=True,
    metavar="N",
    help="Logs to read at once. With -f, further ones are left out.",
)
@target_options
def logs(target: Target, reference: str, follow: bool, tail: int, replicas: tuple[str, ...], **choices: Any) -> None:
    """Print the logs of all a job's replicas, merged.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.finding import find_job, view_of
    from shunter.cli.jobs.following import follow_job
    from shunter.cli.jobs.logs.merged import print_logs
    from shunter.cli.jobs.logs.sources import LogOptions
    from shunter.cli.jobs.session import Session, run
    from shunter.cli.jobs.terminal import remark

    names = [name for text in replicas for name in text.split(",")]
    options = LogOptions(tail=None if tail < 0 else tail, replicas=names, **choices)
    if follow and options.previous:
        raise click.UsageError("--previous cannot be followed; -f begins with the previous run anyway")
    if follow and options.attempt is not None:
        raise click.UsageError("--attempt cannot be followed; -f goes on through all later attempts")
    if options.container and options.all_containers:
        raise click.UsageError("give --container or --all-containers, not both")

    async def show(session: Session) -> None:
        if follow:
            view = await follow_job(session, await find_job(session, reference), options)
            remark(f"{view.found.reference}: {view.phase if view.state.terminal else 'deleted'}")
        else:
            await print_logs(session, await view_of(session, reference), options)

    run(target, show)


@click.command("wait", epilog=OUTCOMES)
@jobs_argument
@timeout_option
@target_options
def wait(target: Target, references: tuple[str, ...], timeout: float | None) -> None:
    """Show jobs' progress until they end, and exit with their outcome.

    JOB is NAME or KIND/NAME. A suspended job is waited for, since a queue may admit it.
    """
    from shunter.cli.jobs.finding import find_jobs
    from shunter.cli.jobs.following import await_outcome
    from shunter.cli.jobs.session import Session, run

    async def wait(session: Session) -> ExitCode:
        return await await_outcome(session, await find_jobs(session, references), timeout=timeout)

    raise SystemExit(run(target, wait))


@click.command("restart")
@jobs_argument
@target_options
def restart(target: Target, references: tuple[str, ...]) -> None:
    """Give running jobs new pods now, with their present spec.

    JOB is NAME or KIND/NAME. This spends no retry, and is not recorded as a failure. The old pods get their whole grace
    period, and the job's checkpoint-signal if it has one.
    """
    from shunter.cli.jobs.restarting import restart_jobs
    from shunter.cli.jobs.session import run

    run(target, lambda session: restart_jobs(session, references))


@click.command("delete")
@jobs_argument
@click.option("--wait/--no-wait", default=True, help="Whether to return only once the pods are gone.")
@timeout_option
@target_options
def delete(target: Target, references: tuple[str, ...], wait: bool, timeout: float | None) -> None:
    """Delete jobs, with their pods and the folder that `launch` shipped.

    JOB is NAME or KIND/NAME. Nothing is deleted unless all are found. Exits with 4 on a timeout.
    """
    import anyio

    from shunter.cli.jobs.deleting import delete_jobs, until_gone
    from shunter.cli.jobs.finding import find_jobs
    from shunter.cli.jobs.session import Session, run
    from shunter.cli.jobs.terminal import say, warn

    async def work(session: Session) -> ExitCode:
        jobs = await find_jobs(session, references)
        await delete_jobs(session, jobs, say)
        with anyio.move_on_after(timeout):
            await until_gone(session, jobs if wait else [])
            return ExitCode.OK
        warn("some pods are still stopping; their jobs go when they have")
        return ExitCode.TIMED_OUT

    raise SystemExit(run(target, work))


@click.command("suspend")
@jobs_argument
@target_options
def suspend(target: Target, references: tuple[str, ...]) -> None:
    """Delete jobs' pods, and keep the jobs to resume later.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.suspending import set_suspended

    run(target, lambda session: set_suspended(session, references, suspend=True))


@click.command("resume")
@jobs_argument
@target_options
def resume(target: Target, references: tuple[str, ...]) -> None:
    """Give suspended jobs new pods.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.suspending import set_suspended

    run(target, lambda session: set_suspended(session, references, suspend=False))
