"""The definitions of the `kubeflow.org/v1` kinds: what all share, and then the fields that only some have."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shunter.controller.api.kind import MULTIKUEUE
from shunter.controller.crds.core import core
from shunter.controller.crds.mpijob import LAUNCHER_KEEPS_ITS_INDEX, v2beta1_fields
from shunter.controller.crds.schema import (
    AGE_COLUMN,
    MAX_REPLICAS,
    NAME_RULE,
    STATE_COLUMN,
    Rule,
    Schema,
    array,
    boolean,
    checked,
    choice,
    definition,
    frozen,
    integer,
    job_status,
    literal,
    mapping,
    on_create,
    on_update,
    present,
    record,
    rule,
    string,
    timestamp,
)
from shunter.controller.frameworks.base import RESTART_POLICIES, Framework
from shunter.controller.frameworks.registry import FRAMEWORKS

# The API server accepts a CEL rule only if what it iterates over is bounded.
MAX_ROLES = 16
MAX_CONTAINERS = 64
CLEAN_POD_POLICIES = ("None", "Running", "All")


def v1_crds() -> list[Schema]:
    return [_crd(framework) for framework in FRAMEWORKS]


def _crd(framework: type[Framework]) -> Schema:
    resource, extras = framework.resource(), EXTRAS.get(framework.kind, Extras)()
    replica_map, role_names = framework.replica_map, ", ".join(framework.role_names)
    roles = mapping(_replica_spec(framework), f"The pods of each role: {role_names}.", maxProperties=MAX_ROLES)
    fields = {
        replica_map: checked(roles, *_role_rules(framework), *extras.role_rules),
        "runPolicy": _run_policy(framework),
        **extras.fields,
    }
    has_roles = rule(
        f"size(self.?{replica_map}.orValue({{}})) > 0", f"add at least one role: {role_names}", replica_map
    )
    scale = {
        "specReplicasPath": f".spec.{replica_map}.Worker.replicas",
        "statusReplicasPath": ".status.replicaStatuses.Worker.active",
        "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
    }
    return definition(
        resource,
        f"A distributed {framework.kind.removesuffix('Job')} training job.",
        spec=checked(record("What to run.", **fields), has_roles, *extras.spec_rules),
        status=_status(),
        rules=[NAME_RULE, _name_fits(framework, elastic="elasticPolicy" in fields)],
        columns=[AGE_COLUMN, STATE_COLUMN] if extras.age_column_first else [STATE_COLUMN, AGE_COLUMN],
        scale=scale if framework.scalable else None,
    )


def _replica_spec(framework: type[Framework]) -> Schema:
    template = core("PodTemplateSpec", "The pod that each replica runs.")
    pod_fields = template["properties"]["spec"]["properties"]
    main = framework.main_container
    # These rules sit on the list itself, because each step through a pod's many fields is costly in CEL.
    pod_fields["containers"] = checked(
        pod_fields["containers"] | {"maxItems": MAX_CONTAINERS},
        rule(f"self.exists(c, c.name == '{main}')", f"name the training container '{main}'")
        if framework.main_container_required
        else rule("size(self) > 0", "add a container"),
        rule("self.all(c, c.?image.orValue('') != '')", "give every container an image"),
    )
    exceptions = "".join(f", or {count} for {role}" for role, count in framework.default_replicas.items())
    return record(
        required=["template"],
        replicas=integer(f"How many pods. If absent: 1{exceptions}.", minimum=0, maximum=MAX_REPLICAS),
        restartPolicy=choice(
            [*RESTART_POLICIES, ""],
            "What follows a container's exit. ExitCode replaces the pod after a code of 128 or more.",
        ),
        template={**template, "required": ["spec"]},
    )


def _role_rules(framework: type[Framework]) -> Iterator[Rule]:
    names = ", ".join(framework.role_names)
    if framework.any_role:
        yield rule(
            "self.all(k, k.matches('^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?$'))",
            f"a role's name becomes part of host names: use letters, digits and '-', as in {names}",
        )
    else:
        yield rule(f"self.all(k, {_is_one_of(framework.role_names)})", f"unknown role: a {framework.kind} has {names}")
    yield rule(
        "self.all(k, self.all(j, j == k || j.lowerAscii() != k.lowerAscii()))",
        "two roles differ only in letter case: keep one",
    )
    yield rule(
        f"self.map(k, self[k].?replicas.orValue(1)).sum() <= {MAX_REPLICAS}",
        f"a job may have at most {MAX_REPLICAS} replicas in all",
    )
    for role in framework.required_roles:
        yield rule(f"self.exists(k, {_is_one_of([role])})", f"add a {role}")
    for role in framework.single_roles:
        yield rule(
            f"self.all(k, !{_is_one_of([role])} || self[k].?replicas.orValue(1) == 1)", f"{role} must have replicas: 1"
        )


def _is_one_of(roles: Iterable[str]) -> str:
    return f"(k.lowerAscii() in {literal(role.lower() for role in roles)})"


def _name_fits(framework: type[Framework], elastic: bool) -> Rule:
    def index_digits(count: str) -> str:
        return f"({count} > 1000 ? 4 : {count} > 100 ? 3 : {count} > 10 ? 2 : 1)"

    roles, name = f"self.spec.{framework.replica_map}", "size(self.metadata.name)"
    suffix = f"1 + (has({roles}[k].replicas) ? {index_digits(f'{roles}[k].replicas')} : 1)"
    if framework.unindexed_roles:
        suffix = f"({_is_one_of(framework.unindexed_roles)} ? 0 : {suffix})"
    fits = f"{roles}.all(k, {name} + 1 + size(k) + {suffix} <= 63)"
    if elastic:
        most = "self.spec.elasticPolicy.maxReplicas"
        fits += f" && (!{present(most)} || {name} + size('-worker-') + {index_digits(most)} <= 63)"
    return on_create(
        f"!{present(roles)} || {fits}",
        "shorten metadata.name: the last pod's name, <name>-<role>-<index>, must fit in 63 characters",
        "metadata",
    )


def _run_policy(framework: type[Framework]) -> Schema:
    queue = string("The gang scheduler's queue.")
    policy = record(
        "How the job is started, retried and cleaned up.",
        cleanPodPolicy=choice(CLEAN_POD_POLICIES, "Which pods to delete when the job ends. None, if absent."),
        ttlSecondsAfterFinished=integer("Delete the job this long after it ends.", minimum=0),
        activeDeadlineSeconds=integer("Fail the job once it has run this long.", format="int64", minimum=0),
        backoffLimit=integer("How many retries are allowed. No limit, if absent.", minimum=0),
        suspend=boolean("While true, the job has no pods.", default=False),
        managedBy=choice([*framework.managers, MULTIKUEUE], "Which controller runs the job. Immutable."),
        schedulingPolicy=record(
            "Settings for a gang scheduler.",
            minAvailable=integer("How many pods must fit before any starts. All, if absent.", minimum=0),
            queue=checked(queue, on_update("self == oldSelf", "queue is immutable once set")),
            minResources=mapping(core("Quantity"), "What the gang needs. Computed from the pods, if absent."),
            priorityClass=string("The gang's PriorityClass."),
            scheduleTimeoutSeconds=integer("How long the scheduler waits for the whole gang.", minimum=0),
        ),
    )
    # Kubeflow's Python SDK cannot read a job that has no runPolicy.
    return {**checked(policy, frozen("managedBy")), "default": {}}


def _status() -> Schema:
    condition = record(
        required=["type", "status"],
        type=string("Created, Running, Restarting, Suspended, Succeeded or Failed."),
        status=string("True, False or Unknown."),
        reason=string(),
        message=string(),
        lastUpdateTime=timestamp(),
        lastTransitionTime=timestamp(),
    )
    counts = record(
        active=integer(), succeeded=integer(), failed=integer(), selector=string(), labelSelector=core("LabelSelector")
    )
    return job_status(
        conditions=array(condition, "The job's states. The last one is the current one."),
        replicaStatuses=mapping(counts, "Pod counts for each role."),
        startTime=timestamp("When the job started, or last resumed."),
        completionTime=timestamp("When the job ended."),
        lastReconcileTime=timestamp(),
    )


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
            "mainContainer": string("The worker's container in which ranks are started. Only in v1."),
            "cleanPodPolicy": choice(
                CLEAN_POD_POLICIES, "The older place of runPolicy.cleanPodPolicy, which wins. Only in v1."
            ),
            **v2beta1_fields(),
        },
        spec_rules=[LAUNCHER_KEEPS_ITS_INDEX],
        age_column_first=True,
    )


EXTRAS: Mapping[str, Callable[[], Extras]] = {
    "PyTorchJob": _pytorch,
    "TFJob": _tensorflow,
    "PaddleJob": _paddle,
    "MPIJob": _mpi,
}
