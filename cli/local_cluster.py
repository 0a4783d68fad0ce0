"""A sandbox with Shunter in it, for the length of a command."""

import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID

from shunter.cli.operator_config import DEFAULT_NAMESPACE
from shunter.controller.crds import all_crds
from shunter.sandbox.admin import NAMESPACES
from shunter.sandbox.cluster import PROGRAMS, Sandbox, running_sandbox
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.errors import SandboxError
from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status
from shunter.sandbox.programs import ensure_programs

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def local_cluster(
    *, operator: bool = True, operator_flags: Sequence[str] = (), ignore_devices: bool = False
) -> Iterator[Sandbox]:
    """Run a sandbox with our CRDs in a temporary folder. Any request to stop arrives as KeyboardInterrupt."""
    try:
        with _interruptible(), TemporaryDirectory(prefix="shunter-sandbox-") as folder:
            download_programs()
            click.echo("Starting Kubernetes...", err=True)
            with running_sandbox(Path(folder), all_crds(), ignore_devices=ignore_devices) as sandbox:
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


def download_programs() -> Mapping[str, Path]:
    """Return the sandbox's programs by name. The first call on a machine downloads them."""
    if sys.platform != "linux":
        raise click.ClickException("the sandbox runs on Linux only")
    bars = Progress("Downloading {task.description}", BarColumn(), DownloadColumn(), console=Console(stderr=True))
    tasks: dict[str, TaskID] = {}

    def show(package: str, done: int, total: int | None) -> None:
        if package not in tasks:
            tasks[package] = bars.add_task(package)
            bars.start()
        bars.update(tasks[package], completed=done, total=total)

    try:
        return ensure_programs(*PROGRAMS, progress=show)
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    finally:
        if tasks:
            bars.stop()


def _start_operator(plane: ControlPlane, flags: Sequence[str]) -> None:
    health, status_server = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
    plane.api.create(NAMESPACES, None, {"metadata": {"name": DEFAULT_NAMESPACE}})
    run = [
        *(sys.executable, "-P", "-c", "from shunter.cli.main import main; main(prog_name='shunter')", "run"),
        f"--kubeconfig={plane.kubeconfig}",
        # The node has no DNS for the init container to ask, or for a pod to find the status server by.
        "--pytorch-init-container-image=",
        f"--status-server-bind-address={status_server}",
        f"--status-server-url=https://{status_server}",
        f"--metrics-bind-address={LOOPBACK}:{free_port()}",
        f"--health-probe-bind-address={health}",
        *flags,
    ]
    process = plane.processes["operator"] = Process("the operator", run, plane.folder / "operator.log")
    process.wait_until(lambda: http_status(health, "/readyz") == 200, "the operator to be ready")
