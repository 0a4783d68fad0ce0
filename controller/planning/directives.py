"""What each agent is told. It follows from the stored state and the agents' own, so a new leader goes on with it."""

from collections.abc import Sequence

from msgspec.structs import replace

from shunter.controller.api.agents import Action, Agent, CommandPhase, Directive, SignalDelivery
from shunter.controller.api.description import Job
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
        action = Action.FINISH if state.terminal else _action_after_suspension(snapshot, pods, ledger)
        return {pod.uid: directive(pod, action) for pod in pods}

    # FINISH cannot be taken back, so a pod that the description has merely lost sight of is told nothing.
    current = (each.pod for members in replicas.groups.values() for each in members if each.pod)
    actions = dict.fromkeys((pod.uid for pod in current), Action.FINISH)
    # A job may be resumed while its old pods are still saving.
    retired = [pod for _, pod in replicas.retired]
    saves = any(_is_saving(snapshot.agents.get(pod.uid), ledger, SignalDelivery.SIGNALLED) for pod in retired)
    actions |= dict.fromkeys((pod.uid for pod in retired), Action.CHECKPOINT if saves else Action.FINISH)
    action, finishing = _action(job, ledger), is_finishing(snapshot, replicas)
    for replica in with_agents(replicas):
        is_done = (finishing and replica.command_succeeded) or (replica.pod and replica.pod.terminating)
        if replica.pod and not (is_done and action is Action.RUN):
            actions[replica.pod.uid] = action
    directives = {pod.uid: directive(pod, actions[pod.uid]) for pod in pods if pod.uid in actions}
    # A requested restart lets the ranks save, as a suspension does. Word of the next attempt would stop them at once.
    ending = [pod for pod in retired if (agent := snapshot.agents.get(pod.uid)) and agent.attempt == job.attempt_to_end]
    if ending and job.attempt_to_end is not None:
        action = _action_after_suspension(snapshot, ending, replace(ledger, attempt=job.attempt_to_end))
        directives |= {pod.uid: replace(directive(pod, action), attempt=job.attempt_to_end) for pod in ending}
    return directives


def _action(job: Job, ledger: Ledger) -> Action:
    if ledger.stopping and ledger.stopping.reason is StopReason.HANG:
        return Action.DUMP_STACKS
    if ledger.stopping and job.settings.checkpoint_signal:
        return Action.CHECKPOINT
    return Action.WAIT if ledger.at_barrier else Action.RUN


def _action_after_suspension(snapshot: Snapshot, pods: Sequence[Pod], ledger: Ledger) -> Action:
    """A rank with no handler is spared SIGTERM until FINISH, since the ranks that save may need it."""
    agents = (snapshot.agents.get(pod.uid) for pod in pods)
    saves = any(agent is None or _is_saving(agent, ledger, SignalDelivery.SIGNALLED, None) for agent in agents)
    return Action.CHECKPOINT if saves and snapshot.job.settings.checkpoint_signal else Action.FINISH


def _is_saving(agent: Agent | None, ledger: Ledger, *deliveries: SignalDelivery | None) -> bool:
    if agent is None or agent.attempt != ledger.attempt:
        return False
    return agent.phase is CommandPhase.RUNNING and agent.checkpoint in deliveries
