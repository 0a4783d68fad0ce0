"""`spec.elasticPolicy`: how far the workers may be scaled, their autoscaler, and how they find each other."""

from dataclasses import dataclass

from msgspec import Struct

from shunter.controller.api.description import DependentObject, JobRef, Lifetime
from shunter.controller.api.events import Event
from shunter.controller.api.fields import Fields
from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.frameworks.base import Workload
from shunter.informers.resources import Resource

AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


@dataclass(frozen=True, slots=True, kw_only=True)
class ElasticPolicy:
    fields: Fields
    fewest: int
    most: int
    max_restarts: int | None
    metrics: list[JsonObject]

    def autoscaler(self, ref: JobRef) -> list[DependentObject]:
        if not self.metrics:
            return []
        spec = {
            "scaleTargetRef": {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name},
            "minReplicas": self.fewest,
            "maxReplicas": self.most,
            "metrics": self.metrics,
        }
        return [
            DependentObject(
                resource=AUTOSCALERS,
                name=ref.name,
                render=lambda: {"spec": spec},
                lifetime=Lifetime.WHILE_RUNNING,
                updated=True,
                essential=False,
            )
        ]


def read_elastic_policy(workload: Workload, replica_map: str) -> ElasticPolicy | None:
    """Return None for a job that is not elastic. An empty policy makes a job elastic."""
    spec = workload.spec
    fields = spec.section("elasticPolicy")
    if not isinstance(spec.raw.get("elasticPolicy"), dict):
        return None
    if "Worker" not in workload.roles:
        spec.problems.append(Problem(f"{spec.path_of(replica_map)}[Worker]", "is required by elasticPolicy"))
        return None

    limit = workload.context.options.max_replicas
    fewest, most = (fields.integer(name, minimum=1, maximum=limit) for name in ("minReplicas", "maxReplicas"))
    if fewest and most and fewest > most:
        fields.refuse("minReplicas", f"must not be above maxReplicas, {most}")
        fewest = None
    # Neither torchrun nor an autoscaler takes 0, which is where a paused job's workers are.
    workers = max(workload.replicas("Worker"), 1)
    return ElasticPolicy(
        fields=fields,
        fewest=fewest or most or workers,
        most=most or fewest or workers,
        max_restarts=fields.integer("maxRestarts"),
        metrics=fields.get("metrics", list[JsonObject]) or [],
    )


class _Setting(Struct):
    key: str = ""
    value: str = ""


class Rendezvous:
    def __init__(self, workload: Workload, policy: ElasticPolicy) -> None:
        fields = policy.fields
        self._policy = policy
        self._host = fields.get("rdzvHost", str) or workload.address("Worker", 0)
        self._port = fields.integer("rdzvPort", minimum=1, maximum=65535) or workload.roles["Worker"].port
        self._backend = fields.get("rdzvBackend", str) or "c10d"
        self._id = fields.get("rdzvId", str)
        self._settings = fields.get("rdzvConf", list[_Setting]) or []
        self._standalone = fields.get("standalone", bool)
        self.processes_per_node = fields.integer("nProcPerNode", minimum=1)

    def refuse_processes_per_node(self) -> None:
        if self.processes_per_node:
            self._policy.fields.refuse("nProcPerNode", "remove it: spec.nprocPerNode is set too, and replaces it")
            self.processes_per_node = None

    def variables(self) -> dict[str, object]:
        variables = {
            "PET_RDZV_ENDPOINT": f"{self._host}:{self._port}",
            "PET_RDZV_BACKEND": self._backend,
            "PET_NNODES": f"{self._policy.fewest}:{self._policy.most}",
            "PET_MAX_RESTARTS": self._policy.max_restarts,
            "PET_NPROC_PER_NODE": self.processes_per_node,
            "PET_RDZV_ID": self._id,
            "PET_RDZV_CONF": ",".join(f"{setting.key}={setting.value}" for setting in self._settings) or None,
            # torchrun reads this flag's variable as an integer.
            "PET_STANDALONE": 1 if self._standalone else None,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def warnings(self) -> list[Event]:
        message = f"{self._policy.fields.path_of('nProcPerNode')} is deprecated; use spec.nprocPerNode"
        return [Event("DeprecatedField", message, warning=True)] if self.processes_per_node else []
