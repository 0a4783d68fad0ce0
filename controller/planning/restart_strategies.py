"""How a job recovers from a failed pod. There is one strategy for each value of `shunter.dev/restart-scope`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as evolve
from typing import Protocol

from msgspec.structs import replace

from shunter.controller.api.description import Job, PodFailureAction, PodRevision
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.pod_spec import env_vars
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.state import EndReason, JobState
from shunter.controller.api.values import JsonObject
from shunter.controller.planning import recovery
from shunter.controller.planning.agents import with_agents
from shunter.controller.planning.failures import FailedReplica
from shunter.controller.planning.in_place import has_arrived
from shunter.controller.planning.pod_phases import ReplicaPhase
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import Snapshot

ATTEMPT_VARIABLE = "SHUNTER_ATTEMPT"


class RestartStrategy(Protocol):
    fail_fast: bool
    """Whether a pod has failed as soon as it is deleted or one container crashes, before the whole pod has ended."""

    def configure_pod(self, spec: JsonObject, revision: PodRevision) -> None:
        """Add what the strategy needs to the spec of a pod that is being rendered."""

    def recover(
        self, snapshot: Snapshot, replicas: ReplicaStates, state: JobState, failed: Sequence[FailedReplica]
    ) -> JobState:
        """Return the next state. `failed` has the root cause first, and is empty when only a limit may be reached."""

    def blocked_groups(self, job: Job, replicas: ReplicaStates, ledger: Ledger) -> set[str]:
        """Return the groups that must get no new pod yet, because it could join the pods of an earlier attempt."""


class ReplaceFailedPods:
    """Scope `pod`: each failed pod is replaced by itself, and spends its group's budget."""

    fail_fast = False

    def configure_pod(self, spec: JsonObject, revision: PodRevision) -> None:
        pass

    def recover(
        self, snapshot: Snapshot, replicas: ReplicaStates, state: JobState, failed: Sequence[FailedReplica]
    ) -> JobState:
        decisions = recovery.apply_pod_failure_policies(snapshot.job, state.ledger, failed)
        decisions = recovery.enforce_retry_limits(snapshot.job, state.ledger, decisions)
        return recovery.apply_decisions(snapshot, replicas, state, failed, decisions, groups_restart_alone=True)

    def blocked_groups(self, job: Job, replicas: ReplicaStates, ledger: Ledger) -> set[str]:
        # Even in this scope, a failure policy, a hang or a suspension can retire whole groups.
        stopping = {name for (name, _), pod in replicas.retired if pod.generation < ledger.group(name).generation}
        return set(replicas.groups) if stopping and not job.attempts_overlap else stopping


class RecreateAllPods:
    """Scope `job`: all pods are recreated together. That is one incident, however many failed."""

    # The other ranks are stuck from the moment that one trainer dies, so waiting for its pod only wastes their time.
    fail_fast = True

    def configure_pod(self, spec: JsonObject, revision: PodRevision) -> None:
        # If the kubelet restarted a container, that rank would start again while its peers did not.
        spec["restartPolicy"] = "Never"
        for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
            # The variable comes first, so that the user's own variables can refer to it.
            container["env"] = [*env_vars({ATTEMPT_VARIABLE: revision.attempt}), *(container.get("env") or ())]

    def recover(
        self, snapshot: Snapshot, replicas: ReplicaStates, state: JobState, failed: Sequence[FailedReplica]
    ) -> JobState:
        job, ledger = snapshot.job, state.ledger
        decisions = recovery.apply_pod_failure_policies(job, ledger, failed)
        if not decisions or decisions[0][1].action is PodFailureAction.FAIL_INDEX:
            # The job can do without these replicas. Any other failed pod is dealt with in the next sync.
            given_up = recovery.with_action(decisions, PodFailureAction.FAIL_INDEX)
            return recovery.apply_decisions(snapshot, replicas, state, failed, given_up, groups_restart_alone=False)

        root_cause, decision = decisions[0]
        if decision.action is PodFailureAction.FAIL_GROUP:
            decided = job.failure_policy([recovery.group_failure(root_cause, decision)])
            return recovery.apply_failure_policy(snapshot, replicas, state, decided, failed, alone=False)
        charged = decision.action is PodFailureAction.COUNT
        if charged and not recovery.can_restart(job, ledger):
            message, groups = recovery.out_of_restarts(job), [root_cause.replica.group.name]
            return recovery.fail_job(snapshot, state, EndReason.OUT_OF_RESTARTS, message, cause=failed, groups=groups)
        state = evolve(state, ledger=replace(ledger, disruptions=ledger.disruptions + decision.free_disruption))
        return recovery.restart_job(snapshot, replicas, state, failed, charged=charged)

    def blocked_groups(self, job: Job, replicas: ReplicaStates, ledger: Ledger) -> set[str]:
        # A pod that was only scaled away belongs to the present attempt, so nothing waits for it.
        old_attempt_remains = any(
            pod.generation < ledger.group(name).generation or index < len(replicas.groups.get(name, ()))
            for (name, index), pod in replicas.retired
        )
        # A failure that is not decided yet may end the attempt, and with it any pod that was created now.
        undecided = any(replicas.in_phase(ReplicaPhase.FAILED))
        return set(replicas.groups) if old_attempt_remains or undecided else set()


class RestartInPlace(RecreateAllPods):
    """Scope `in-place`: the same decisions as scope `job`, but a restart keeps every pod that it can."""

    def blocked_groups(self, job: Job, replicas: ReplicaStates, ledger: Ledger) -> set[str]:
        if not ledger.at_barrier:
            return super().blocked_groups(job, replicas, ledger)
        # A pod with an agent waits at the barrier, so it may pull its image while the old processes stop.
        running = (each for each in with_agents(replicas) if each.phase is ReplicaPhase.RUNNING)
        stopping = replicas.retired or not all(has_arrived(each, ledger) for each in running)
        return {group.name for group in job.groups if stopping and not group.takes_agent}


STRATEGIES: Mapping[RestartScope, RestartStrategy] = {
    RestartScope.POD: ReplaceFailedPods(),
    RestartScope.JOB: RecreateAllPods(),
    RestartScope.IN_PLACE: RestartInPlace(),
}


def strategy_of(job: Job) -> RestartStrategy:
    return STRATEGIES[job.settings.restart_scope]
