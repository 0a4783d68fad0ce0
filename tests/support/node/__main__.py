"""Look at, stop and remove the clusters that the tests leave: python -m tests.support.node --help"""

import os
import subprocess

import click

from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.programs import ensure_programs
from tests.support.node.host import ClusterError, locked
from tests.support.node.state import ClusterState


def existing(_context, _parameter, name):
    try:
        state = ClusterState(name)
    except ClusterError as error:
        raise click.BadParameter(str(error)) from None
    if not state.folder.exists():
        raise click.BadParameter(f"there is no cluster {name}; `list` shows those that exist")
    return state


cluster_argument = click.argument("state", metavar="NAME", callback=existing)


@click.group()
def main():
    """The clusters of `make e2e` and `make conformance`."""


@main.command("list")
def list_clusters():
    """List the clusters, oldest first."""
    for state in ClusterState.all():
        status = f"runs for {state.seconds_left / 60:.0f} more minutes" if state.running else "stopped"
        click.echo(f"{state.name:<16}{status:<28}{state.folder}")


@main.command(context_settings={"allow_interspersed_args": False})
@cluster_argument
@click.argument("command", nargs=-1, required=True)
def run(state, command):
    """Run COMMAND, such as kubectl, helm or bash. A stopped cluster gets its API server back meanwhile."""
    folders = [str(program.parent) for program in ensure_programs("kubectl", "helm").values()]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "PATH": os.pathsep.join([*folders, os.environ["PATH"]]),
        "KUBECONFIG": str(state.kubeconfig),
        "KUBECACHEDIR": str(state.folder / "kubectl-cache"),
    }
    if state.running:
        raise SystemExit(subprocess.call(["nsenter", f"--net={state.network_namespace}", *command], env=env))
    with locked(f"cluster-{state.name}"), ControlPlane(state.folder):
        raise SystemExit(subprocess.call(["env", *command], env=env))


@main.command()
@cluster_argument
def stop(state):
    """Stop a cluster, and keep its objects and logs."""
    state.stop()


@main.command()
@cluster_argument
def remove(state):
    """Stop a cluster, and delete its objects and logs."""
    state.remove()


main(prog_name="python -m tests.support.node")
