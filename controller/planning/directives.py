"""What each agent is told. It follows from the stored state alone, so any leader tells an agent the same."""

from shunter.controller.api.agents import Action, Directive
from shunter.controller.api.ledger import Ledger, StopReason
from shunter.controller.api.owned_objects import Pod
from shunter.controller.api.state import JobState
from shunter.controller.planning.agents import is_finishing, restart_grace, with_agents
from shunter.controller.planning.replicas import ReplicaStates
from shunter.controller.planning.snapshot import Snapshot


def plan_directives(snapshot: Snapshot, replicas: ReplicaStates, state: JobState) -> dict[str, Directive]:
    job, ledger = snapshot.job, state.ledger
    pods = [pod for pod in snapshot.pods if pod.agent_mode and not pod.ended]
    if not pods:
        return {}

    def directive(pod: Pod, action: Action) -> Directive:
        return Directive(
            attempt=ledger.attempt,
            action=action,
            restart_grace_seconds=restart_grace(job, ledger, pod),
            checkpoint_signal=job.settings.checkpoint_signal,
            progress_pattern=job.settings.progress_pattern,
        )

    if not state.active:
        saves = state.terminal is None and job.settings.checkpoint_signal
        return {pod.uid: directive(pod, Action.CHECKPOINT if saves else Action.FINISH) for pod in pods}

    # FINISH cannot be taken back, so a pod that the description has merely lost sight of is told nothing.
    accounted = [pod for _, pod in replicas.retired]
    accounted += (each.pod for members in replicas.groups.values() for each in members if each.pod)
    actions = dict.fromkeys((pod.uid for pod in accounted), Action.FINISH)
    action, finishing = _action(ledger), is_finishing(job, replicas)
    for replica in with_agents(replicas):
        is_done = (finishing and replica.command_succeeded) or (replica.pod and replica.pod.terminating)
        if replica.pod and not (is_done and action is Action.RUN):
            actions[replica.pod.uid] = action
    return {pod.uid: directive(pod, actions[pod.uid]) for pod in pods if pod.uid in actions}


def _action(ledger: Ledger) -> Action:
    if stop := ledger.stopping:
        return Action.DUMP_STACKS if stop.reason is StopReason.HANG else Action.CHECKPOINT
    return Action.WAIT if ledger.at_barrier else Action.RUN
