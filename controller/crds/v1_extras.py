"""The fields and rules that only some `kubeflow.org/v1` kinds have. A kind without any needs no entry here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from shunter.controller.crds.core import core
from shunter.controller.crds.schema import (
    MAX_REPLICAS,
    Rule,
    Schema,
    array,
    boolean,
    checked,
    choice,
    integer,
    record,
    rule,
    string,
)

CLEAN_POD_POLICIES = ("None", "Running", "All")


@dataclass(frozen=True)
class Extras:
    fields: Mapping[str, Schema] = field(default_factory=dict)
    spec_rules: Sequence[Rule] = ()
    role_rules: Sequence[Rule] = ()
    age_column_first: bool = False


def _elastic_policy(description: str, **fields: Schema) -> Schema:
    policy = record(
        description,
        minReplicas=integer("The fewest workers that may train.", minimum=1, maximum=MAX_REPLICAS),
        maxReplicas=integer("The most workers that may train.", minimum=1, maximum=MAX_REPLICAS),
        maxRestarts=integer("How often the workers' processes may be restarted.", minimum=0),
        metrics=array(core("MetricSpec"), "What a HorizontalPodAutoscaler scales the workers by."),
        **fields,
    )
    ordered = "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas"
    return checked(policy, rule(ordered, "minReplicas must not be above maxReplicas", "minReplicas"))


def _elastic_needs_workers(replica_map: str) -> Rule:
    roles = f"self.{replica_map}"
    return rule(
        f"!has(self.elasticPolicy) || !has({roles}) || {roles}.exists(k, k.lowerAscii() == 'worker')",
        "add a Worker, or remove elasticPolicy",
        replica_map,
    )


def _pytorch() -> Extras:
    elastic_policy = _elastic_policy(
        "Lets workers come and go while the job trains.",
        rdzvBackend=string("torchrun's rendezvous backend. c10d, if absent."),
        rdzvHost=string("The rendezvous host. Worker 0, if absent."),
        rdzvPort=integer("The rendezvous port. The workers' port, if absent.", minimum=1, maximum=65535),
        rdzvId=string("The rendezvous id."),
        rdzvConf=array(record(key=string(), value=string()), "More settings for the rendezvous backend."),
        standalone=boolean("Use a local rendezvous, for a job on one node."),
        nProcPerNode=integer("Deprecated: use spec.nprocPerNode.", minimum=1),
    )
    return Extras(
        fields={
            "nprocPerNode": string("Processes in each pod: a number in quotes, auto, cpu or gpu. auto, if absent."),
            "elasticPolicy": elastic_policy,
        },
        spec_rules=[
            _elastic_needs_workers("pytorchReplicaSpecs"),
            rule(
                "!has(self.elasticPolicy) || !has(self.elasticPolicy.nProcPerNode) || !has(self.nprocPerNode)",
                "remove it: spec.nprocPerNode is set too, and replaces it",
                "elasticPolicy.nProcPerNode",
            ),
        ],
    )


def _tensorflow() -> Extras:
    one_chief = "self.filter(k, k.lowerAscii() in ['chief', 'master']).size() <= 1"
    return Extras(
        fields={
            "successPolicy": choice(["AllWorkers", ""], "AllWorkers waits for every worker, not only for worker 0."),
            "enableDynamicWorker": boolean("Lets workers come and go: each sees only itself and the servers."),
        },
        role_rules=[rule(one_chief, "Chief and Master are two names for one role: keep one")],
    )


def _paddle() -> Extras:
    return Extras(
        fields={"elasticPolicy": _elastic_policy("Accepted as Kubeflow accepts it: without any effect.")},
        spec_rules=[_elastic_needs_workers("paddleReplicaSpecs")],
    )


def _mpi() -> Extras:
    return Extras(
        fields={
            "slotsPerWorker": integer("Ranks on each worker. One, if absent.", minimum=1),
            "mainContainer": string("The worker's container in which ranks are started."),
            "cleanPodPolicy": choice(CLEAN_POD_POLICIES, "The older place of runPolicy.cleanPodPolicy, which wins."),
        },
        age_column_first=True,
    )


EXTRAS: Mapping[str, Callable[[], Extras]] = {
    "PyTorchJob": _pytorch,
    "TFJob": _tensorflow,
    "PaddleJob": _paddle,
    "MPIJob": _mpi,
}
