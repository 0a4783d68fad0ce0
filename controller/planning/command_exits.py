"""An agent outlives its command, so the kubelet sees no exit. This says which of the exits that agents report count."""

from signal import SIGTERM

from msgspec.structs import replace

from shunter.controller.api.agents import Agent, AgentMode, CommandExit, SignalDelivery
from shunter.controller.api.ledger import Ledger
from shunter.controller.api.owned_objects import Container, ContainerState, Exit, Pod
from shunter.controller.planning.pod_status import has_exited

_STOPPED_BY_US = 128 + SIGTERM


def _own_exit(agent: Agent | None, ledger: Ledger) -> CommandExit | None:
    """A command that belongs to an earlier attempt, or that someone is stopping, did not end by itself."""
    if agent is None or agent.attempt < ledger.attempt or agent.terminating or ledger.stopping:
        return None
    return agent.exit


def command_succeeded(agent: Agent | None, ledger: Ledger) -> bool:
    exit_ = _own_exit(agent, ledger)
    return bool(agent and exit_ and exit_.code == 0 and agent.checkpoint is not SignalDelivery.SIGNALLED)


def with_failed_command(pod: Pod, container: str, agent: Agent | None, ledger: Ledger) -> Pod | None:
    """Return the pod as it would look had its container exited with the command, or None if that has not failed."""
    exit_ = _own_exit(agent, ledger)
    if agent is None or exit_ is None or pod.ended or has_exited(pod, container):
        return None
    # An agent that exits with its command leaves the word to the kubelet, which may restart the container.
    if agent.checkpoint is not SignalDelivery.SIGNALLED and not (exit_.code and pod.agent_mode == AgentMode.IN_PLACE):
        return None
    reason = "OOMKilled" if exit_.out_of_memory else "Error"
    ended = Exit(exit_.code or _STOPPED_BY_US, reason, finished_at=exit_.at, started_at=agent.started_at)
    others = (each for each in pod.containers if each.name != container)
    return replace(pod, containers=(Container(container, state=ContainerState(terminated=ended)), *others))
