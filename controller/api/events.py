"""The Kubernetes Events that a job gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto


class EventReason(Enum):
    """Something that happens to jobs of every kind. The value is the reason's text, unless the kind has its own."""

    # These two have no text, and so no Event, unless a kind gives them one.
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
    CREATE_FAILED = "FailedCreate{object_kind}"
    DELETED = "SuccessfulDelete{object_kind}"
    DELETE_FAILED = "FailedDelete{object_kind}"
    NAME_TAKEN = "ErrResourceExists"
    STOPPED = "StoppedPod"
    FORCED = "ForceDeletedPod"
    CHECKPOINTING = "Checkpointing"
    SIGNAL_UNCAUGHT = "CheckpointSignalUncaught"
    RESTART_REQUESTED = "RestartRequested"
    OUTDATED = "PodsOutdated"
    NON_FINITE_LOSS = "NonFiniteLoss"

    def text(self, kind: str, overrides: "Mapping[EventReason, str]", object_kind: str = "Pod") -> str:
        template = overrides.get(self, self.value if isinstance(self.value, str) else "")
        return template.format(kind=kind, object_kind=object_kind)


@dataclass(frozen=True, slots=True)
class Event:
    reason: str
    message: str
    warning: bool = False
