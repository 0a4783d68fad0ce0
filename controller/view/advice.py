"""What to try, for each reason that a job waits, fails or loses a pod. Words in braces become commands.

Advice follows from the job's spec, settings, pods and ledger. It never proposes what the job has or cannot have.
"""

from collections.abc import Iterator

from shunter.controller.api.description import (
    JOB_BUDGET,
    CleanPodPolicy,
    GroupFailureReason,
    PodFailureAction,
    PodRevision,
)
from shunter.controller.api.ledger import Cause, Failure, Waiting
from shunter.controller.api.pod_spec import all_containers
from shunter.controller.api.settings import PREFIX
from shunter.controller.api.state import EndReason
from shunter.controller.api.symptoms import CrashSymptom, WaitSymptom, crash_symptom
from shunter.controller.api.values import JsonObject, counted
from shunter.controller.planning.pod_status import AGENT_LOST, AGENT_NOT_STARTED, NODE_LOST
from shunter.controller.view.job import JobView

NO_OPERATOR = (
    "Check that the operator runs, that its --namespace and --enable-scheme cover this job, and what its log says."
)
_MEND = "Mend the field named above; `{program} lint FILE` finds such faults before a job is submitted."
_REFUSED = "The API server or an admission policy refuses it. Change what the message names."
_RUN_AGAIN = "A job that has ended ignores edits. To delete it and run it anew: {replace}"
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
    "Unschedulable": "No node takes the pods. Their events have the scheduler's whole answer: {describe_pods}",
    "SchedulingGated": "Whoever set the pods' schedulingGates, often a queue, must lift them.",
    "GangNotAdmitted": "The gang scheduler waits for room for all pods. Check its queue's capacity, or ask for less.",
    "PriorityClassNotFound": "Create that PriorityClass, or name one that `kubectl get priorityclasses` shows.",
    "ImagePullBackOff": "Check the image's name and tag, and for a private registry the pods' imagePullSecrets.",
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
    NODE_LOST: "If the node is gone for good, have it deleted.",
    "Barrier": "This passes by itself. If it lasts, look for a pod that is still starting or stopping: {describe_pods}",
    "AgentUnreachable": f"Training goes on, but unwatched. Check that the node is up, and {_REACH_THE_OPERATOR}.",
    AGENT_NOT_STARTED: _NO_PYTHON,
    "StuckTerminating": "Look for finalizers on that pod. If its node is gone for good, delete the pod with --force.",
    "Terminating": _NO_ACTION,
    "BackOff": "The delay grows while pods keep failing soon after they start. Mend the failure.",
    "Dependency": "Follow the step that it waits for: {follow}",
    "RuntimeNotFound": "Create the runtime, or submit again with one that exists: {runtimes}",
    "ExceedsReservation": "Put the runtime back as it was, or delete the job and submit it again.",
    "RuntimeSnapshotInvalid": "Delete that ConfigMap; the operator copies the runtime again.",
    "StatusServerUnavailable": "The operator has no certificate for progress reports. Tell its administrator.",
    "ErrResourceExists": "Delete the object that holds the name, or give the job another name.",
    "TrainJobResourcesCreationFailed": _REFUSED,
    "FailedCreate": _REFUSED,
    EndReason.INVALID: _MEND,
}
WAIT_SYMPTOMS: dict[str, str] = {
    WaitSymptom.QUOTA_EXCEEDED: "The namespace's quota is spent. Ask for less, or wait for other jobs to end: {quota}",
    WaitSymptom.QUOTA_NEEDS_REQUESTS: (
        "The namespace has a quota, so every container needs the requests and limits named above."
    ),
    WaitSymptom.POD_SECURITY: "Give the pods the securityContext that the namespace's Pod Security level asks.",
    WaitSymptom.INSUFFICIENT_RESOURCES: (
        "No node has that much free. Ask for less per pod, or wait for other jobs to end."
    ),
    WaitSymptom.NODES_CORDONED: (
        "Nodes are cordoned, as for maintenance. The pods can start once the cluster's administrator uncordons them."
    ),
    WaitSymptom.NODES_UNHEALTHY: "Nodes are not ready, or short of memory or disk. Tell the cluster's administrator.",
    WaitSymptom.NO_NODES: "The cluster has no nodes. Unless an autoscaler adds some, tell its administrator.",
    WaitSymptom.TAINT: "Add a toleration if the tainted nodes are meant for this job, and not reserved or failing.",
    WaitSymptom.NODE_SELECTOR: "Check the pods' nodeSelector and node affinity against the nodes' labels.",
    WaitSymptom.POD_AFFINITY: "Pod affinity or a spread constraint rules nodes out. Loosen it, or use fewer pods.",
    WaitSymptom.HOST_PORTS: "A node has each host port only once. Use another port, or wait for the pod that has it.",
    WaitSymptom.VOLUME_LOCATION: "A volume is tied to a zone or a node where the pods cannot run: {claims}",
    WaitSymptom.VOLUME_CLAIM: "Check that the claim exists and is bound: {claims}",
}

FAILURE_REASONS: dict[str, str] = {
    EndReason.INVALID: _MEND,
    EndReason.STARTUP_TIMEOUT: "If the pods only need longer, raise shunter.dev/startup-timeout.",
    GroupFailureReason.REPLICA_FAILED: "To have failed pods tried again, use restartPolicy OnFailure.",
    GroupFailureReason.PERMANENT_EXIT_CODE: (
        "Under restartPolicy ExitCode, only codes from 128 up are tried again. OnFailure tries them all."
    ),
    "MPIJobEvicted": "To restart the job after a worker is evicted, set shunter.dev/restart-scope to job.",
    "FailJobSetFailurePolicyAction": "A rule of the runtime's failurePolicy makes this failure final.",
}
_OUT_OF_BUDGET = {
    *(EndReason.OUT_OF_RESTARTS, EndReason.PROGRESS_TIMEOUT),
    *(GroupFailureReason.OUT_OF_RETRIES, GroupFailureReason.FAILED_INDEXES, GroupFailureReason.TOO_MANY_FAILED_INDEXES),
}
POD_REASONS = {
    AGENT_NOT_STARTED: _NO_PYTHON,
    AGENT_LOST: f"Its agent fell silent. Check that the node was not overloaded, and {_REACH_THE_OPERATOR}.",
    NODE_LOST: "Tell the cluster's administrator which node it was. If it was only cut off, its ranks may still write.",
}
CRASH_SYMPTOMS = {
    CrashSymptom.OUT_OF_MEMORY: "It went over its memory limit. Raise the limit, or use fewer data loader workers.",
    CrashSymptom.OUT_OF_GPU_MEMORY: (
        "The GPU's memory is full. Use smaller batches, mixed precision or gradient checkpointing."
    ),
    CrashSymptom.OVER_STORAGE_LIMIT: (
        "It went over its ephemeral-storage limit or an emptyDir's sizeLimit. Raise that, or write to a volume."
    ),
    CrashSymptom.PAST_POD_DEADLINE: "Raise or remove the activeDeadlineSeconds of the pod's own spec.",
    CrashSymptom.SHARED_MEMORY: "/dev/shm is too small.",
    CrashSymptom.BUS_ERROR: "Often /dev/shm is too small.",
    CrashSymptom.KILLED: "Something killed it, most often for lack of memory.",
    CrashSymptom.SEGMENTATION_FAULT: "Native code crashed. PYTHONFAULTHANDLER=1 prints where.",
    CrashSymptom.DISK_FULL: "A disk is full. Write checkpoints and caches to a volume.",
    CrashSymptom.MISSING_MODULE: "The image lacks that package.",
    CrashSymptom.COMMAND_NOT_RUN: "The command could not start. Check that it exists in the image.",
    CrashSymptom.WRONG_ARCHITECTURE: "The image is built for another processor than the node's.",
}


def for_waiting(view: JobView, waiting: Waiting) -> Iterator[str]:
    # A refused create has the object's kind at the end of its reason, as in FailedCreatePod.
    known = (advice for reason, advice in WAITING.items() if waiting.reason.startswith(reason))
    general = next(known, "The pods' events say more: {describe_pods}")
    specific = _for_symptoms(waiting)
    if waiting.reason == NODE_LOST:
        yield _for_lost_node(view)
    if not (specific and general in (WAITING["Unschedulable"], _REFUSED)):
        yield general
    yield from specific


def _for_symptoms(waiting: Waiting) -> list[str]:
    return [advice for symptom, advice in WAIT_SYMPTOMS.items() if symptom in waiting.symptoms]


def _for_lost_node(view: JobView) -> str:
    if view.job.settings.node_timeout:
        return "Shunter replaces the pods once their node-timeout is over and the node's Lease is stale."
    sooner = ", and shunter.dev/node-timeout acts sooner" if _may_set(view, "node-timeout") else ""
    return f"Kubernetes evicts the pods in about five minutes{sooner}."


def _may_set(view: JobView, setting: str) -> bool:
    return setting not in view.job.settings.unavailable and setting not in view.state.ledger.fallbacks


def for_leftovers(view: JobView) -> Iterator[str]:
    yield "Delete the job to free them: {delete}"
    if view.job.clean_pod_policy is CleanPodPolicy.NONE:
        yield "With cleanPodPolicy: Running, pods stop when their job ends."


def for_failed_job(view: JobView, failure: Failure | None) -> Iterator[str]:
    """`failure` is what failed the job, if a pod did."""
    ledger = view.state.ledger
    reasons = ledger.failure_reasons
    if ledger.last_wait and not (EndReason.DEADLINE in reasons and ledger.has_run):
        yield from _for_last_wait(view, ledger.last_wait)
    if EndReason.DEADLINE in reasons:
        yield from _for_deadline(view)
    elif known := next(filter(None, map(FAILURE_REASONS.get, reasons)), None):
        yield known
    elif failure and failure.cause is Cause.HANG and _hang_is_final(view, failure):
        yield "To have a job that hangs restarted, use restartPolicy OnFailure."
    elif _OUT_OF_BUDGET.intersection(reasons):
        mend = "" if failure and failure.is_disruption else "Mend the first failure. "
        yield f"{mend}If it was chance, {_more_restarts(view)}."
    elif "PodFailurePolicy" in reasons:
        yield "A rule of the runtime's podFailurePolicy gives up on this failure."
    yield _RUN_AGAIN


def _for_last_wait(view: JobView, waiting: Waiting) -> Iterator[str]:
    """The job has ended, so it is no use to wait, nor to look at pods that may be gone."""
    advice = (each for each in for_waiting(view, waiting) if each != _NO_ACTION)
    return (each for each in advice if "{describe_pods}" not in each and "{follow}" not in each)


def _for_deadline(view: JobView) -> Iterator[str]:
    job, ledger = view.job, view.state.ledger
    if ledger.has_run and _may_still_train(view):
        yield "Its pods may still be writing checkpoints. Start nothing else on those until the pods have stopped."
    # Only a group's failure has a second reason, which is the job's answer to it.
    of_a_role = len(ledger.failure_reasons) > 1 and any(group.deadline for group in job.groups)
    yield "Raise activeDeadlineSeconds in the runtime's role." if of_a_role else "Raise activeDeadlineSeconds."
    if ledger.has_run and not (of_a_role or job.settings.checkpoint_signal) and _may_set(view, "checkpoint-signal"):
        yield "With shunter.dev/checkpoint-signal, the ranks are told to save shortly before the deadline."


def _may_still_train(view: JobView) -> bool:
    if view.pods is None:
        return view.job.clean_pod_policy is CleanPodPolicy.NONE and not view.job.stops_pods_on_failure
    return any(pod.phase == "Running" for pod in view.pods)


def _hang_is_final(view: JobView, hang: Failure) -> bool:
    leaders = (group for group in view.job.groups if group.name in view.job.running_groups)
    return any(group.pod_failure_policy(hang, None).action is PodFailureAction.FAIL_GROUP for group in leaders)


def _more_restarts(view: JobView) -> str:
    """max-restarts wins over every other limit, and is the only one that a TrainJob can set itself."""
    allowed = view.job.budgets.get(JOB_BUDGET, 0)
    if view.job.settings.max_restarts is not None:
        return f"raise shunter.dev/max-restarts above {allowed}"
    run_policy = view.found.body["spec"].get("runPolicy")
    if isinstance(run_policy, dict) and run_policy.get("backoffLimit") is not None:
        return f"raise spec.runPolicy.backoffLimit above {allowed}"
    return f"set shunter.dev/max-restarts to more than {allowed}"


def for_failure(view: JobView, failure: Failure) -> Iterator[str]:
    if failure.reason in POD_REASONS:
        yield POD_REASONS[failure.reason]
    elif failure.lost_connection:
        yield "This pod only lost a peer. Look for the rank that stopped first: {logs}"
    elif failure.cause is Cause.CRASH:
        yield from _for_crash(view, failure)
    elif failure.cause is Cause.HANG:
        yield from _for_hang(view, failure)
    elif failure.cause is Cause.VANISHED:
        yield "Something deleted the pod: a person, a clean-up job, or the removal of its node."
    else:
        yield f"The cluster took the pod. {_for_disruption(view)}"


def _for_crash(view: JobView, failure: Failure) -> Iterator[str]:
    symptom = crash_symptom(failure)
    container = _container_of(view, failure) if symptom else None
    if failure.node_fault:
        yield "The node's GPU or its driver has failed. Tell the cluster's administrator which node it was."
    elif symptom in (CrashSymptom.SHARED_MEMORY, CrashSymptom.BUS_ERROR):
        mounts = (mount.get("mountPath", "").rstrip("/") for mount in (container or {}).get("volumeMounts") or ())
        remedy = "Enlarge the volume there." if "/dev/shm" in mounts else "Mount an emptyDir with medium: Memory there."
        yield f"{CRASH_SYMPTOMS[symptom]} {remedy}"
    elif symptom is CrashSymptom.OUT_OF_MEMORY and container and not _memory_limit(container):
        yield "It has no memory limit of its own, and its node or pod ran out. Request as much memory as it uses."
    elif symptom:
        yield CRASH_SYMPTOMS[symptom]
    elif view.state.terminal and (view.pods is None or any(pod.name == failure.pod for pod in view.pods)):
        yield "Read the whole log: {replica_logs}"


def _container_of(view: JobView, failure: Failure) -> JsonObject | None:
    """The pods of an incomplete or invalid job cannot be rendered."""
    group = next((group for group in view.job.groups if group.name == failure.group and group.size), None)
    if group is None or view.job.blocked_reason or view.job.problems:
        return None
    containers = all_containers(group.render_pod(0, PodRevision())["spec"])
    return next((each for each in containers if each.get("name") == failure.container), None)


def _memory_limit(container: JsonObject) -> object:
    return ((container.get("resources") or {}).get("limits") or {}).get("memory")


def _for_hang(view: JobView, failure: Failure) -> Iterator[str]:
    settings, reasons = view.job.settings, view.state.ledger.failure_reasons
    timeouts = {"silence-timeout": settings.silence_timeout, "progress-timeout": settings.progress_timeout}
    # Which timeout ran out is recorded only for a hang that ended the job.
    names = [name for name, seconds in timeouts.items() if seconds]
    if reasons:
        names = ["silence-timeout" if EndReason.SILENCE_TIMEOUT in reasons else "progress-timeout"]
    if names:
        yield f"If steps are just slow, raise {' or '.join(PREFIX + name for name in names)}."
    if not failure.pod:
        lacks_agent = not settings.needs_agent and _may_set(view, "silence-timeout")
        stacks = " With shunter.dev/silence-timeout, Shunter names it." if lacks_agent else ""
        yield f"Look for a rank that stopped, with NCCL_DEBUG=INFO.{stacks}"


def _for_disruption(view: JobView) -> str:
    settings = view.job.settings
    if not view.state.terminal:
        if settings.checkpoint_signal or not _may_set(view, "checkpoint-signal"):
            return "The job recovers by itself."
        return "The job recovers by itself. With shunter.dev/checkpoint-signal, its ranks are told to save first."
    if settings.max_disruptions is not None:
        return (
            f"The job may outlast {counted(settings.max_disruptions, 'disruption')}; raise shunter.dev/max-disruptions."
        )
    # Every scope but `pod` implies a number of disruptions, so this job has none of those.
    return (
        "To outlast that, save checkpoints, and set shunter.dev/max-disruptions to have that pod replaced, "
        "or shunter.dev/restart-scope to job to restart them all."
    )
