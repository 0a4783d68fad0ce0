"""The command itself. It imports the checks only when it runs, which keeps `--help` quick."""

import click

from shunter.cli.jobs.options import target_options
from shunter.cli.jobs.target import Target


@click.command("doctor", epilog="Exits with 6 if it found a problem, else with 7 if a check could not be made, else 0.")
@click.option(
    "--kinds",
    multiple=True,
    metavar="KINDS",
    help="The kinds that Shunter is to run, such as pytorchjob,tfjob. By default the install's, or else all.",
)
@click.option("--gang-scheduler-name", default="", metavar="NAME", help="A gang scheduler that you mean to use.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Give the findings as data.")
@target_options
def doctor(target: Target, kinds: tuple[str, ...], gang_scheduler_name: str, output: str | None) -> None:
    """Check a cluster for what would go wrong, before or after the install, and say what to do.

    It only reads. If you may not list Deployments in all namespaces, give Shunter's namespace with -n.
    """
    from shunter.cli.doctor.checks import run_checks
    from shunter.cli.doctor.cluster import Cluster
    from shunter.cli.doctor.report import as_data, exit_code, print_report
    from shunter.cli.jobs.finding import kind_named
    from shunter.cli.jobs.session import run
    from shunter.cli.jobs.terminal import print_data

    chosen = frozenset(kind_named(word).resource.kind for words in kinds for word in words.split(","))
    results = run(
        target, lambda session: run_checks(Cluster(session.client, session.namespace, chosen, gang_scheduler_name))
    )
    if output:
        print_data(as_data(results), output)
    else:
        print_report(results)
    raise SystemExit(exit_code(results))
