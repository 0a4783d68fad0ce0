"""What to try, for each reason that a job waits, fails or loses a pod. Words in braces become commands."""

from collections.abc import Iterator

from shunter.controller.api.description import JOB_BUDGET, GroupFailureReason
from shunter.controller.api.ledger import Cause, Failure, Waiting
from shunter.controller.api.state import EndReason
from shunter.controller.api.symptoms import CrashSymptom, WaitSymptom, crash_symptom, wait_symptoms
from shunter.controller.planning.pod_status import AGENT_LOST, AGENT_NOT_STARTED, NODE_LOST
from shunter.controller.view.job import JobView

STOP_LEFTOVERS = "Delete the job to free them. With cleanPodPolicy: Running, pods stop when their job ends."
NO_OPERATOR = (
    "Check that the operator runs, that its --namespace and --enable-scheme cover this job, and what its log says."
)
_MEND = "Mend the field named above; `{program} lint FILE` finds such faults without a cluster."
_REFUSED = "The API server or an admission policy refuses it. Change the pod template as the message says."
_RETRIES = "Mend the first failure. If it was chance, allow more retries with backoffLimit."
_RESTARTS = "Mend the first failure. If it was chance, raise shunter.dev/max-restarts, which wins over backoffLimit."
_NO_PYTHON = (
    "Put python3 on the image's PATH, or begin the command with the path of its Python. "
    "To run without the agent, set the settings that need it, or their profile, to none."
)
_REACH_THE_OPERATOR = "that no NetworkPolicy or proxy keeps the pod from the operator's status server"
NON_FINITE_LOSS = (
    "Training seldom recovers from that, and Shunter does not stop it. "
    "Go back to an earlier checkpoint, and check the learning rate, the precision and the data."
)
_NO_ACTION = "Nothing: this passes by itself."

WAITING = {
    "Unschedulable": "Ask for less, or check nodeSelector, affinity and tolerations against the cluster's nodes.",
    "SchedulingGated": "Whoever set the pods' schedulingGates, often a queue, must lift them.",
    "GangNotAdmitted": "The gang scheduler waits for room for all pods. Check its queue's capacity, or ask for less.",
    "PriorityClassNotFound": "Create that PriorityClass, or name one that `kubectl get priorityclasses` shows.",
    "ImagePullBackOff": "Check the image's name and tag. A private registry needs imagePullSecrets.",
    "CreateContainerConfigError": "Create the Secret, ConfigMap or key that is missing, or mend the container.",
    "CreateContainerError": "Check the container's command, working directory and mounts.",
    "RunContainerError": "Check that the command exists in the image.",
    "FailedMount": "Check that each volume's claim, Secret or ConfigMap exists, and that the node can reach it.",
    "FailedAttachVolume": "A ReadWriteOnce volume serves one node. Pods on several nodes need ReadWriteMany.",
    "FailedCreatePodSandBox": "The node's network or container runtime is at fault. Tell the cluster's administrator.",
    "NotScheduled": "If this lasts, check that the scheduler which the pods' schedulerName names is running.",
    "ContainerCreating": "A large image can take minutes to pull. Watch the pods: {describe_pods}",
    "PodInitializing": "See what that container is doing with `kubectl logs POD -c CONTAINER`.",
    "InitContainerFailed": "Read why with `kubectl logs POD -c CONTAINER`.",
    "Unhealthy": "The container's startupProbe keeps failing. Check the probe, and that container's log.",
    "CrashLoopBackOff": "Read how the last run ended: {previous_logs}",
    NODE_LOST: (
        "Kubernetes evicts the pods in about five minutes, and shunter.dev/node-timeout acts sooner. "
        "If the node is gone for good, have it deleted."
    ),
    "Barrier": "This passes by itself. If it lasts, look for a pod that is still starting or stopping: {describe_pods}",
    "AgentUnreachable": f"Training goes on, but unwatched. Check that the node is up, and {_REACH_THE_OPERATOR}.",
    AGENT_NOT_STARTED: _NO_PYTHON,
    "StuckTerminating": "Look for finalizers on that pod. If its node is gone for good, delete the pod with --force.",
    "Terminating": _NO_ACTION,
    "BackOff": "The delay grows while pods keep failing soon after they start. Mend the failure.",
    "Dependency": "Follow the step that it waits for: {follow}",
    "RuntimeNotFound": "Create the runtime, or submit again with one from `kubectl get clustertrainingruntimes`.",
    "ExceedsReservation": "Put the runtime back as it was, or delete the job and submit it again.",
    "RuntimeSnapshotInvalid": "Delete that ConfigMap; the operator copies the runtime again.",
    "StatusServerUnavailable": "The operator has no certificate for progress reports. Tell its administrator.",
    "ErrResourceExists": "Delete the object that holds the name, or give the job another name.",
    "TrainJobResourcesCreationFailed": _REFUSED,
    "FailedCreate": _REFUSED,
    EndReason.INVALID: _MEND,
}
WAIT_SYMPTOMS = {
    WaitSymptom.QUOTA_EXCEEDED: "The namespace's quota is spent. Ask for less, or wait for other jobs to end: {quota}",
    WaitSymptom.QUOTA_NEEDS_REQUESTS: (
        "The namespace has a quota, so every container needs the requests and limits named above."
    ),
    WaitSymptom.POD_SECURITY: "Give the pod template the securityContext that the namespace's Pod Security level asks.",
    WaitSymptom.INSUFFICIENT_RESOURCES: (
        "No node has that much free. Ask for less per pod, or wait for other jobs to end."
    ),
    WaitSymptom.TAINT: "Add a toleration for the taint of the nodes that you want.",
    WaitSymptom.VOLUME_CLAIM: "Check that the claim exists and is bound: {claims}",
}

FAILURE_REASONS: dict[str, str] = {
    EndReason.INVALID: _MEND,
    EndReason.DEADLINE: "Raise activeDeadlineSeconds, or save checkpoints and go on in a new job.",
    EndReason.STARTUP_TIMEOUT: "Clear what held the pods, or raise the annotation shunter.dev/startup-timeout.",
    GroupFailureReason.REPLICA_FAILED: (
        "To have failed pods tried again, use restartPolicy OnFailure with a backoffLimit."
    ),
    GroupFailureReason.PERMANENT_EXIT_CODE: "Under restartPolicy ExitCode, only codes from 128 up are tried again.",
    GroupFailureReason.OUT_OF_RETRIES: _RETRIES,
    "MPIJobEvicted": "To have an evicted worker replaced instead, set shunter.dev/max-disruptions or restart-scope.",
    EndReason.PROGRESS_TIMEOUT: _RESTARTS,
    EndReason.OUT_OF_RESTARTS: _RESTARTS,
}

CAUSES = {
    Cause.CRASH: "If its pod was kept, read the whole log: {replica_logs}",
    Cause.DISRUPTION: "The cluster took the pod. To outlast that, save checkpoints and set shunter.dev/restart-scope.",
    Cause.VANISHED: "Something deleted the pod: a person, a clean-up job, or the removal of its node.",
    Cause.HANG: "If steps are just slow, raise silence-timeout or progress-timeout, whichever ran out.",
}
POD_REASONS = {
    AGENT_NOT_STARTED: _NO_PYTHON,
    AGENT_LOST: f"Its agent fell silent. Check that the node was not overloaded, and {_REACH_THE_OPERATOR}.",
    NODE_LOST: "Tell the cluster's administrator which node it was. If it was only cut off, its ranks may still write.",
}
_FIND_THE_RANK = (
    "Look for a rank that stopped, with NCCL_DEBUG=INFO. With shunter.dev/silence-timeout, Shunter names it."
)
CRASH_SYMPTOMS = {
    CrashSymptom.OUT_OF_MEMORY: "It went over its memory limit. Raise the limit, or use fewer data loader workers.",
    CrashSymptom.OUT_OF_GPU_MEMORY: (
        "The GPU's memory is full. Use smaller batches, mixed precision or gradient checkpointing."
    ),
    CrashSymptom.EVICTED: "The node ran short. Request as much memory and ephemeral storage as the pod uses.",
    CrashSymptom.SHARED_MEMORY: "Mount an emptyDir with medium: Memory at /dev/shm.",
    CrashSymptom.BUS_ERROR: "Often /dev/shm is too small. Mount an emptyDir with medium: Memory there.",
    CrashSymptom.KILLED: "Something killed it, most often for lack of memory.",
    CrashSymptom.SEGMENTATION_FAULT: "Native code crashed. PYTHONFAULTHANDLER=1 prints where.",
    CrashSymptom.DISK_FULL: "A disk is full. Write checkpoints and caches to a volume.",
    CrashSymptom.MISSING_MODULE: "The image lacks that package.",
    CrashSymptom.COMMAND_NOT_RUN: "The command could not start. Check that it exists in the image.",
    CrashSymptom.WRONG_ARCHITECTURE: "The image is built for another processor than the node's.",
}


def for_waiting(waiting: Waiting) -> list[str]:
    # A refused create has the object's kind at the end of its reason, as in FailedCreatePod.
    known = (advice for reason, advice in WAITING.items() if waiting.reason.startswith(reason))
    general = next(known, "The pods' events say more: {describe_pods}")
    from_cluster = waiting.reason == "Unschedulable" or general is _REFUSED
    return [WAIT_SYMPTOMS[symptom] for symptom in wait_symptoms(waiting.message) if from_cluster] or [general]


def for_failed_job(view: JobView) -> list[str]:
    terminal, ledger = view.state.terminal, view.state.ledger
    reason = next((reason for reason in ledger.failure_reasons if reason in FAILURE_REASONS), None)
    # Where max-restarts holds, it is the only budget of a v1 job, and raising backoffLimit would change nothing.
    shares_budget = all(group.budget == JOB_BUDGET for group in view.job.groups)
    if reason == GroupFailureReason.OUT_OF_RETRIES and shares_budget and view.job.settings.max_restarts is not None:
        reason = EndReason.OUT_OF_RESTARTS
    # A job that never started quotes what the cluster said. One that a pod failed quotes that pod's log instead.
    symptoms = wait_symptoms(terminal.message) if terminal and not ledger.failed_by_incident else []
    return [*([FAILURE_REASONS[reason]] if reason else []), *(WAIT_SYMPTOMS[symptom] for symptom in symptoms)]


def for_failure(failure: Failure, *, final: bool) -> Iterator[str]:
    """`final` says that the failure ended the job. Otherwise its pod has been replaced, and its log is gone."""
    if failure.reason in POD_REASONS:
        yield POD_REASONS[failure.reason]
    elif failure.lost_connection:
        yield "This pod only lost a peer. Look for the rank that stopped first: {logs}"
    elif failure.node_fault and failure.cause is Cause.CRASH:
        yield "The node's GPU or its driver has failed. Tell the cluster's administrator which node it was."
    elif failure.cause is Cause.CRASH and (symptom := crash_symptom(failure)):
        yield CRASH_SYMPTOMS[symptom]
    elif failure.cause is not Cause.CRASH or final:
        yield CAUSES[failure.cause]
    if failure.cause is Cause.HANG and not failure.pod:
        yield _FIND_THE_RANK
