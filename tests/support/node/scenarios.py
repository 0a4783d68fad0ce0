"""The ways in which a pod can end, each staged on a real node with pods that differ in how they take it."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, field

from shunter.informers.resources import PODS
from tests.support.node.device_plugin import GPU
from tests.support.node.images import BUSYBOX_IMAGE

SIDECAR = "istio-proxy"
GRACE_SECONDS = 3
# What the main container does on SIGTERM, by the suffix of the scenario's name. Saving a checkpoint takes it a second.
REACTIONS = {"": "sleep 1; exit 0", "-exit-1": "sleep 1; exit 1", "-killed": ":"}


def _container(name, **traps):
    """A container that idles, and runs a command on each of these signals. It says when its traps are set."""
    script = "".join(f"trap '{command}' {number}; " for number, command in traps.items())
    command = ["sh", "-c", f"{script}echo started; while :; do sleep 3600 & wait; done"]
    return {"name": name, "image": BUSYBOX_IMAGE, "command": command}


def _signal_main(_node, namespace, name):
    pod = namespace.get(PODS, name)
    main = [status["name"] for status in pod["status"]["containerStatuses"]].index("main")
    namespace.cluster.signal(pod, signal.SIGUSR1, main)


def _evict(_node, namespace, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    namespace.cluster.api.request("POST", PODS.path(namespace, name, "eviction"), eviction)


def _delete(_node, namespace, name):
    namespace.delete(PODS, name)


@dataclass(frozen=True)
class Fault:
    name: str
    on_node: Callable | None = None
    """Is given the node, once."""
    on_pod: Callable | None = None
    """Is given the node, the namespace and a pod's name."""
    when_signalled: str = ":"
    """What the main container does when `_signal_main` tells it to."""
    limits: dict = field(default_factory=dict)
    reactions: tuple = ("",)
    stops_sidecar: bool = True
    deletes: bool = False
    rejects: bool = False
    event: str | None = None
    """The reason of an Event that belongs to the record, and may come after the pod's last write."""

    def pods(self, node):
        """Return a pod for each scenario of this fault, by the scenario's name."""
        pods = {}
        for reaction in self.reactions:
            main = _container("main", TERM=REACTIONS[reaction], USR1=self.when_signalled)
            main["resources"] = {"limits": self.limits}
            for suffix, sidecars in (("", []), ("-with-sidecar", [_container(SIDECAR, TERM="exit 0")])):
                name = f"{self.name}{reaction}{suffix}"
                spec = {
                    "nodeName": node.name,
                    "restartPolicy": "Never",
                    "terminationGracePeriodSeconds": GRACE_SECONDS,
                    "containers": [main, *sidecars],
                }
                pods[name] = {"metadata": {"name": name}, "spec": spec}
        return pods


FAULTS = (
    Fault("success", on_pod=_signal_main, when_signalled="exit 0", stops_sidecar=False),
    Fault("crash", on_pod=_signal_main, when_signalled="exit 1", stops_sidecar=False),
    Fault(
        "oom-kill",
        on_pod=_signal_main,
        # containerd may miss an OOM kill that ends the container in the same instant.
        when_signalled="dd if=/dev/zero of=/dev/null bs=200M count=1; code=$?; sleep 1; exit $code",
        limits={"memory": "32Mi"},
        stops_sidecar=False,
    ),
    Fault("deletion", on_pod=_delete, reactions=tuple(REACTIONS), deletes=True),
    Fault("api-eviction", on_pod=_evict, reactions=tuple(REACTIONS), deletes=True),
    Fault(
        "storage-limit-eviction",
        on_pod=_signal_main,
        when_signalled="dd if=/dev/zero of=/tmp/data bs=1M count=2",
        limits={"ephemeral-storage": "1Mi"},
        reactions=tuple(REACTIONS),
        event="Evicted",
    ),
    Fault("pressure-eviction", on_node=lambda node: node.fill_disk(), reactions=tuple(REACTIONS), event="Evicted"),
    Fault(
        "rejection",
        on_node=lambda node: node.break_gpus(),
        limits={GPU: 1},
        rejects=True,
        event="UnexpectedAdmissionError",
    ),
    Fault("shutdown", on_node=lambda node: node.shut_down(), reactions=tuple(REACTIONS)),
)
