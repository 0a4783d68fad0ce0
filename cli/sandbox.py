"""`shunter sandbox`."""

import shlex
import time
from contextlib import suppress

import click

from shunter.cli import sandbox_run

HEALTH_CHECK_SECONDS = 0.5


@click.group(invoke_without_command=True, commands=[sandbox_run.command])
@click.option("--operator/--no-operator", default=True, help="Leave the operator out to run one yourself.")
@click.pass_context
def command(context: click.Context, operator: bool) -> None:
    """Start a local cluster whose pods are host processes.

    It runs until Ctrl-C, and then leaves nothing behind. Images are ignored: a pod's command runs as you, in this
    directory, with no isolation. Apply only what you would run in your shell.
    """
    if context.invoked_subcommand:
        return
    from shunter.cli.local_cluster import local_cluster

    with suppress(KeyboardInterrupt), local_cluster(operator=operator) as sandbox:
        plane = sandbox.control_plane
        click.echo("The sandbox is ready. In another terminal:\n", err=True)
        click.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
        click.echo(f'export PATH={shlex.quote(str(sandbox.kubectl.parent))}:"$PATH"  # for kubectl')
        click.echo(f"\nLogs are in {plane.folder}. Ctrl-C stops it and deletes everything in it.", err=True)
        while True:
            plane.check_running()
            time.sleep(HEALTH_CHECK_SECONDS)
