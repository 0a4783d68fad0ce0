"""`shunter logs`."""

from typing import Any

import click

from shunter.cli.go_flags import DURATION
from shunter.cli.jobs.options import DEFAULT_MAX_STREAMS, job_argument, target_options
from shunter.cli.jobs.target import Target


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
def command(target: Target, reference: str, follow: bool, tail: int, replicas: tuple[str, ...], **choices: Any) -> None:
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
    if options.container and options.all_containers:
        raise click.UsageError("give --container or --all-containers, not both")

    async def show(session: Session) -> None:
        if follow:
            view = await follow_job(session, await find_job(session, reference), options)
            remark(f"{view.found.reference}: {view.phase if view.state.terminal else 'deleted'}")
        else:
            await print_logs(session, await view_of(session, reference), options)

    run(target, show)
