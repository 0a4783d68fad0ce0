"""A few storms of tests/chaos on the fake server, and the proof that each of their checks can fail."""

from dataclasses import replace as evolve
from datetime import timedelta

import pytest
from msgspec.structs import replace

from shunter.controller.frameworks.pytorch import PyTorch
from shunter.controller.kinds.v1 import status
from shunter.controller.kinds.v1.kind import V1Kind
from shunter.controller.planning import failures, plan, recovery, replicas
from shunter.controller.planning.restart_strategies import RecreateAllPods
from shunter.controller.sync.tracker import JobTrackers
from shunter.informers.resources import SERVICES
from tests.chaos.fake_world import fake_storm
from tests.chaos.scripts import Script
from tests.support.invariants import Invariant
from tests.support.virtual_time import EPOCH

read_state, restart_job, plan_deletes = V1Kind.read_state, recovery.restart_job, plan.plan_deletes
pod_phase = replicas.pod_phase


def forget_successes(kind, body):
    state = read_state(kind, body)
    groups = {name: replace(record, succeeded=frozenset()) for name, record in state.ledger.groups.items()}
    return evolve(state, ledger=replace(state.ledger, groups=groups))


def restart_for_free(*args, **kwargs):
    return restart_job(*args, **kwargs | {"charged": False})


def spare_services(*args, **kwargs):
    return tuple(delete for delete in plan_deletes(*args, **kwargs) if delete.key.resource != SERVICES)


def judge_by_exit_codes(pod, *args, **kwargs):
    exits = [each.state.terminated for each in pod.containers]
    clean = exits and all(each and not each.exit_code for each in exits)
    return replicas.ReplicaPhase.SUCCEEDED if clean else pod_phase(pod, *args, **kwargs)


GANG_CRASH = {"scope": "job", "steps": ("crash", "crash")}
BROKEN_GUARDS = {
    "attempts overlap": (Invariant.ONE_LIVE_POD, (RecreateAllPods, "blocked_groups", lambda *_: set()), GANG_CRASH),
    "success forgotten": (
        Invariant.NO_RERUN,
        (V1Kind, "read_state", forget_successes),
        {"steps": ("finish_one", "relabel")},
    ),
    "end time misread": (Invariant.FINAL_STATE, (status, "parse_time", lambda _: EPOCH - timedelta(days=1)), {}),
    "retry counted twice": (
        Invariant.RETRIES,
        (recovery, "record_replacements", lambda record, *_: record),
        {"steps": ("crash",)},
    ),
    "retry lost": (Invariant.RETRIES, (recovery, "restart_job", restart_for_free), GANG_CRASH),
    "exit on SIGTERM believed": (
        Invariant.NO_FALSE_SUCCESS,
        (replicas, "pod_phase", judge_by_exit_codes),
        {"sidecar": True, "steps": ("shutdown",) * 2},
    ),
    "our init container blamed": (
        Invariant.NO_UNFAIR_RETRY,
        (PyTorch, "added_init_containers", lambda *_: ()),
        {"steps": ("give_up",)},
    ),
    "a rejection charged": (
        Invariant.NO_UNFAIR_RETRY,
        (failures, "was_failed_by_node", lambda _: False),
        {"scope": "job", "free_disruptions": 5, "steps": ("reject",)},
    ),
    "managedBy ignored": (Invariant.FOREIGN, (V1Kind, "is_ours", lambda *_: True), {}),
    "Service kept": (Invariant.NO_LEAK, (plan, "plan_deletes", spare_services), {}),
    "memory kept": (Invariant.NO_MEMORY_LEAK, (JobTrackers, "drop", lambda *_: None), {}),
    "budget ignored": (Invariant.RIGHT_END, (recovery, "can_restart", lambda *_: True), GANG_CRASH | {"retries": 0}),
}


@pytest.mark.parametrize("seed", range(6))
def test_the_invariants_hold_in_a_storm(seed):
    fake_storm(seed).assert_clean(f"make chaos ARGS='-k fake_api --chaos-seed={seed} --chaos-seeds=1'")


@pytest.mark.parametrize(("invariant", "guard", "script"), BROKEN_GUARDS.values(), ids=BROKEN_GUARDS)
def test_a_check_fails_once_its_guard_is_broken(monkeypatch, invariant, guard, script):
    def broken_invariants():
        scripts = [Script(name=f"job-{number}", **script) for number in range(3)]
        result = fake_storm(0, scripts, seconds=1, fault_rate=0, mishaps=(), patience=30)
        return {violation.invariant for violation in result.violations}

    assert broken_invariants() == set()
    monkeypatch.setattr(*guard)
    assert invariant in broken_invariants()
