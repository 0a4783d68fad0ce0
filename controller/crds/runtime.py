"""The definitions of TrainingRuntime and ClusterTrainingRuntime, which share one spec."""

from typing import get_args

from shunter.controller.crds.core import core
from shunter.controller.crds.schema import (
    DNS_LABEL,
    MAX_REPLICAS,
    Rule,
    Schema,
    array,
    boolean,
    checked,
    choice,
    definition,
    free_form,
    integer,
    keyed_list,
    literal,
    on_update,
    present,
    record,
    refused,
    rule,
    string,
)
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP, STEP_LABEL, FailureAction, FailureReason
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES

NODE_NEEDS_NO_INJECTION = "remove 'node': that container always gets the variables"
MAX_ROLES = 100


def runtime_crds() -> list[Schema]:
    spec = record(
        "The pods that a TrainJob gets, and how they are tied together.",
        mlPolicy=_ml_policy(),
        podGroupPolicy=_pod_group_policy(),
        template=record("The job's roles, as in a JobSet.", metadata=core("ObjectMeta"), spec=runtime_template()),
    )
    spec["minProperties"] = 1
    return [
        definition(TRAINING_RUNTIMES, "A blueprint for the TrainJobs of one namespace.", spec=spec),
        definition(CLUSTER_TRAINING_RUNTIMES, "A blueprint for the TrainJobs of every namespace.", spec=spec),
    ]


def _ml_policy() -> Schema:
    container_names = checked(
        array(string(minLength=1, maxLength=63), minItems=1, maxItems=8) | {"x-kubernetes-list-type": "set"},
        rule("!('node' in self)", NODE_NEEDS_NO_INJECTION),
    )
    target = record(
        required=["jobName", "containerNames"],
        jobName=string("A role.", minLength=1, maxLength=253),
        containerNames=container_names,
    )
    frameworks = {
        "torch": record(
            "Configures torchrun through PET_* variables.",
            envInjection=record(
                "Other containers that get those variables.", targets=keyed_list("jobName", target, maxItems=16)
            ),
            numProcPerNode=refused(
                core("IntOrString"), "removed in Trainer 2.2: set spec.trainer.numProcPerNode on the TrainJob"
            ),
            elasticPolicy=refused(free_form(), "removed in Trainer 2.2: use a PyTorchJob for elastic training"),
        ),
        "mpi": record(
            "Gives the roles 'launcher' and 'node' a hostfile and SSH keys.",
            numProcPerNode=integer("Slots on each node.", minimum=1, default=1),
            mpiImplementation=choice(["OpenMPI"], default="OpenMPI"),
            sshAuthMountPath=string("Where the keys are mounted.", maxLength=4096, default="/root/.ssh"),
            runLauncherAsNode=boolean("Whether the launcher trains too.", default=False),
        ),
        "jax": record("Configures jax.distributed."),
        "xgboost": record("Configures XGBoost's tracker."),
    }
    policy = record(
        "The framework, and the job's size.",
        numNodes=integer("How many pods train. One, if absent.", minimum=1, maximum=MAX_REPLICAS),
        **frameworks,
        flux=refused(free_form(), f"Flux is not supported: use one of {', '.join(frameworks)}"),
    )
    given = ", ".join(f"has(self.{name})" for name in frameworks)
    return checked(
        policy, rule(f"[{given}].filter(given, given).size() <= 1", f"keep only one of {', '.join(frameworks)}")
    )


def _pod_group_policy() -> Schema:
    policy = record(
        "Gang scheduling: no pod starts until all fit.",
        coscheduling=record(
            "Make a PodGroup for scheduler-plugins.",
            scheduleTimeoutSeconds=integer("How long the scheduler waits for the whole gang.", minimum=0, default=60),
        ),
        volcano=record(
            "Make a PodGroup for Volcano.",
            networkTopology=record(
                mode=choice(["hard", "soft"], default="hard"), highestTierAllowed=integer(minimum=0, default=1)
            ),
        ),
    )
    return checked(policy, rule("!has(self.coscheduling) || !has(self.volcano)", "keep only coscheduling or volcano"))


def runtime_template() -> Schema:
    """It has the shape of a JobSet's spec, though no JobSet is ever made."""
    network = record(
        "How the pods find each other.",
        enableDNSHostnames=boolean("Whether pods get DNS names. True, if absent."),
        subdomain=string("The headless Service. The job's name, if absent.", maxLength=63, pattern=f"^$|{DNS_LABEL}"),
        publishNotReadyAddresses=boolean("Whether a name resolves before its pod is ready. True, if absent."),
    )
    success_policy = record(
        "Which groups must succeed.", operator=choice(["All", "Any"], default="All"), targetReplicatedJobs=_role_names()
    )
    startup_policy = record(
        "Deprecated: use dependsOn.", startupPolicyOrder=choice(["AnyOrder", "InOrder"], default="AnyOrder")
    )
    claims = record(
        templates=array(core("PersistentVolumeClaim"), "Each gives one claim, shared by all roles.", maxItems=50),
        retentionPolicy=record(whenDeleted=choice(["Delete", "Retain"], default="Delete")),
    )
    spec = record(
        replicatedJobs=_roles(),
        network=_fixed(network),
        successPolicy=_fixed(success_policy),
        failurePolicy=_fixed(_failure_policy()),
        startupPolicy=_fixed(startup_policy),
        volumeClaimPolicies=_fixed(array(claims, "Volumes that are made for each job.", maxItems=50)),
        coordinator=record(
            "The pod whose address every pod gets as a label.",
            required=["replicatedJob"],
            replicatedJob=_role_name(),
            jobIndex=integer(minimum=0),
            podIndex=integer(minimum=0),
        ),
        ttlSecondsAfterFinished=integer("Delete the pods this long after the job ends. The job stays.", minimum=0),
        suspend=boolean("Ignored: the TrainJob's own field decides."),
        managedBy=string("Not supported, beyond its default."),
    )
    return checked(spec, *_rules_across_fields())


def _fixed(schema: Schema) -> Schema:
    immutable = on_update("self == oldSelf", "immutable once set: delete the runtime and create it anew to change it")
    return checked(schema, immutable)


def _role_name() -> Schema:
    return string(minLength=1, maxLength=63)


def _role_names() -> Schema:
    return array(_role_name(), "The roles that this applies to. All, if empty.", maxItems=MAX_ROLES)


def _only_default_manager(default: str) -> Rule:
    return rule(
        f"!has(self.managedBy) || self.managedBy == '{default}'",
        "handing the pods to another controller is not supported: remove managedBy, or set it on the TrainJob",
        "managedBy",
    )


def _rules_across_fields() -> list[Rule]:
    roles, targets = "self.replicatedJobs", "self.successPolicy.targetReplicatedJobs"
    return [
        _only_default_manager("jobset.sigs.k8s.io/jobset-controller"),
        rule(
            f"!has({roles}) || !{present(targets)} || {targets}.all(t, {roles}.exists(r, r.name == t))",
            "name only roles that are in replicatedJobs",
            "successPolicy.targetReplicatedJobs",
        ),
        rule(
            f"!has({roles}) || !has(self.coordinator) || {roles}.exists(r, r.name == self.coordinator.replicatedJob)",
            "name a role that is in replicatedJobs",
            "coordinator.replicatedJob",
        ),
        rule(
            f"!has({roles}) || !has(self.startupPolicy) || self.startupPolicy.startupPolicyOrder != 'InOrder'"
            f" || {roles}.all(r, !has(r.dependsOn) || size(r.dependsOn) == 0)",
            "InOrder cannot be combined with dependsOn: remove startupPolicy",
            "startupPolicy",
        ),
    ]


def _roles() -> Schema:
    job = core("JobTemplateSpec", "One group of pods, described as a batch Job.")
    job_spec = job["properties"]["spec"]
    job_spec["properties"]["parallelism"] |= {"minimum": 0, "maximum": MAX_REPLICAS}
    job_spec["properties"]["backoffLimit"]["minimum"] = 0
    job_spec["properties"]["template"]["properties"]["spec"]["properties"]["containers"]["maxItems"] = 64
    job["properties"]["spec"] = checked(
        job_spec,
        _only_default_manager("kubernetes.io/job-controller"),
        rule("!self.?manualSelector.orValue(false)", "manualSelector is not supported: remove it", "manualSelector"),
    )
    dependency = record(required=["name", "status"], name=_role_name(), status=choice(["Ready", "Complete"]))
    role = record(
        required=["name", "template"],
        name=_role_name() | {"pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"},
        groupName=string(maxLength=63, pattern=DNS_LABEL, default="default"),
        replicas=integer("How many groups of pods.", minimum=0, maximum=MAX_REPLICAS, default=1),
        dependsOn=_fixed(keyed_list("name", dependency, "Earlier roles that this one waits for.", maxItems=5)),
        template=job,
    )

    step = f"self.template.?metadata.?labels[?'{STEP_LABEL}'].orValue('')"
    containers = "self.template.spec.template.spec.containers"
    role = checked(
        role,
        rule(
            f"self.replicas == 1 || !({step} in {literal(CONTAINER_OF_STEP)})",
            "a trainer or initializer role must have replicas: 1; numNodes sets the number of pods",
            "replicas",
        ),
        *(
            rule(
                f"{step} != '{name}' || {present(containers)} && {containers}.exists(c, c.name == '{container}')",
                f"the {name} role needs a container named '{container}'",
                "template.spec.template.spec.containers",
            )
            for name, container in CONTAINER_OF_STEP.items()
        ),
    )
    # CEL has no local variables. Iterating over a list of one item stands in for one, so the names are collected once.
    depends_on_earlier = rule(
        "[self.map(r, r.name)].all(names, self.all(r, !has(r.dependsOn)"
        " || r.dependsOn.all(d, d.name in names && names.indexOf(d.name) < names.indexOf(r.name))))",
        "dependsOn may name only roles that come earlier in this list",
    )
    return checked(keyed_list("name", role, "The roles.", maxItems=MAX_ROLES), depends_on_earlier)


def _failure_policy() -> Schema:
    failure_rule = record(
        required=["action"],
        name=string(maxLength=128, pattern="^$|^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$", default=""),
        action=choice(get_args(FailureAction)),
        onJobFailureReasons=array(
            choice(get_args(FailureReason)), "Match a group that failed for one of these reasons."
        ),
        onJobFailureMessagePatterns=array(string(), "Match a failure's message against these RE2 patterns."),
        targetReplicatedJobs=_role_names(),
    )
    policy = record(
        "What follows when a group fails. Without it, the job fails.",
        maxRestarts=integer("How often the whole job may restart.", minimum=0),
        restartStrategy=choice(["Recreate", "BlockingRecreate", "InPlaceRestart"], default="Recreate"),
        rules=array(failure_rule, "The first rule that matches decides."),
    )
    return checked(
        policy,
        rule(
            "self.restartStrategy != 'InPlaceRestart'",
            "InPlaceRestart is not supported: use the annotation shunter.dev/restart-scope: in-place",
            "restartStrategy",
        ),
    )
