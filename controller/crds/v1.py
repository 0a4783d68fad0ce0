"""The definitions of the `kubeflow.org/v1` kinds."""

from dataclasses import dataclass

from shunter.controller.crds.core import core
from shunter.controller.crds.definition import AGE_COLUMN, MULTIKUEUE, NAME_RULE, STATE_COLUMN, definition, job_status
from shunter.controller.crds.schema import (
    MAX_REPLICAS,
    Rule,
    Schema,
    array,
    boolean,
    checked,
    choice,
    frozen,
    integer,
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
from shunter.controller.crds.v1_extras import CLEAN_POD_POLICIES, EXTRAS, Extras

# The API server accepts a CEL rule only if what it iterates over is bounded.
MAX_ROLES = 16
MAX_CONTAINERS = 64


@dataclass(frozen=True)
class Facts:
    kind: str
    plural: str
    replica_map: str
    roles: tuple[str, ...]
    main_container: str
    scalable: bool = False


FACTS = (
    Facts("PyTorchJob", "pytorchjobs", "pytorchReplicaSpecs", ("Master", "Worker"), "pytorch", True),
    Facts("TFJob", "tfjobs", "tfReplicaSpecs", ("Chief", "Master", "PS", "Worker", "Evaluator"), "tensorflow"),
    Facts("XGBoostJob", "xgboostjobs", "xgbReplicaSpecs", ("Master", "Worker"), "xgboost"),
    Facts("PaddleJob", "paddlejobs", "paddleReplicaSpecs", ("Master", "Worker"), "paddle", True),
    Facts("JAXJob", "jaxjobs", "jaxReplicaSpecs", ("Worker",), "jax", True),
    Facts("MPIJob", "mpijobs", "mpiReplicaSpecs", ("Launcher", "Worker"), "mpi"),
)


def v1_crds() -> list[Schema]:
    return [_crd(facts) for facts in FACTS]


def _crd(facts: Facts) -> Schema:
    extras = EXTRAS.get(facts.kind, Extras)()
    roles = checked(
        mapping(
            _replica_spec(facts.main_container if extras.main_container_required else ""),
            f"The pods of each role: {', '.join(facts.roles)}.",
            maxProperties=MAX_ROLES,
        ),
        *_role_rules(facts, extras.any_role),
        *extras.role_rules,
    )
    fields = {facts.replica_map: roles, "runPolicy": _run_policy(), **extras.fields}
    has_roles = rule(
        f"has(self.{facts.replica_map}) && size(self.{facts.replica_map}) > 0",
        f"add at least one role: {', '.join(facts.roles)}",
        facts.replica_map,
    )
    scale = {
        "specReplicasPath": f".spec.{facts.replica_map}.Worker.replicas",
        "statusReplicasPath": ".status.replicaStatuses.Worker.active",
        "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
    }
    return definition(
        "kubeflow.org/v1",
        facts.kind,
        facts.plural,
        f"A distributed {facts.kind.removesuffix('Job')} training job.",
        spec=checked(record("What to run.", **fields), has_roles, *extras.spec_rules),
        status=_status(),
        rules=[NAME_RULE, _name_fits(facts.replica_map, "elasticPolicy" in fields)],
        columns=[AGE_COLUMN, STATE_COLUMN] if extras.age_column_first else [STATE_COLUMN, AGE_COLUMN],
        scale=scale if facts.scalable else None,
    )


def _replica_spec(main_container: str) -> Schema:
    template = core("PodTemplateSpec", "The pod that each replica runs.")
    template["properties"]["spec"]["properties"]["containers"]["maxItems"] = MAX_CONTAINERS
    replica_spec = record(
        replicas=integer(
            "How many pods. One, if absent; an MPIJob's Worker has none.", minimum=0, maximum=MAX_REPLICAS
        ),
        restartPolicy=choice(
            ["Always", "OnFailure", "Never", "ExitCode", ""],
            "What follows a container's exit. ExitCode replaces the pod after a code of 128 or more.",
        ),
        template=template,
    )
    containers = "self.template.spec.containers"
    if main_container:
        wanted = f"{containers}.exists(c, c.name == '{main_container}')"
        advice = f"name the training container '{main_container}'"
    else:
        wanted, advice = f"size({containers}) > 0", "add a container"
    return checked(
        replica_spec,
        rule(f"{present(containers)} && {wanted}", advice, "template.spec.containers"),
        rule(
            f"!{present(containers)} || {containers}.all(c, has(c.image) && c.image != '')",
            "give every container an image",
            "template.spec.containers",
        ),
    )


def _role_rules(facts: Facts, any_role: bool) -> list[Rule]:
    if any_role:
        known = rule(
            "self.all(k, k.matches('^[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?$'))",
            f"a role's name becomes part of host names: use letters, digits and '-', as in {', '.join(facts.roles)}",
        )
    else:
        known = rule(
            f"self.all(k, k.lowerAscii() in {literal(role.lower() for role in facts.roles)})",
            f"unknown role: a {facts.kind} has {', '.join(facts.roles)}",
        )
    return [
        known,
        rule(
            "self.all(k, self.all(j, j == k || j.lowerAscii() != k.lowerAscii()))",
            "two roles differ only in letter case: keep one",
        ),
        rule(
            f"self.map(k, has(self[k].replicas) ? self[k].replicas : 1).sum() <= {MAX_REPLICAS}",
            f"a job may have at most {MAX_REPLICAS} replicas in all",
        ),
    ]


def _name_fits(replica_map: str, elastic: bool) -> Rule:
    def index_digits(count: str) -> str:
        return f"({count} > 1000 ? 4 : {count} > 100 ? 3 : {count} > 10 ? 2 : 1)"

    roles, name = f"self.spec.{replica_map}", "size(self.metadata.name)"
    digits = f"(has({roles}[k].replicas) ? {index_digits(f'{roles}[k].replicas')} : 1)"
    # A launcher's pod has no index.
    fits = f"{roles}.all(k, {name} + 1 + size(k) + (k.lowerAscii() == 'launcher' ? 0 : 1 + {digits}) <= 63)"
    if elastic:
        most = "self.spec.elasticPolicy.maxReplicas"
        fits += f" && (!{present(most)} || {name} + size('-worker-') + {index_digits(most)} <= 63)"
    return on_create(
        f"!{present(roles)} || {fits}",
        "shorten metadata.name: the last pod's name, <name>-<role>-<index>, must fit in 63 characters",
        "metadata",
    )


def _run_policy() -> Schema:
    queue = string("The gang scheduler's queue.")
    policy = record(
        "How the job is started, retried and cleaned up.",
        cleanPodPolicy=choice(CLEAN_POD_POLICIES, "Which pods to delete when the job ends. None, if absent."),
        ttlSecondsAfterFinished=integer("Delete the job this long after it ends.", minimum=0),
        activeDeadlineSeconds=integer("Fail the job once it has run this long.", format="int64", minimum=0),
        backoffLimit=integer("How many retries are allowed. No limit, if absent.", minimum=0),
        suspend=boolean("While true, the job has no pods.", default=False),
        managedBy=choice(["kubeflow.org/training-operator", MULTIKUEUE], "Which controller runs the job. Immutable."),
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
