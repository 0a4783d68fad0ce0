"""Edits to a running job. A pod cannot be changed, so an edit reaches only the pods that are created after it."""

from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import Group, Job
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.owned_objects import digest
from shunter.controller.api.state import JobState
from shunter.controller.api.values import counted
from shunter.controller.planning.ledger_updates import record_new_pods, with_next_attempt
from shunter.controller.planning.pod_phases import LIVE
from shunter.controller.planning.replicas import ReplicaStates, groups_to_restart
from shunter.controller.planning.snapshot import Snapshot


def pod_digest(job: Job, group: Group) -> str:
    """Identify what the user has asked of a group's pods.

    Pods keep it, so it must be the same in every release. That is why it is not taken of the rendered pod.
    """
    settings = job.settings
    return digest({"spec": _respelt(group.pod_inputs), "scope": settings.restart_scope, "agent": settings.needs_agent})


def _respelt(value: object) -> object:
    """A write through Go's types adds empty fields and puts amounts in quotes, and is no edit."""
    if isinstance(value, dict):
        return {key: within for key, each in value.items() if (within := _respelt(each))}
    if isinstance(value, list):
        return [_respelt(each) for each in value]
    return str(value) if value else ""


def count_outdated_pods(job: Job, replicas: ReplicaStates, state: JobState) -> int:
    """A pod that an earlier release or another operator created has no digest, and counts as up to date."""
    if not state.active or job.blocked_reason:
        return 0
    stamped = [(each.group.name, each.pod.digest) for each in replicas.in_phase(*LIVE) if each.pod and each.pod.digest]
    current = {group.name: pod_digest(job, group) for group in job.groups} if stamped else {}
    return sum(found != current[name] for name, found in stamped)


def outdated_message(pods: int) -> str:
    return f"An edit has not reached {counted(pods, 'running pod')}. It would take effect when a pod is next replaced"


def is_restart_requested(job: Job, ledger: Ledger) -> bool:
    """While the description is incomplete the request waits, since the pods that it deletes could not be created."""
    return job.attempt_to_end == ledger.attempt and job.blocked_reason is None


def restart_on_request(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> JobState:
    """Nothing has failed, so there is no incident and no backoff, and the pods get their whole grace period."""
    names = groups_to_restart(snapshot.job, replicas)
    ledger = record_new_pods(state.ledger, replicas, names, snapshot.now)
    groups = {name: replace(ledger.group(name), replacing=frozenset(), backoff=None) for name in names}
    ledger = replace(ledger, groups=ledger.groups | groups, unexplained_since=None)
    return evolve(state, ledger=with_next_attempt(snapshot, ledger))


def was_restarted_on_request(job: Job, before: Ledger, after: Ledger) -> bool:
    return job.attempt_to_end == before.attempt < after.attempt and after.restarts == before.restarts
