"""`shunter submit`."""

import click

from shunter.cli.jobs.exits import OUTCOMES, ExitCode
from shunter.cli.jobs.options import (
    filename_option,
    files_argument,
    files_given,
    recursive_option,
    target_options,
    timeout_option,
)
from shunter.cli.jobs.target import Target


@click.command("submit", epilog=f"With --follow or --wait: {OUTCOMES}")
@files_argument
@filename_option
@recursive_option
@click.option("--follow", is_flag=True, help="Stream the jobs' logs until they end.")
@click.option("--wait", is_flag=True, help="Show the jobs' progress until they end.")
@timeout_option
@click.option("--dry-run", is_flag=True, help="Have the server check the files, and store nothing.")
@click.option("--lint/--no-lint", "linted", default=True, help="First check the jobs as `lint` does.")
@target_options
def command(
    target: Target,
    paths: tuple[str, ...],
    filenames: tuple[str, ...],
    recursive: bool,
    follow: bool,
    wait: bool,
    timeout: float | None,
    dry_run: bool,
    linted: bool,
) -> None:
    """Create or update jobs, and any other objects in their files, as `kubectl apply` does.

    FILE is a manifest, a folder, or - for standard input. Nothing is applied unless everything passes a dry run.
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
    manifests = read_files(files_given(filenames, paths), recursive=recursive, need_job=stays)

    async def work(session: Session) -> ExitCode:
        if linted:
            lint(manifests, namespace=session.namespace)
        jobs = await submit(session, manifests, dry_run=dry_run, aside=follow)
        if not stays:
            return ExitCode.OK
        return await await_outcome(session, jobs, timeout=timeout, logs=LogOptions() if follow else None)

    raise SystemExit(run(target, work))
