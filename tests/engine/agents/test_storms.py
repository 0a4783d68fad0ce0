"""A few storms with agents, and the proof that their checks can fail."""

import pytest

from shunter.controller.agents.admission import Admission, Admitted
from shunter.controller.agents.messages import AgentRefusedError
from shunter.controller.agents.registry import AgentRegistry
from shunter.controller.planning import in_place
from tests.chaos.agent_storm import agent_storm
from tests.support.invariants import Invariant


async def believe_anyone(admission, target, token):
    """Take whoever is refused for one of the job's own pods."""
    try:
        return await admit(admission, target, token)
    except AgentRefusedError:
        if pod := admission._find_pod(target.namespace, f"{target.name}-master-0"):
            return Admitted(pod, job_finished=False)
        raise


async def never_refuse(*_):
    pass


admit = Admission.admit
BROKEN_GUARDS = {
    "no barrier": (Invariant.NO_OVERLAP, (in_place, "_may_release", lambda *_: True), ["crash"], ()),
    "strangers are believed": (
        Invariant.RETRIES,
        (Admission, "admit", believe_anyone),
        ["hang"],
        ("forge_messages",),
    ),
    "a forced-out pod trains on": (
        Invariant.RIGHT_END,
        (Admission, "_refuse_if_gone", never_refuse),
        ["cut_network"],
        (),
    ),
    "agents are remembered": (
        Invariant.NO_MEMORY_LEAK,
        (AgentRegistry, "_forget", lambda *_: None),
        ["crash"],
        (),
    ),
}


@pytest.mark.parametrize("seed", [0, 2])
def test_the_invariants_hold_in_a_storm_with_agents(seed):
    agent_storm(seed).assert_clean(f"make chaos ARGS='-k agents --chaos-seed={seed} --chaos-agent-seeds=1'")


@pytest.mark.parametrize(("invariant", "guard", "steps", "mishaps"), BROKEN_GUARDS.values(), ids=BROKEN_GUARDS)
def test_a_check_fails_once_its_guard_is_broken(monkeypatch, invariant, guard, steps, mishaps):
    def broken_invariants():
        result = agent_storm(1, steps, seconds=60, fault_rate=0, mishaps=mishaps, patience=120)
        return {violation.invariant for violation in result.violations}

    assert broken_invariants() == set()
    monkeypatch.setattr(*guard)
    assert invariant in broken_invariants()
