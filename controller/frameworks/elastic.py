"""`spec.elasticPolicy`: how far a job's workers may be scaled, and the autoscaler that does it."""

from dataclasses import dataclass

from shunter.controller.api.description import DependentObject, JobRef, Lifetime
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
