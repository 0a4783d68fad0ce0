"""Answering failed pods: replace them, restart the job, or fail it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.description import (
    FailureDecision,
    FailurePolicyAction,
    GroupFailure,
    GroupFailureReason,
    PodFailureAction,
)
from shunter.controller.api.ledger import Cause, Failure, Ledger
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import counted
from shunter.controller.planning.census import Census, Replica
from shunter.controller.planning.first_cause import Casualty, examine, in_order_of_blame, log_inquiries, silent_peer
from shunter.controller.planning.incidents import fail_job, incident_of, with_incident
from shunter.controller.planning.outcome import Stage
from shunter.controller.planning.records import record_abandonment, record_replacements
from shunter.controller.planning.restart import can_restart, gang, out_of_restarts, restart
from shunter.controller.planning.rulings import OUT_OF_RETRIES, Ruling, crash_looping, group_failure, rule_on
from shunter.controller.planning.snapshot import Inquiry, Snapshot

WAIT_FOR_CAUSE_SECONDS = 10


def open_questions(snapshot: Snapshot, census: Census) -> list[Inquiry]:
    """What we need to know before we judge anything."""
    missing = (each for each in census.at(Stage.UNSEEN, Stage.FAILED) if each.pod is None)
    return [*(each.existence for each in missing), *log_inquiries(snapshot, census.at(Stage.FAILED))]


def recover(snapshot: Snapshot, census: Census, state: JobState) -> JobState:
    if any(inquiry not in snapshot.answers for inquiry in open_questions(snapshot, census)):
        return state
    casualties = in_order_of_blame(examine(snapshot, replica) for replica in census.at(Stage.FAILED))
    only_victims = bool(casualties) and casualties[0].failure.lost_connection
    if only_victims and (peer := silent_peer(snapshot, census.at(Stage.RUNNING))):
        casualties, only_victims = [peer, *casualties], False

    rulings = list(rule_on(snapshot, state.ledger, casualties))
    if snapshot.job.settings.restarts_together and rulings and rulings[0].action is not PodFailureAction.FAIL_INDEX:
        decided = _recover_gang(snapshot, census, state, rulings[0], casualties)
    else:
        decided = _recover_pods(snapshot, census, state, rulings)

    drastic = decided.terminal or decided.ledger.attempt > state.ledger.attempt
    if only_victims and drastic and any(census.at(Stage.RUNNING, Stage.STOPPING)):
        # The pod that brought them down may still be exiting, and it decides both the verdict and the explanation.
        since = state.ledger.unexplained_since or snapshot.now
        if snapshot.seconds_since(since) < WAIT_FOR_CAUSE_SECONDS:
            return evolve(state, ledger=replace(state.ledger, unexplained_since=since))
    return evolve(decided, ledger=replace(decided.ledger, unexplained_since=None))


def _recover_gang(
    snapshot: Snapshot, census: Census, state: JobState, first: Ruling, casualties: Sequence[Casualty]
) -> JobState:
    """One incident, however many pods fell, judged by its first cause."""
    job = snapshot.job
    if first.action is PodFailureAction.FAIL_GROUP:
        return _respond(snapshot, census, state, job.failure_policy([first.as_group_failure()]), casualties)
    charged = first.action is PodFailureAction.COUNT
    if charged and not can_restart(job, state.ledger):
        failed = [first.replica.group.name]
        return fail_job(
            snapshot, state, EndReason.OUT_OF_RESTARTS, out_of_restarts(job), cause=casualties, groups=failed
        )
    state = evolve(state, ledger=replace(state.ledger, disruptions=state.ledger.disruptions + first.free_disruption))
    return restart(snapshot, census, state, gang(job, census), casualties, charged=charged)


def _recover_pods(snapshot: Snapshot, census: Census, state: JobState, rulings: Sequence[Ruling]) -> JobState:
    job = snapshot.job
    casualties = [ruling.casualty for ruling in rulings]
    abandoned = [ruling for ruling in rulings if ruling.action is PodFailureAction.FAIL_INDEX]
    ledger = _abandon(snapshot, state.ledger, abandoned)
    if job.settings.restarts_together:
        rulings = abandoned  # Any others make an incident of their own in the next sync.

    failures = [ruling.as_group_failure() for ruling in rulings if ruling.action is PodFailureAction.FAIL_GROUP]
    if looping := crash_looping(snapshot, census):
        casualties = in_order_of_blame([*casualties, *(examine(snapshot, each, restarted=True) for each in looping)])
        failures += [GroupFailure(each.group.name, OUT_OF_RETRIES.reason, OUT_OF_RETRIES.message) for each in looping]
    unfinished = (group for group in job.groups if group.name not in census.complete)
    failures += filter(None, (group_failure(snapshot, census, ledger, group) for group in unfinished))

    state = evolve(state, ledger=ledger)
    if failures and (response := job.failure_policy(_one_per_group(failures))).action is not FailurePolicyAction.IGNORE:
        return _respond(snapshot, census, state, response, casualties)
    retried = [ruling for ruling in rulings if ruling.action in (PodFailureAction.COUNT, PodFailureAction.IGNORE)]
    return evolve(state, ledger=_replace_pods(snapshot, ledger, retried))


def _one_per_group(failures: Sequence[GroupFailure]) -> list[GroupFailure]:
    first: dict[str, GroupFailure] = {}
    for failure in failures:
        first.setdefault(failure.group, failure)
    return list(first.values())


def _abandon(snapshot: Snapshot, ledger: Ledger, rulings: Sequence[Ruling]) -> Ledger:
    if not rulings:
        return ledger
    indexes = defaultdict(list)
    for ruling in rulings:
        indexes[ruling.replica.group.name].append(ruling.replica.index)
    groups = {name: record_abandonment(ledger.group(name), lost) for name, lost in indexes.items()}
    response = f"Went on without {counted(len(rulings), 'replica')}"
    incident = incident_of(snapshot, ledger, [ruling.casualty for ruling in rulings], response)
    return replace(with_incident(ledger, incident), groups=ledger.groups | groups)


def _replace_pods(snapshot: Snapshot, ledger: Ledger, rulings: Sequence[Ruling]) -> Ledger:
    if not rulings:
        return ledger
    failed: dict[str, list[tuple[Replica, bool]]] = defaultdict(list)
    for ruling in rulings:
        failed[ruling.replica.group.name].append((ruling.replica, ruling.action is PodFailureAction.COUNT))
    groups = {name: record_replacements(ledger.group(name), each, snapshot.now) for name, each in failed.items()}
    charges = Counter(ruling.replica.group.budget for ruling in rulings if ruling.action is PodFailureAction.COUNT)
    casualties = [ruling.casualty for ruling in rulings]
    incident = incident_of(snapshot, ledger, casualties, f"Replaced {counted(len(rulings), 'pod')}")
    return replace(
        with_incident(ledger, incident, (casualty.failure.cause for casualty in casualties)),
        groups=ledger.groups | groups,
        retries=dict(Counter(ledger.retries) + charges),
        disruptions=ledger.disruptions + sum(ruling.free_disruption for ruling in rulings),
    )


def _respond(
    snapshot: Snapshot, census: Census, state: JobState, response: FailureDecision, casualties: Sequence[Casualty]
) -> JobState:
    job, failure = snapshot.job, response.failure
    message = f"{failure.group}: {failure.message}"
    cause: Sequence[Casualty] | Failure = casualties
    if failure.reason == GroupFailureReason.DEADLINE:
        cause = ()
    elif not casualties and state.ledger.incidents:
        cause = state.ledger.incidents[-1].first

    if response.action is FailurePolicyAction.FAIL:
        return fail_job(snapshot, state, response.reason, message, cause=cause, groups=[failure.group])
    if response.charged and not can_restart(job, state.ledger):
        message = f"{out_of_restarts(job)}. {message}"
        return fail_job(snapshot, state, EndReason.OUT_OF_RESTARTS, message, cause=cause, groups=[failure.group])
    whole_job = response.action is FailurePolicyAction.RESTART_JOB or job.settings.restarts_together
    return restart(
        snapshot,
        census,
        state,
        list(census.groups) if whole_job else [failure.group],
        cause or Failure(cause=Cause.CRASH, group=failure.group, message=message),
        charged=response.charged,
        whole_job=whole_job,
        policy=response.reason,
    )
