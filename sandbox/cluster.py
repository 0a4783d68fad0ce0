"""The whole sandbox: a control plane, its scheduler and controllers, and the node."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shunter.informers.resources import NODES, Resource
from shunter.sandbox.admin import SERVICE_ACCOUNTS, Object
from shunter.sandbox.control_plane import ControlPlane, Flags
from shunter.sandbox.node.capabilities import NODE_NAME
from shunter.sandbox.processes import LOOPBACK, Process
from shunter.sandbox.programs import ensure_programs

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")


@dataclass(frozen=True, slots=True)
class Sandbox:
    control_plane: ControlPlane
    kubectl: Path
    custom_resources: list[Resource]


@contextmanager
def running_sandbox(
    folder: Path,
    crds: Iterable[Object] = (),
    *,
    workdir: Path | None = None,
    api_server_flags: Flags | None = None,
    users: Iterable[str] = (),
    ignore_devices: bool = False,
) -> Iterator[Sandbox]:
    """Run a cluster whose files are in `folder`, and whose pods start in `workdir` or the current directory.

    With `ignore_devices` there is no scheduler, and the node takes every pod.
    """
    kubectl = ensure_programs(*PROGRAMS)["kubectl"]
    with ControlPlane(folder, api_server_flags=api_server_flags, users=users) as plane:
        node = start_node(plane, workdir, ignore_devices=ignore_devices)
        if not ignore_devices:
            plane.start_scheduler()
        resources = plane.install_crds(crds)
        # A sandbox is used interactively, so the autoscaler should react sooner than after its usual 15 seconds.
        controllers = plane.start_controller_manager({"horizontal-pod-autoscaler-sync-period": "1s"})
        node.wait_until(lambda: plane.api.find(NODES, None, NODE_NAME), "the node to register")
        controllers.wait_until(lambda: plane.api.find(SERVICE_ACCOUNTS, "default", "default"), "a service account")
        yield Sandbox(plane, kubectl, resources)


def start_node(plane: ControlPlane, workdir: Path | None = None, *, ignore_devices: bool = False) -> Process:
    serving = plane.authority.issue("node", LOOPBACK)
    command: list[str | Path] = [sys.executable, "-P", "-m", "shunter.sandbox.node.main"]
    command += [plane.kubeconfig, plane.authority.certificate, serving.certificate, serving.key]
    command += ["--ignore-devices"] if ignore_devices else []
    plane.processes["node"] = Process("the node", command, plane.folder / "node.log", cwd=workdir)
    return plane.processes["node"]
