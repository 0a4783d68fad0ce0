"""Recording a job's usage. The stored totals move on only when the bucket, the GPUs held or the attempt changes."""

from collections import Counter
from datetime import datetime

from msgspec.structs import replace

from shunter.controller.api.ledger import Ledger
from shunter.controller.api.state import JobState
from shunter.controller.api.steps import reported_step, with_steps
from shunter.controller.api.usage import Attempt, AttemptEnd, Bucket, Steps, Usage
from shunter.controller.planning.attempts import attempt_end, container_restarts, stalled_since, started_at
from shunter.controller.planning.clocks import latest
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import Snapshot
from shunter.controller.planning.usage import WORKING, count_until, held_gpus, lead_in

ATTEMPTS_KEPT = 16
NODES_KEPT = 16
GRACE_SECONDS = 60
"""For this long after pods have started, or the job has ended, its usage alone is no reason for a status write."""
_NOT_ADMITTED = frozenset({"SchedulingGated", "GangNotAdmitted", "Unschedulable"})


def record_usage(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Ledger:
    """Return the ledger of the job's next state, with its usage. `replicas` are as that state leaves them."""
    ledger = state.ledger
    if snapshot.state.terminal:
        return replace(ledger, usage=ledger.usage and _record_lingering(snapshot, ledger.usage))
    if ledger.usage is None:
        ledger = _begin(snapshot, replicas, state)
    assert ledger.usage, "_begin gives every job a usage"

    steps = with_steps(ledger.usage, ledger.steps, snapshot.unstored_steps)
    usage = _count_pod_starts(snapshot, replicas, state, ledger.usage, steps)
    if end := attempt_end(snapshot, replicas, state, count_until(usage, steps, snapshot.now)):
        usage, steps = _end_attempt(snapshot, state, usage, steps, end), None
    elif ledger.pending_stop or any(replicas.in_phase(ReplicaPhase.FAILED)):
        return ledger  # The verdict will tell whether the time since the last step was a stall.
    usage = _count_until_now(snapshot, replicas, state, usage, steps)
    return replace(ledger, usage=usage, steps=steps) if _is_transition(ledger.usage, usage) else ledger


def _is_transition(old: Usage, new: Usage) -> bool:
    def standing(usage: Usage) -> object:
        attempt = usage.attempts[-1]
        return usage.bucket, usage.gpus, usage.container_restarts, attempt.started_at, attempt.number, attempt.nodes

    return standing(old) != standing(new) or len(old.attempts) != len(new.attempts)


def can_usage_wait(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> bool:
    """Whether a change of usage may wait for the next status write, which can date it by the pods' own times."""
    usage = state.ledger.usage
    if not (usage and snapshot.state.ledger.usage and state.active and len(usage.attempts) == 1):
        return False
    changed_at = latest(started_at(snapshot, replicas, state), *(pod.scheduled_at for pod in snapshot.pods))
    return changed_at is None or snapshot.seconds_since(changed_at) < GRACE_SECONDS


def _begin(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> Ledger:
    """What a job did under an earlier release or another operator is unknown, so it is counted from now."""
    ledger, now, partial = state.ledger, snapshot.now, snapshot.has_status
    start = now if partial else min(snapshot.job.ref.created_at or now, now)
    usage = Usage(
        counted_from=start,
        partial=partial,
        counted_until=start,
        bucket=Bucket.QUEUED if _is_queued(snapshot, state) else Bucket.STARTING,
        gpus=held_gpus(snapshot.pods) if partial else 0,
        container_restarts=container_restarts(replicas),
        attempts=(Attempt(number=ledger.attempt, started_at=start),),
    )
    step = reported_step(snapshot.report, now) if snapshot.report_id != ledger.stale_report else None
    steps = with_steps(usage, None, [step]) if step and started_at(snapshot, replicas, state) else None
    return replace(ledger, usage=_with_nodes(snapshot, usage), steps=steps)


def _is_queued(snapshot: Snapshot, state: JobState) -> bool:
    waiting = state.ledger.waiting
    refused = state.ledger.refusal is not None or (waiting is not None and waiting.reason in _NOT_ADMITTED)
    return state.suspended or (refused and not any(pod.node for pod in snapshot.pods))


def _count_pod_starts(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, usage: Usage, steps: Steps | None
) -> Usage:
    """Count up to each moment at which pods got their GPUs or began to run, since no write may have marked it."""
    arrivals = _gpu_arrivals(snapshot, usage)
    # A job that is known to report its steps is not training until it reports one.
    awaits_start = usage.bucket not in WORKING and not usage.has_steps and steps is None
    running_at = started_at(snapshot, replicas, state) if awaits_start else None
    for moment in sorted({*arrivals, *filter(None, [running_at])}):
        usage = count_until(usage, steps, min(moment, snapshot.now))
        bucket = lead_in(usage) if usage.bucket is Bucket.QUEUED and not state.suspended else usage.bucket
        bucket = Bucket.TRAINING if moment == running_at else bucket
        usage = replace(usage, bucket=bucket, gpus=usage.gpus + arrivals[moment])
    return usage


def _gpu_arrivals(snapshot: Snapshot, usage: Usage) -> Counter[datetime]:
    """Return when the GPUs that are not counted yet were given to their pods. Those are the pods placed last."""
    arrivals: Counter[datetime] = Counter()
    pods = ((pod, pod.scheduled_at or snapshot.now) for pod in snapshot.pods if pod.node and pod.gpus)
    # A short-lived pod may have come and ended since the last write.
    placed = [(moment, pod.gpus) for pod, moment in pods if not pod.ended or moment > usage.counted_until]
    missing = sum(gpus for _, gpus in placed) - usage.gpus
    for moment, gpus in sorted(placed, reverse=True) if missing > 0 else ():
        arrivals[moment] += min(gpus, missing)
        if (missing := missing - gpus) <= 0:
            break
    return arrivals


def _end_attempt(snapshot: Snapshot, state: JobState, usage: Usage, steps: Steps | None, end: AttemptEnd) -> Usage:
    if end.is_fault and steps is None and usage.bucket is Bucket.TRAINING and snapshot.job.settings.progress_pattern:
        usage = replace(usage, bucket=lead_in(usage))  # It fell before the first step that it would have printed.
    stalled_at = stalled_since(snapshot, state, steps) if end.is_fault else None
    usage = count_until(_with_nodes(snapshot, usage), steps, end.at, stalled_at=stalled_at)
    if steps:
        behind = 0 if steps.caught_up_at else usage.furthest_step or 0
        usage = replace(usage, furthest_step=max(steps.last.number, behind))
    attempts = (*usage.attempts[:-1], replace(usage.attempts[-1], end=end))
    if state.terminal:
        return replace(usage, attempts=attempts, bucket=None, gpus=0)
    following = Attempt(number=state.ledger.attempt, started_at=usage.counted_until)
    usage = replace(usage, attempts=(*attempts[1 - ATTEMPTS_KEPT :], following))
    return replace(usage, bucket=lead_in(usage))


def _count_until_now(
    snapshot: Snapshot, replicas: ReplicaStates, state: JobState, usage: Usage, steps: Steps | None
) -> Usage:
    if state.terminal:
        return usage
    gpus = held_gpus(snapshot.pods)
    # A first step would show that the time since the pods' start was no training, so that time is not stored yet.
    if steps or usage.bucket is not Bucket.TRAINING or gpus != usage.gpus:
        usage = count_until(usage, steps, snapshot.now)
    bucket = usage.bucket
    if state.suspended or bucket in (Bucket.QUEUED, Bucket.STARTING):
        bucket = Bucket.QUEUED if _is_queued(snapshot, state) else Bucket.STARTING
    usage = replace(usage, bucket=bucket, gpus=gpus, container_restarts=container_restarts(replicas))
    return _with_nodes(snapshot, usage) if bucket in WORKING else usage


def _with_nodes(snapshot: Snapshot, usage: Usage) -> Usage:
    """Pods may be gone by the time that their attempt ends, so nodes are only ever added."""
    attempt = usage.attempts[-1]
    live = {pod.node for pod in snapshot.pods if pod.node and not pod.terminating}
    if len(live) <= attempt.node_count:
        return usage
    attempt = replace(attempt, nodes=tuple(sorted(live)[:NODES_KEPT]), node_count=len(live))
    return replace(usage, attempts=(*usage.attempts[:-1], attempt))


def _record_lingering(snapshot: Snapshot, usage: Usage) -> Usage:
    """Most jobs' pods take a moment to go. Counting that would cost each of them one more write."""
    gpus = held_gpus(snapshot.pods)
    if usage.bucket is None and gpus and snapshot.seconds_since(usage.counted_until) >= GRACE_SECONDS:
        return replace(usage, bucket=Bucket.LINGERING, gpus=gpus)
    if usage.bucket is None or gpus == usage.gpus:
        return usage
    return replace(count_until(usage, None, snapshot.now), bucket=Bucket.LINGERING if gpus else None, gpus=gpus)


def until_lingering(snapshot: Snapshot, state: JobState) -> float | None:
    usage = state.ledger.usage
    if usage and usage.bucket is None and held_gpus(snapshot.pods):
        return GRACE_SECONDS - snapshot.seconds_since(usage.counted_until)
    return None
