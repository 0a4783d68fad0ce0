"""Well-known troubles that Kubernetes and training code report only as text. This is the one place that reads it."""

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


def wait_symptoms(message: str) -> list[WaitSymptom]:
    return [symptom for symptom in WaitSymptom if symptom.value.lower() in message.lower()]


def crash_symptom(failure: Failure) -> CrashSymptom | None:
    if failure.exit_code in _EXIT_CODES_OF_COMMAND_NOT_RUN:
        return CrashSymptom.COMMAND_NOT_RUN
    text = f"{failure.reason} {failure.signal} {failure.message} {failure.log}".lower()
    return next((symptom for symptom in CrashSymptom if symptom.value.lower() in text), None)
