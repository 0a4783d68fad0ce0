"""Well-known troubles that Kubernetes and training code report only as text. This is the one place that reads it."""

import re
from enum import Enum, StrEnum, auto
from functools import lru_cache

from shunter.controller.api.ledger import Failure


class WaitSymptom(StrEnum):
    """What the API server or the scheduler holds against a job's pods. The ledger stores these values."""

    QUOTA_EXCEEDED = "QuotaExceeded"
    QUOTA_NEEDS_REQUESTS = "QuotaNeedsRequests"
    POD_SECURITY = "PodSecurity"
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    NODES_CORDONED = "NodesCordoned"
    NODES_UNHEALTHY = "NodesUnhealthy"
    NO_NODES = "NoNodes"
    TAINT = "Taint"
    NODE_SELECTOR = "NodeSelector"
    POD_AFFINITY = "PodAffinity"
    HOST_PORTS = "HostPorts"
    VOLUME_CLAIM = "VolumeClaim"
    VOLUME_LOCATION = "VolumeLocation"


class CrashSymptom(Enum):
    OUT_OF_MEMORY = auto()
    OVER_STORAGE_LIMIT = auto()
    PAST_POD_DEADLINE = auto()
    OUT_OF_GPU_MEMORY = auto()
    SHARED_MEMORY = auto()
    BUS_ERROR = auto()
    KILLED = auto()
    SEGMENTATION_FAULT = auto()
    DISK_FULL = auto()
    MISSING_MODULE = auto()
    COMMAND_NOT_RUN = auto()
    WRONG_ARCHITECTURE = auto()


_REFUSALS = {
    WaitSymptom.QUOTA_EXCEEDED: "exceeded quota: ",
    WaitSymptom.QUOTA_NEEDS_REQUESTS: "failed quota: ",
    WaitSymptom.POD_SECURITY: "violates PodSecurity ",
}
_TAINTED = r"node\(s\) had (untolerated )?taint"
# The scheduler gives one clause for each reason. The first pattern that a clause begins with counts, so that a name
# within it, such as a taint's, is never taken for a reason.
_SCHEDULER_CLAUSES: dict[str, WaitSymptom | None] = {
    r"Insufficient |Too many pods": WaitSymptom.INSUFFICIENT_RESOURCES,
    rf"node\(s\) were unschedulable|{_TAINTED} \{{node\.kubernetes\.io/unschedulable": WaitSymptom.NODES_CORDONED,
    rf"{_TAINTED} \{{node\.kubernetes\.io/": WaitSymptom.NODES_UNHEALTHY,
    # Nearly every cluster has these nodes, and training does not belong on them.
    rf"{_TAINTED} \{{(node-role\.kubernetes\.io/(control-plane|master)|CriticalAddonsOnly)": None,
    _TAINTED: WaitSymptom.TAINT,
    r"no nodes available": WaitSymptom.NO_NODES,
    r"node\(s\) didn't match Pod's node affinity": WaitSymptom.NODE_SELECTOR,
    r"node\(s\) didn't (match pod|satisfy existing pods) ": WaitSymptom.POD_AFFINITY,
    r"node\(s\) didn't have free ports": WaitSymptom.HOST_PORTS,
    r"persistentvolumeclaim |pod has unbound|node\(s\) didn't find available persistent": WaitSymptom.VOLUME_CLAIM,
    r"node\(s\) (had volume node affinity|didn't match PersistentVolume's)": WaitSymptom.VOLUME_LOCATION,
}

_BY_REASON = {
    "OOMKilled": CrashSymptom.OUT_OF_MEMORY,
    "Evicted": CrashSymptom.OVER_STORAGE_LIMIT,
    "DeadlineExceeded": CrashSymptom.PAST_POD_DEADLINE,
}
_BY_ERROR = {
    r"(CUDA|HIP)( error:)? out of memory": CrashSymptom.OUT_OF_GPU_MEMORY,
    r"(out of|insufficient|allocate) shared memory|shared memory segment|file </torch_": CrashSymptom.SHARED_MEMORY,
    r"No space left on device": CrashSymptom.DISK_FULL,
    r"ModuleNotFoundError": CrashSymptom.MISSING_MODULE,
    r"exec format error": CrashSymptom.WRONG_ARCHITECTURE,
}
_BY_SIGNAL = {
    "SIGBUS": CrashSymptom.BUS_ERROR,
    "SIGKILL": CrashSymptom.KILLED,
    "SIGSEGV": CrashSymptom.SEGMENTATION_FAULT,
}
_LAST_LINES = 5
_EXIT_CODES_OF_COMMAND_NOT_RUN = (126, 127)
# Errors that no training code can cause. "Illegal memory access" and "out of memory" are not among them.
_HARDWARE_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|double.bit ECC|fallen off the bus|GPU is lost|GPU requires reset"
    r"|CUDA-capable device\(s\) is/are busy or unavailable|system not yet initialized"
    r"|Driver/library version mismatch|nvidia-container-cli: (initialization|detection|device) error"
    r"|Xid\b[^:\n]{0,12}(:[0-9a-f:.]{1,12}\))?:? (48|63|64|74|79|94|95|119|120)\b",
    re.IGNORECASE,
)


def names_hardware_fault(log: str) -> bool:
    return _HARDWARE_FAULT.search(log) is not None


def refusal_symptoms(message: str) -> tuple[WaitSymptom, ...]:
    return tuple(symptom for symptom, phrase in _REFUSALS.items() if phrase in message)


@lru_cache(maxsize=256)
def scheduling_symptoms(causes: str) -> tuple[WaitSymptom, ...]:
    """`causes` is the scheduler's list of reasons, without its counts of nodes. A job's pods mostly share it."""
    found = (
        next((symptom for pattern, symptom in _SCHEDULER_CLAUSES.items() if re.match(pattern, clause)), None)
        for clause in causes.split(", ")
    )
    return tuple(dict.fromkeys(filter(None, found)))


def crash_symptom(failure: Failure) -> CrashSymptom | None:
    """What the kubelet recorded comes first. Of the log only the last error counts, since earlier ones passed."""
    if symptom := _BY_REASON.get(failure.reason):
        return symptom
    if failure.signal in ("SIGKILL", "SIGSEGV"):
        return _BY_SIGNAL[failure.signal]
    last_words = _last_words(failure)
    if symptom := next(
        (each for error, each in _BY_ERROR.items() if re.search(error, last_words, re.IGNORECASE)), None
    ):
        return symptom
    if failure.reason == "StartError" or failure.exit_code in _EXIT_CODES_OF_COMMAND_NOT_RUN:
        return CrashSymptom.COMMAND_NOT_RUN
    return _BY_SIGNAL.get(failure.signal)


def _last_words(failure: Failure) -> str:
    if not failure.message:
        return "\n".join(failure.log.split("\n")[-_LAST_LINES:])
    # An error's message may go on over the lines after its first.
    _, error, rest = failure.log.rpartition(failure.message)
    return error + rest if error else failure.message
