"""`shunter why`."""

import click

from shunter.cli.jobs.options import job_argument, target_options
from shunter.cli.jobs.target import Target


@click.command("why")
@job_argument
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Also gives the whole stored log tail.")
@target_options
def command(target: Target, reference: str, output: str | None) -> None:
    """Say why a job waits or has failed, and what to try.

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
