"""`shunter why`."""

import click

from shunter.cli.jobs.options import Target, job_argument, target_options


@click.command("why")
@job_argument
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Also gives the whole stored log tail.")
@target_options
def command(target: Target, reference: str, output: str | None) -> None:
    """Say why a job waits or has failed, and what to try.

    JOB is NAME or KIND/NAME.
    """
    from shunter.cli.jobs.explanation import explain
    from shunter.cli.jobs.reading import view_of
    from shunter.cli.jobs.report import as_data, print_explanation
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.terminal import console, print_data

    told = explain(run(target, lambda session: view_of(session, reference)), target)
    if output:
        print_data(as_data(told), output)
    else:
        print_explanation(told, console())
