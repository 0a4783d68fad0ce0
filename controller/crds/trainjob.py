"""The definition of TrainJob."""

from collections.abc import Iterable

from shunter.controller.api.kind import MULTIKUEUE
from shunter.controller.crds.core import core, core_field
from shunter.controller.crds.equivalence import (
    same_items,
    same_keys,
    same_list,
    same_names,
    same_quantity,
    same_scalar,
    same_size,
)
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
    free_form,
    frozen,
    integer,
    job_status,
    keyed_list,
    literal,
    on_create,
    on_update,
    present,
    record,
    refused,
    rule,
    string,
    timestamp,
    unchanged,
)
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP
from shunter.controller.kinds.trainjob.spec import CONTROLLER, TRAIN_JOBS

# The exact limit depends on the names of the runtime's roles, which a CEL rule cannot see. This assumes the shortest.
MAX_NAME_LENGTH = 63 - len("-r-0-0-xxxxx")
NAME_TOO_LONG = (
    "shorten metadata.name: a pod's name, <name>-<role>-<group>-<index>-xxxxx, must fit in 63 characters, "
    "which leaves 48 with the role 'node'"
)
URI_PATTERN = "^[A-Za-z][A-Za-z0-9+.-]*://.+$"
NOT_A_URI = "write a URI with a scheme, such as hf://owner/name or s3://bucket/path"
ENV_NOT_PATCHABLE = "set this container's variables in spec.trainer.env or under spec.initializer"

_REPLACED_BY_PATCHES = "a field of older Trainer releases: use spec.runtimePatches"
_FROZEN_PATCH = "in a patched pod spec, only nodeSelector, affinity, tolerations and schedulingGates can change"
# The cost of a rule allows only a few quantities to be compared by their value.
_COMPARED_RESOURCES = ("cpu", "memory", "nvidia.com/gpu", "amd.com/gpu")


def trainjob_crd() -> Schema:
    name_fits = on_create(f"size(self.metadata.name) <= {MAX_NAME_LENGTH}", NAME_TOO_LONG, "metadata")
    return definition(
        TRAIN_JOBS,
        "A training job that runs on a TrainingRuntime or a ClusterTrainingRuntime.",
        spec=_spec(),
        status=_status(),
        rules=[NAME_RULE, name_fits, _patches_change_only_at_rest()],
        columns=[STATE_COLUMN, AGE_COLUMN],
    )


def _spec() -> Schema:
    words = array(string(maxLength=1 << 20), maxItems=128)
    spec = record(
        "What to run.",
        required=["runtimeRef"],
        runtimeRef=record(
            "The runtime that gives the job its pods.",
            required=["name"],
            name=string(minLength=1, maxLength=253),
            apiGroup=choice(["trainer.kubeflow.org"], default="trainer.kubeflow.org"),
            kind=choice(["ClusterTrainingRuntime", "TrainingRuntime"], default="ClusterTrainingRuntime"),
        ),
        trainer=record(
            "Overrides for the runtime's training container.",
            image=string("Replaces the runtime's image.", maxLength=500),
            command={"description": "Replaces the runtime's command.", **words},
            args={"description": "Replaces the runtime's args.", **words},
            env=_env(),
            numNodes=integer("How many pods train.", minimum=1, maximum=MAX_REPLICAS),
            numProcPerNode=integer("Processes in each pod. Derived from its GPUs or CPUs, if absent.", minimum=1),
            resourcesPerNode=core("ResourceRequirements", "Merged, key by key, into the runtime's resources."),
        ),
        initializer=record(
            "What to fetch before training starts.",
            dataset=_initializer("Fetches the dataset."),
            model=_initializer("Fetches the pre-trained model."),
        ),
        runtimePatches=keyed_list(
            "manager", _patch(), "Edits to the runtime, in order. They can change only around suspension.", maxItems=16
        ),
        suspend=boolean("While true, the job has no pods.", default=False),
        activeDeadlineSeconds=integer("Fail the job once it has run this long.", format="int64", minimum=1),
        managedBy=choice([CONTROLLER, MULTIKUEUE], "Which controller runs the job.", default=CONTROLLER),
        podTemplateOverrides=refused(array(free_form()), _REPLACED_BY_PATCHES),
        podSpecOverrides=refused(array(free_form()), _REPLACED_BY_PATCHES),
        labels=refused(free_form(), _REPLACED_BY_PATCHES),
        annotations=refused(free_form(), _REPLACED_BY_PATCHES),
    )
    exact = map(frozen, ("runtimeRef", "activeDeadlineSeconds", "managedBy"))
    return checked(spec, *exact, *_frozen_trainer(), _frozen_initializer())


def _frozen_but_for_spelling(field: str, conditions: Iterable[str]) -> Rule:
    (entry,) = frozen(field)
    return [entry | {"rule": f"{unchanged(field)} || {' && '.join(conditions)}"}]


def _frozen_trainer() -> list[Rule]:
    """There are several rules, because each has a limit on its cost."""
    resources = "trainer.resourcesPerNode"
    amounts = [f"{resources}.{section}" for section in ("requests", "limits")]
    fields = [
        same_scalar("trainer.image", string()),
        *(same_scalar(f"trainer.{name}", integer()) for name in ("numNodes", "numProcPerNode")),
        *(same_list(f"trainer.{name}") for name in ("command", "args")),
        same_items("trainer.env", core("EnvVar")),
    ]
    groups = [
        fields,
        *([same_keys(path)] for path in amounts),
        [same_names(f"{resources}.claims")],
        [same_quantity(path, name) for path in amounts for name in _COMPARED_RESOURCES],
    ]
    return [_frozen_but_for_spelling("trainer", conditions) for conditions in groups]


def _frozen_initializer() -> Rule:
    conditions = []
    for path in ("initializer.dataset", "initializer.model"):
        conditions += [
            # Even an empty section asks for its initializer, and Go's types keep it.
            f"{present(f'self.{path}')} == {present(f'oldSelf.{path}')}",
            *(same_scalar(f"{path}.{name}", string()) for name in ("storageUri", "secretRef.name")),
            same_items(f"{path}.env", core("EnvVar")),
        ]
    return _frozen_but_for_spelling("initializer", conditions)


def _env() -> Schema:
    return keyed_list("name", core("EnvVar"), "Variables to add, or to replace by name.", maxItems=128)


def _initializer(description: str) -> Schema:
    uri = checked(
        string("Where from, such as hf://owner/name or s3://bucket/path.", maxLength=2048),
        rule(f"self == '' || self.matches('{URI_PATTERN}')", NOT_A_URI),
    )
    secret = core("LocalObjectReference", "A Secret whose keys become variables.")
    return record(description, storageUri=uri, env=_env(), secretRef=secret)


def _patch() -> Schema:
    def template(spec: Schema) -> Schema:
        return record(metadata=core("ObjectMeta"), spec=spec)

    role = record(
        required=["name"],
        name=string("A role of the runtime.", minLength=1, maxLength=253),
        template=template(record(template=template(_pod_patch()))),
    )
    return record(
        required=["manager"],
        manager=string("Who owns this entry, such as example.com/team.", minLength=1, maxLength=253),
        time=timestamp("When the entry was last changed. It does not affect the order."),
        trainingRuntimeSpec=record(template=template(record(replicatedJobs=keyed_list("name", role, maxItems=100)))),
    )


def _pod_patch() -> Schema:
    def from_pod(field: str, **keywords: int) -> Schema:
        return {**core_field("PodSpec", field), **keywords}

    container = checked(
        record(
            required=["name"],
            name=string(minLength=1, maxLength=253),
            env=_env(),
            volumeMounts=keyed_list("name", core("VolumeMount"), maxItems=128),
            securityContext=core("SecurityContext"),
        ),
        rule(f"!has(self.env) || !(self.name in {literal(CONTAINER_OF_STEP.values())})", ENV_NOT_PATCHABLE, "env"),
        on_update(f"{same_size('env')} && {same_size('volumeMounts')}", _FROZEN_PATCH),
    )
    pod = record(
        "Merged into the role's pod. It cannot set an image, a command or resources.",
        serviceAccountName=string(maxLength=253),
        terminationGracePeriodSeconds=from_pod("terminationGracePeriodSeconds", minimum=0),
        volumes=from_pod("volumes", maxItems=128),
        imagePullSecrets=from_pod("imagePullSecrets", maxItems=64),
        containers=keyed_list("name", container, maxItems=64),
        initContainers=keyed_list("name", container, maxItems=64),
        securityContext=from_pod("securityContext"),
        nodeSelector=from_pod("nodeSelector"),
        affinity=from_pod("affinity"),
        tolerations=from_pod("tolerations", maxItems=128),
        schedulingGates=from_pod("schedulingGates", maxItems=16),
    )
    grace = "terminationGracePeriodSeconds"
    values = [
        same_scalar("serviceAccountName", string()),
        *(same_scalar(f"securityContext.{name}", integer()) for name in ("runAsUser", "runAsGroup", "fsGroup")),
        same_scalar("securityContext.runAsNonRoot", boolean()),
        same_list("imagePullSecrets"),
        # Kueue's types lack the grace period, so its writes drop that field.
        f"(!has(self.{grace}) || {unchanged(grace)})",
    ]
    conditions = [" && ".join(values), *map(same_names, ("volumes", "containers", "initContainers"))]
    return checked(pod, *(on_update(condition, _FROZEN_PATCH) for condition in conditions))


def _patches_change_only_at_rest() -> Rule:
    new, old, roles = "self.spec.runtimePatches", "oldSelf.spec.runtimePatches", "oldSelf.status.jobsStatus"
    both_empty = f"(!{present(new)} || size({new}) == 0) && (!{present(old)} || size({old}) == 0)"
    # `time` is left out: applying a manifest again drops the times that Kubeflow's webhook once added.
    managers, contents = (
        f"{new}.map(p, p.{part}) == {old}.map(p, p.{part})" for part in ("manager", "?trainingRuntimeSpec")
    )
    # Kueue suspends a job by writing all of it, which may respell a patch. No pod is made from it before a resume.
    suspends = "self.spec.suspend && !oldSelf.spec.suspend"
    same = f"{present(new)} && {present(old)} && {managers} && ({contents} || {suspends})"
    suspended = " || ".join(f"has({job}.spec) && {job}.spec.suspend" for job in ("self", "oldSelf"))
    active = f"{present(roles)} && {roles}.exists(role, role.active > 0)"
    return on_update(
        f"{both_empty} || {same} || ({suspended}) && !({active})",
        "to change runtimePatches, set spec.suspend to true and wait until no pod is active",
        "spec.runtimePatches",
    )


def _status() -> Schema:
    counters = ("ready", "succeeded", "failed", "active", "suspended")
    role = record(
        required=["name", *counters],
        name=string(minLength=1, maxLength=253),
        **dict.fromkeys(counters, integer(minimum=0)),
    )
    return job_status(
        conditions=keyed_list("type", core("Condition"), "Suspended, Complete or Failed.", maxItems=8),
        jobsStatus=keyed_list("name", role, "For each role, how many of its groups are in each state.", maxItems=100),
    )
