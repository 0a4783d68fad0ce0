"""What to try, for each reason that a job waits, fails or loses a pod. Words in braces become commands."""

from collections.abc import Iterator

from shunter.controller.api.ledger import Cause, Failure, Waiting
from shunter.controller.api.state import EndReason, TerminalCondition

STOP_LEFTOVERS = "Delete the job to free them. With cleanPodPolicy: Running, pods stop when their job ends."
NO_OPERATOR = (
    "Check that the operator runs, that its --namespace and --enable-scheme cover this job, and what its log says."
)
_MEND = "Mend the field named above; `{program} lint FILE` finds such faults without a cluster."
_REFUSED = "The API server or an admission policy refuses it. Change the pod template as the message says."
_RETRIES = "Mend the first failure. If it was chance, allow more retries with backoffLimit."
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
    "CrashLoopBackOff": "Read how the last run ended: {previous_logs}",
    "NodeLost": "Kubernetes evicts the pods in about five minutes. If the node is gone for good, have it deleted.",
    "StuckTerminating": "Look for finalizers on that pod. If its node is gone for good, delete the pod with --force.",
    "Terminating": _NO_ACTION,
    "BackOff": "The delay grows while pods keep failing soon after they start. Mend the failure.",
    "Dependency": "Follow the step that it waits for: {follow}",
    "RuntimeNotFound": "Create the runtime, or submit again with one from `kubectl get clustertrainingruntimes`.",
    "RuntimeSnapshotInvalid": "Delete that ConfigMap; the operator copies the runtime again.",
    "StatusServerUnavailable": "The operator has no certificate for progress reports. Tell its administrator.",
    "ErrResourceExists": "Delete the object that holds the name, or give the job another name.",
    "TrainJobResourcesCreationFailed": _REFUSED,
    "FailedCreate": _REFUSED,
    EndReason.INVALID: _MEND,
}
# A phrase of the message that says more than its reason.
_WAITING_FOR = {
    "exceeded quota": "The namespace's quota is spent. Ask for less, or wait for other jobs to end: {quota}",
    "failed quota": "The namespace has a quota, so every container needs the requests and limits named above.",
    "violates PodSecurity": "Give the pod template the securityContext that the namespace's Pod Security level asks.",
    "Insufficient": "No node has that much free. Ask for less per pod, or wait for other jobs to end.",
    "untolerated taint": "Add a toleration for the taint of the nodes that you want.",
    "persistentvolumeclaim": "Check that the claim exists and is bound: {claims}",
}

_ENDED_WITH = {
    "is invalid": _MEND,
    "deadline": "Raise activeDeadlineSeconds, or save checkpoints and go on in a new job.",
    "did not all start": "Clear what held the pods, or raise the annotation shunter.dev/startup-timeout.",
    "restartPolicy is Never": "To have failed pods tried again, use restartPolicy OnFailure with a backoffLimit.",
    "restartPolicy ExitCode": "Under restartPolicy ExitCode, only codes from 128 up are tried again.",
    "backoff limit": _RETRIES,
    "may not restart": _RETRIES,
    "has used its": "Mend the first failure. If it was chance, raise backoffLimit, or the runtime's maxRestarts.",
}

CAUSES = {
    Cause.CRASH: "If its pod was kept, read the whole log: {replica_logs}",
    Cause.DISRUPTION: "The cluster took the pod. To outlast that, save checkpoints and set shunter.dev/restart-scope.",
    Cause.VANISHED: "Something deleted the pod: a person, a clean-up job, or the removal of its node.",
    Cause.HANG: "Look for a rank that stopped, with NCCL_DEBUG=INFO. If steps are just slow, raise progress-timeout.",
}
_CRASHED_WITH = {
    "OOMKilled": "It went over its memory limit. Raise the limit, or use fewer data loader workers.",
    "CUDA out of memory": "The GPU's memory is full. Use smaller batches, mixed precision or gradient checkpointing.",
    "Evicted": "The node ran short. Request as much memory and ephemeral storage as the pod uses.",
    "shared memory": "Mount an emptyDir with medium: Memory at /dev/shm.",
    "SIGBUS": "Often /dev/shm is too small. Mount an emptyDir with medium: Memory there.",
    "SIGKILL": "Something killed it, most often for lack of memory.",
    "SIGSEGV": "Native code crashed. PYTHONFAULTHANDLER=1 prints where.",
    "No space left on device": "A disk is full. Write checkpoints and caches to a volume.",
    "ModuleNotFoundError": "The image lacks that package.",
    "StartError": "The command could not start. Check that it exists in the image.",
    "exec format error": "The image is built for another processor than the node's.",
}
_COMMAND_NOT_RUN = (126, 127)


def for_waiting(waiting: Waiting) -> list[str]:
    from_cluster = waiting.reason == "Unschedulable" or _REFUSED in _general(waiting)
    return (_matching(_WAITING_FOR, waiting.message) if from_cluster else []) or _general(waiting)


def _general(waiting: Waiting) -> list[str]:
    general = (advice for reason, advice in WAITING.items() if waiting.reason.startswith(reason))
    return [next(general, "The pods' events say more: {describe_pods}")]


def for_ending(terminal: TerminalCondition, quoted: str) -> list[str]:
    """v1 kinds give every failure the same reason, so this goes by the message, less the pod's words in it."""
    message = terminal.message.removesuffix(quoted)
    return _matching(_ENDED_WITH, message)[:1] + _matching(_WAITING_FOR, message)


def for_failure(failure: Failure, *, final: bool) -> Iterator[str]:
    """Unless the failure was `final`, its pod has moved on, and its log with it."""
    if failure.lost_connection:
        yield "This pod only lost a peer. Look for the rank that stopped first: {logs}"
        return
    known = _matching(_CRASHED_WITH, f"{failure.reason} {failure.signal} {failure.message} {failure.log}")
    if failure.cause is not Cause.CRASH:
        yield CAUSES[failure.cause]
    elif failure.exit_code in _COMMAND_NOT_RUN:
        yield _CRASHED_WITH["StartError"]
    elif known:
        yield known[0]
    elif final:
        yield CAUSES[failure.cause]


def _matching(table: dict[str, str], text: str) -> list[str]:
    return list(dict.fromkeys(advice for phrase, advice in table.items() if phrase.lower() in text.lower()))
