"""The operator's flags that bear on what it decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from shunter.controller.api.values import JsonObject


class FailureLog(StrEnum):
    FETCH = "fetch"
    """Use the termination message, and read the pod's log when that message was cut short."""
    MESSAGE = "message"
    OFF = "off"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    worker_services: bool = False
    sidecars: frozenset[str] = frozenset({"istio-proxy", "linkerd-proxy"})
    job_defaults: Mapping[str, str] = field(default_factory=dict)
    """The settings that every job inherits, by their names without the prefix."""
    max_replicas: int = 10_000
    stop_failed_pods: bool = False
    force_delete_after: float | None = None
    failure_log: FailureLog = FailureLog.FETCH
    status_server: bool = True
    gang_scheduler: str = ""
    cluster_domain: str = ""
    openshift: bool = False
    """Whether the cluster chooses the user that a container runs as."""
    pytorch_init_image: str = "docker.io/library/busybox:1.37.0"
    pytorch_init_max_tries: int = 100
    pytorch_init_template: Callable[[str], list[JsonObject]] | None = None
    """Gives the init containers for a Master's address, in place of ours."""
    mpi_kubectl_image: str = "docker.io/alpine/kubectl:1.34.1"
