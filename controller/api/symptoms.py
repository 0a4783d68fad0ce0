"""Well-known troubles that Kubernetes and training code report only as text. This is the one place that reads it."""

import re
from enum import Enum

from shunter.controller.api.ledger import Failure


class WaitSymptom(Enum):
    """Each value is a phrase of the API server's or the scheduler's."""

    QUOTA_EXCEEDED = "exceeded quota"
    QUOTA_NEEDS_REQUESTS = "failed quota"
    POD_SECURITY = "violates PodSecurity"
    INSUFFICIENT_RESOURCES = "Insufficient"
    TAINT = "untolerated taint"
    VOLUME_CLAIM = "persistentvolumeclaim"


class CrashSymptom(Enum):
    """Each value is a phrase of the kubelet's or of a log. An earlier one says more than a later one."""

    OUT_OF_MEMORY = "OOMKilled"
    OUT_OF_GPU_MEMORY = "CUDA out of memory"
    EVICTED = "Evicted"
    SHARED_MEMORY = "shared memory"
    BUS_ERROR = "SIGBUS"
    KILLED = "SIGKILL"
    SEGMENTATION_FAULT = "SIGSEGV"
    DISK_FULL = "No space left on device"
    MISSING_MODULE = "ModuleNotFoundError"
    COMMAND_NOT_RUN = "StartError"
    WRONG_ARCHITECTURE = "exec format error"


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


def wait_symptoms(message: str) -> list[WaitSymptom]:
    return [symptom for symptom in WaitSymptom if symptom.value.lower() in message.lower()]


def crash_symptom(failure: Failure) -> CrashSymptom | None:
    if failure.exit_code in _EXIT_CODES_OF_COMMAND_NOT_RUN:
        return CrashSymptom.COMMAND_NOT_RUN
    text = f"{failure.reason} {failure.signal} {failure.message} {failure.log}".lower()
    return next((symptom for symptom in CrashSymptom if symptom.value.lower() in text), None)
