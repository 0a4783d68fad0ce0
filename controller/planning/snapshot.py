"""Everything that a plan may depend on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from shunter.controller.api.description import Job
from shunter.controller.api.options import Options
from shunter.controller.api.owned_objects import OwnedObject, Pod
from shunter.controller.api.state import JobState


class Question(Enum):
    """What the caches cannot tell. Every answer is text, and empty for "no" or "nothing"."""

    POD_EXISTS = auto()
    POD_PAST_PENDING = auto()
    POD_LOG = auto()
    POD_WARNING = auto()
    """The latest Warning event, which is the only place where a failed mount shows."""
    NODE_LOST = auto()


class Inquiry(NamedTuple):
    question: Question
    name: str
    """Of the pod or the node."""
    instance: str = ""
    """Tells apart successive pods of one name."""
    container: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    job: Job
    state: JobState
    now: datetime
    options: Options = field(default_factory=Options)
    pods: Collection[Pod] = ()
    owned_objects: Collection[OwnedObject] = ()

    last_seen: Mapping[str, Pod] = field(default_factory=dict)
    """By UID, the most telling state of pods that are being deleted or are gone."""
    answers: Mapping[Inquiry, str] = field(default_factory=dict)
    reused: Collection[tuple[str, str]] = ()
    """Kind and name of supports that exist without belonging to the job."""

    present_since: datetime | None = None
    """Since when we have been running and in touch with the API server, without a break. None if we are not."""
    report: str = ""
    """Identifies the stored progress report, if there is one."""
    progressed_at: datetime | None = None
    """When we last saw that report change."""

    def seconds_since(self, moment: datetime) -> float:
        return (self.now - moment).total_seconds()
