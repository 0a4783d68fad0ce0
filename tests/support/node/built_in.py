"""A cluster of three real nodes on this machine, as the tests see it."""

import ctypes
import json
import os
import secrets
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from shunter.informers.resources import PODS, Resource
from shunter.sandbox.programs import ensure_programs
from tests.support.node import host_python, images
from tests.support.node.cluster import CLIENTS, ContainerCluster
from tests.support.node.control_plane import CONTROL_PLANE_PROGRAMS
from tests.support.node.host import CHECKOUT, NODE_PACKAGES, check_host, ensure_debian_packages, locked
from tests.support.node.namespaces import module_command
from tests.support.node.node import Node
from tests.support.node.node_daemons import NODE_PROGRAMS
from tests.support.node.state import ClusterState
from tests.support.venvs import ensure_venv
from tests.support.waiting import wait_for

PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
TIME_LIMIT_SECONDS = 45 * 60
KEPT_IDLE_SECONDS = 10 * 60
STOPPED_CLUSTERS_KEPT = 10
_CLONE_NEWNET = 0x40000000
_HOST_PROXIES = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


class BuiltInCluster(ContainerCluster):
    """While it is open, this thread and all that it starts are on the cluster's network, which has no way out."""

    release_namespace = "kubeflow-system"

    def __init__(self, state, operator_image, host_network):
        super().__init__(state.kubeconfig, operator_image.name, state.report)
        self.state = state
        self._host_network = host_network
        self.nodes = {node.name: Node(self, node) for node in state.nodes}
        # This waits for a new cluster's nodes, and mends what an interrupted run has left in a kept one.
        for node in self.nodes.values():
            node.bring_back()
        for image in (*images.standard_images(), operator_image):
            self.import_image(image)

    def outside(self):
        """A context on the host's network, for downloads."""
        return _on_network(self._host_network, _HOST_PROXIES)

    def venv(self, name):
        """Return the cached virtual environment that holds requirements/NAME.txt."""
        with self.outside():
            return ensure_venv(name)

    def install_debian_packages(self, packages):
        """`packages` maps each package to a program's name or an absolute path that it provides."""
        with self.outside():
            ensure_debian_packages(packages)

    def import_image(self, image):
        """Load what `images.small_image` or `images.busybox_image` made on every node, and return its name."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.import_image(image), self.nodes.values()))
        return image.name

    def spare_node(self):
        """Return a node that runs none of the operator's pods, so that a fault there hits only the test's own."""
        taken = {pod["spec"].get("nodeName") for pod in self.api.list(PODS, self.release_namespace)}
        return next(node for name, node in self.nodes.items() if name not in taken)

    def provide_volume(self, namespace, claim):
        """Create a PersistentVolume for this claim, which pods on all nodes share. Return its folder on the host."""
        folder = self.state.volumes / namespace / claim["metadata"]["name"]
        folder.mkdir(parents=True)
        # The kubelet applies no fsGroup to a folder of the host.
        folder.chmod(0o777)
        self._create_volume(namespace, claim, folder)
        return folder

    def claim_host_paths(self, namespace, template):
        """Put claims in place of a pod template's hostPath volumes, which `restricted` Pod Security forbids."""
        for volume in template["spec"]["volumes"]:
            if host_path := volume.pop("hostPath", None):
                volume["persistentVolumeClaim"] = {"claimName": volume["name"], "readOnly": True}
                if not namespace.get(CLAIMS, volume["name"]):
                    spec = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Mi"}}}
                    claim = {"metadata": {"name": volume["name"]}, "spec": spec}
                    self._create_volume(namespace, claim, host_path["path"])
                    namespace.create(claim, CLAIMS)
        return template

    def _create_volume(self, namespace, claim, path):
        name = claim["metadata"]["name"]
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {"namespace": namespace, "name": name},
            "hostPath": {"path": str(path)},
        }
        self.api.create(PERSISTENT_VOLUMES, None, {"metadata": {"name": f"{namespace}-{name}"}, "spec": spec})

    def with_python(self, template, venv=sys.prefix, paths=()):
        return host_python.with_python(template, Path(venv), paths)

    def signal(self, pod, number, container=0):
        """Signal every process of a container from outside, where even its process 1 cannot ignore SIGKILL."""
        identifier = pod["status"]["containerStatuses"][container]["containerID"].removeprefix("containerd://")
        self.nodes[pod["spec"]["nodeName"]].ctr("tasks", "kill", "--all", "--signal", number.name, identifier)

    def kill(self, pod):
        self.signal(pod, signal.SIGKILL)

    def audit(self):
        """Every request that a service account has made, as the API server logged it."""
        *lines, _unfinished = self.state.audit_log.read_text().split("\n")
        return [entry for entry in map(json.loads, lines) if entry["stage"] != "ResponseStarted"]

    def how_to_look(self):
        command = f"{os.path.relpath(sys.executable)} -m tests.support.node"
        return [
            f"look:    {command} run {self.state.name} kubectl get pytorchjobs,trainjobs,events --all-namespaces",
            f"logs:    {self.report}",
            f"remove:  {command} remove {self.state.name}",
        ]


@contextmanager
def running_cluster():
    """Start a cluster, or join the one that SHUNTER_NODE names and leave it running for a while afterwards."""
    check_host()
    name = os.environ.get("SHUNTER_NODE")
    state, keep = ClusterState(name or f"run-{secrets.token_hex(3)}"), bool(name)
    with ThreadPoolExecutor() as pool:
        downloads = pool.submit(ensure_programs, *CONTROL_PLANE_PROGRAMS, *NODE_PROGRAMS, *CLIENTS)
        ensure_debian_packages(NODE_PACKAGES)
        build = pool.submit(images.operator_image)
        downloads.result()
        try:
            _ensure_started(state, keep)
            with Path("/proc/thread-self/ns/net").open() as host, Path(state.network_namespace).open() as inside:
                operator_image = build.result()
                with _on_network(inside, {}):
                    yield BuiltInCluster(state, operator_image, host)
        finally:
            if keep and state.running:
                state.run_for(KEPT_IDLE_SECONDS)
            else:
                state.stop()


def _ensure_started(state, keep):
    with locked("clusters"):
        if not state.running:
            state.remove()
            for old in [other for other in ClusterState.all() if not other.running][:-STOPPED_CLUSTERS_KEPT]:
                old.remove()
            state.folder.mkdir(mode=0o700, parents=True)
            state.run_for(TIME_LIMIT_SECONDS)
            _start_supervisor(state, keep)
        state.run_for(TIME_LIMIT_SECONDS)
    wait_for(lambda: state.ready.exists() or not state.running, "the control plane to start", timeout=600)
    state.check_running()


def _start_supervisor(state, keep):
    owner = [] if keep else [str(os.getpid())]
    env = {name: value for name, value in os.environ.items() if name not in _HOST_PROXIES}
    with state.log.open("w") as log:
        supervisor = subprocess.Popen(
            module_command("supervisor", state.name, *owner),
            env=env | {"PYTHONPATH": str(CHECKOUT)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    wait_for(lambda: state.running or supervisor.poll() is not None, "the cluster's supervisor")


@contextmanager
def _on_network(namespace, proxies):
    before = {name: os.environ.pop(name) for name in _HOST_PROXIES if name in os.environ}
    os.environ.update(proxies)
    with Path("/proc/thread-self/ns/net").open() as previous:
        _enter(namespace)
        try:
            yield
        finally:
            _enter(previous)
            for name in proxies:
                os.environ.pop(name, None)
            os.environ.update(before)


def _enter(namespace):
    # os.setns arrives with Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot change the network namespace")
