"""The `ui` command. Every `--help` loads this, so it imports the server only when it runs."""

from contextlib import suppress

import click

from shunter.cli.jobs.options import target_options
from shunter.cli.jobs.target import Target


@click.command()
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Fail rather than show only one namespace.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default any free one.")
@click.option("--open", "opens_browser", is_flag=True, help="Open the page in your browser.")
@target_options
def ui(target: Target, everywhere: bool, port: int, opens_browser: bool) -> None:
    """Serve a live, read-only page of jobs on 127.0.0.1, until Ctrl-C.

    Without -n it shows all namespaces if you may read them, and otherwise the context's. The printed address holds a
    secret: whoever has it can read the page from this machine.
    """
    from shunter.cli.jobs.session import run
    from shunter.cli.ui.server import ServerOptions, serve_until_terminated

    options = ServerOptions(everywhere=everywhere, port=port, opens_browser=opens_browser)
    with suppress(KeyboardInterrupt):
        run(target, lambda session: serve_until_terminated(session, options))
