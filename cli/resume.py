"""`shunter resume`."""

import click

from shunter.cli.jobs.options import jobs_argument, target_options
from shunter.cli.jobs.target import Target


@click.command("resume")
@jobs_argument
@target_options
def command(target: Target, references: tuple[str, ...]) -> None:
    """Give suspended jobs new pods.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.suspension import set_suspended

    run(target, lambda session: set_suspended(session, references, suspend=False))
