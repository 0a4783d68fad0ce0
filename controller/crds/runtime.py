"""The definitions of TrainingRuntime and ClusterTrainingRuntime, which share one spec."""

from shunter.controller.crds.core import core
from shunter.controller.crds.definition import definition
from shunter.controller.crds.runtime_template import runtime_template
from shunter.controller.crds.schema import (
    MAX_REPLICAS,
    Schema,
    array,
    boolean,
    checked,
    choice,
    free_form,
    integer,
    keyed_list,
    record,
    refused,
    rule,
    string,
)
from shunter.controller.kinds.trainjob.spec import CLUSTER_TRAINING_RUNTIMES, TRAINING_RUNTIMES

NODE_NEEDS_NO_INJECTION = "remove 'node': that container always gets the variables"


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
        policy,
        rule(f"[{given}].filter(given, given).size() <= 1", f"keep only one of {', '.join(frameworks)}"),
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
