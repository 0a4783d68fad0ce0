"""The plan: from a snapshot of one job to its next state and the writes that get there."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import ReplicaId
from shunter.controller.api.ledger import Phase, Waiting
from shunter.controller.api.state import JobState, ReplicaCounts
from shunter.controller.planning.census import Census, counts, take_census
from shunter.controller.planning.creation import Creation, Update, pod_creation, replica_creations, support_writes
from shunter.controller.planning.incidents import fail_job
from shunter.controller.planning.lifecycle import advance, mark_started, phase_of
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import record_launches
from shunter.controller.planning.recovery import open_questions
from shunter.controller.planning.removal import Removals, node_inquiry, overdue_pods, removals
from shunter.controller.planning.snapshot import Inquiry, Snapshot
from shunter.controller.planning.timeouts import startup_inquiries
from shunter.controller.planning.waiting import slow_start_inquiries, why_waiting
from shunter.controller.planning.wake import next_wake


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What goes into the job's status, and when to look again."""

    state: JobState
    replica_counts: Mapping[str, ReplicaCounts]
    wake_in: float | None
    all_launched: bool
    """Every pod that is due has been created."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    report: Report
    store_first: bool
    """Whether the report must be stored before any other write. Only a first start goes ahead without."""
    removals: Removals
    dependent_objects: list[Creation | Update]
    creations: list[Creation]
    reclaims: list[Creation]
    """Pods that exist but are missing from the cache, perhaps because someone has removed our labels."""
    inquiries: list[Inquiry]
    """All that the plan wants to know, answered or not."""
    again: bool
    """An incident takes a sync to itself, so whatever else is due needs another."""
    evidence: frozenset[str]
    """UIDs of the pods in `Snapshot.last_seen` that still await a verdict."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a plan's creates went."""

    launched: Collection[ReplicaId] = ()
    refusal: Waiting | None = None
    invalid: bool = False
    """The refusal says that the object itself is malformed, so trying again is of no use."""
    interrupted: bool = False
    """A write got no clear answer."""


def plan_job(snapshot: Snapshot) -> Plan:
    before = snapshot.state.ledger
    census = take_census(snapshot, before)
    state = advance(snapshot, census)
    if state.ledger.groups != before.groups and (snapshot.pods or before.groups or snapshot.last_seen):
        census = take_census(snapshot, state.ledger)

    dependent_objects = support_writes(snapshot, state)
    creations = replica_creations(snapshot, census, state)
    if not (dependent_objects or creations):
        state = evolve(state, ledger=replace(state.ledger, refusal=None))
    if not (state.terminal or state.suspended or snapshot.job.blocked_reason or any(census.groups.values())):
        state = mark_started(snapshot, state)  # There is no pod whose creation would.

    active = not (state.terminal or state.suspended)
    unseen = census.at(Stage.UNSEEN) if active and not snapshot.job.blocked_reason else ()
    undecided = census.at(Stage.FAILED, Stage.STOPPING) if active else ()
    return Plan(
        report=_report(snapshot, census, state),
        store_first=before.phase is not None or bool(snapshot.pods or snapshot.owned_objects or state.terminal),
        removals=removals(snapshot, census, state),
        dependent_objects=dependent_objects,
        creations=creations,
        reclaims=[
            pod_creation(snapshot, state.ledger, each) for each in unseen if snapshot.answers.get(each.existence)
        ],
        inquiries=_inquiries(snapshot, census, state),
        again=active and state.ledger.incidents != before.incidents,
        evidence=frozenset(replica.pod.uid for replica in undecided if replica.pod),
    )


def _inquiries(snapshot: Snapshot, census: Census, state: JobState) -> list[Inquiry]:
    nodes = list(dict.fromkeys(map(node_inquiry, overdue_pods(snapshot, census))))
    if state.terminal or state.suspended:
        return nodes
    starting = slow_start_inquiries(snapshot, census) + startup_inquiries(snapshot, census, state.ledger)
    return open_questions(snapshot, census) + starting + nodes


def report_after(snapshot: Snapshot, plan: Plan, outcome: Outcome) -> Report:
    """Bring a plan's report up to date with what its creates achieved."""
    state = plan.report.state
    first_start = state.ledger.attempt_started_at is None
    refusal = outcome.refusal or (state.ledger.refusal if outcome.interrupted else None)
    state = evolve(state, ledger=replace(record_launches(state.ledger, outcome.launched), refusal=refusal))
    if outcome.refusal and outcome.invalid and first_start:
        message = f"The job is invalid: {outcome.refusal.message}"
        state = fail_job(snapshot, state, snapshot.job.invalid_reason, message, stop_pods=True)
    elif outcome.launched:
        state = mark_started(snapshot, state)
    return _report(snapshot, take_census(snapshot, state.ledger), state)


def _report(snapshot: Snapshot, census: Census, state: JobState) -> Report:
    job, ledger = snapshot.job, state.ledger
    phase = phase_of(job, census, state)
    ledger = replace(
        ledger,
        phase=phase,
        has_run=ledger.has_run or phase is Phase.RUNNING,
        waiting=why_waiting(snapshot, census, state),
        refusal=None if state.terminal else ledger.refusal,
    )
    state = evolve(state, ledger=ledger)
    replica_counts = {group.name: counts(census, group, ledger) for group in job.groups}
    return Report(
        state=state,
        replica_counts=replica_counts,
        wake_in=next_wake(snapshot, census, state),
        all_launched=not any(
            census.stages[name][Stage.ABSENT] for name in replica_counts if replica_counts[name].unblocked
        ),
    )
