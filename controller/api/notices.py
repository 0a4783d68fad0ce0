"""The Kubernetes events that a job gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class Topic(Enum):
    """A thing that happens to jobs of every kind. The value is the event's reason; `{kind}` is filled in."""

    # These two get no event unless a kind names one.
    RUNNING = auto()
    DISRUPTED = auto()

    SUCCEEDED = "{kind}Succeeded"
    FAILED = "{kind}Failed"
    RESTARTING = "{kind}Restarting"
    SUSPENDED = "{kind}Suspended"
    RESUMED = "{kind}Resumed"
    INVALID = "{kind}FailedValidation"
    EXITED = "ExitedWithCode"
    CREATED = "SuccessfulCreatePod"
    CREATE_FAILED = "FailedCreate{child}"
    DELETED = "SuccessfulDelete{child}"
    DELETE_FAILED = "FailedDelete{child}"
    NAME_TAKEN = "ErrResourceExists"
    STOPPED = "StoppedPod"
    FORCED = "ForceDeletedPod"

    def reason(self, kind: str, overrides: "Mapping[Topic, str]", child: str = "Pod") -> str:
        return overrides.get(self, self.value if isinstance(self.value, str) else "").format(kind=kind, child=child)


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str
    message: str
    warning: bool = False
