"""`shunter sandbox`."""

import shlex
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from shunter.cli import sandbox_run
from shunter.sandbox.errors import SandboxError

if TYPE_CHECKING:
    from shunter.sandbox.cluster import Sandbox
    from shunter.sandbox.control_plane import ControlPlane

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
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
    with suppress(KeyboardInterrupt), local_cluster(operator=operator) as sandbox:
        plane = sandbox.control_plane
        click.echo("The sandbox is ready. In another terminal:\n", err=True)
        click.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
        click.echo(f'export PATH={shlex.quote(str(sandbox.kubectl.parent))}:"$PATH"  # for kubectl')
        click.echo(f"\nLogs are in {plane.folder}. Ctrl-C stops it and deletes everything in it.", err=True)
        while True:
            plane.check_running()
            time.sleep(HEALTH_CHECK_SECONDS)


@contextmanager
def local_cluster(*, operator: bool = True, operator_flags: Sequence[str] = ()) -> Iterator["Sandbox"]:
    """Run a sandbox with our CRDs in a temporary folder. Any request to stop arrives as KeyboardInterrupt."""
    if sys.platform != "linux":
        raise click.ClickException("the sandbox runs on Linux only")
    from shunter.controller.crds import all_crds
    from shunter.sandbox.cluster import running_sandbox

    try:
        with _interruptible(), TemporaryDirectory(prefix="shunter-sandbox-") as folder:
            _download_programs()
            click.echo("Starting Kubernetes...", err=True)
            with running_sandbox(Path(folder), all_crds()) as sandbox:
                if operator:
                    _start_operator(sandbox.control_plane, operator_flags)
                yield sandbox
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def _interruptible() -> Iterator[None]:
    def interrupt(*_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number, handler in previous.items():
        under_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
        signal.signal(number, handler if under_nohup else interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _download_programs() -> None:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TaskID

    from shunter.sandbox.cluster import PROGRAMS
    from shunter.sandbox.programs import ensure_programs

    bars = Progress("Downloading {task.description}", BarColumn(), DownloadColumn(), console=Console(stderr=True))
    tasks: dict[str, TaskID] = {}

    def show(package: str, done: int, total: int | None) -> None:
        if package not in tasks:
            tasks[package] = bars.add_task(package)
            bars.start()
        bars.update(tasks[package], completed=done, total=total)

    try:
        ensure_programs(*PROGRAMS, progress=show)
    finally:
        if tasks:
            bars.stop()


def _start_operator(plane: "ControlPlane", flags: Sequence[str]) -> None:
    from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status

    health = f"{LOOPBACK}:{free_port()}"
    run = [
        *(sys.executable, "-P", "-c", "from shunter.cli.main import main; main(prog_name='shunter')", "run"),
        f"--kubeconfig={plane.kubeconfig}",
        # The node has no DNS for the init container to ask, and cannot mount the status server's token.
        "--pytorch-init-container-image=",
        "--status-server=false",
        f"--metrics-bind-address={LOOPBACK}:{free_port()}",
        f"--health-probe-bind-address={health}",
        *flags,
    ]
    process = plane.processes["operator"] = Process("the operator", run, plane.folder / "operator.log")
    process.wait_until(lambda: http_status(health, "/readyz") == 200, "the operator to be ready")
