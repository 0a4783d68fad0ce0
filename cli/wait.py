"""`shunter wait`."""

import click

from shunter.cli.jobs.exits import OUTCOMES, ExitCode
from shunter.cli.jobs.options import jobs_argument, target_options, timeout_option
from shunter.cli.jobs.target import Target


@click.command("wait", epilog=OUTCOMES)
@jobs_argument
@timeout_option
@target_options
def command(target: Target, references: tuple[str, ...], timeout: float | None) -> None:
    """Show jobs' progress until they end, and exit with their outcome.

    JOB is NAME or KIND/NAME. A suspended job is waited for, since a queue may admit it.
    """
    from shunter.cli.jobs.finding import find_jobs
    from shunter.cli.jobs.following import await_outcome
    from shunter.cli.jobs.session import Session, run

    async def wait(session: Session) -> ExitCode:
        return await await_outcome(session, await find_jobs(session, references), timeout=timeout)

    raise SystemExit(run(target, wait))
