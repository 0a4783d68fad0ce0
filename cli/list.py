"""`shunter list`."""

import click

from shunter.cli.jobs.options import target_options
from shunter.cli.jobs.target import Target


@click.command("list")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="List the jobs of every namespace.")
@click.option("-l", "--selector", metavar="LABELS", help="Only jobs with these labels, such as team=vision.")
@click.option("-o", "--output", type=click.Choice(["wide", "name", "json", "yaml"]), help="wide adds the message.")
@click.option("-w", "--watch", is_flag=True, help="Keep the list current, until Ctrl-C.")
@click.option("--no-headers", is_flag=True, help="Leave the header out.")
@target_options
def command(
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
