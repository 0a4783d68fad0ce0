"""What holds for every plan, over seeded random histories of every kind of job."""

from dataclasses import replace

import pytest

from shunter.controller.api.ledger import Phase, dump_ledger, load_ledger
from shunter.controller.planning.plan import plan_job
from tests.engine.plan_walk import Walk, answered, deleted_pods, new_pods

SEEDS = range(40)


@pytest.fixture(scope="module")
def plans():
    """The plans that store a status. The others are first starts, which the next plan follows up."""
    return [(seed, snapshot, plan) for seed in SEEDS for snapshot, plan in Walk(seed) if plan.status]


def test_the_histories_reach_every_phase(plans):
    assert {plan.status.state.ledger.phase for _, _, plan in plans} == set(Phase)


def test_the_order_of_the_pods_does_not_matter(plans):
    for seed, snapshot, plan in plans:
        mirrored = plan_job(replace(snapshot, pods=snapshot.pods[::-1]))
        assert replace(mirrored, deletes=()) == replace(plan, deletes=()), seed
        assert set(mirrored.deletes) == set(plan.deletes), seed


def test_an_end_is_final_and_a_job_at_rest_gets_no_pod(plans):
    for seed, snapshot, plan in plans:
        state = plan.status.state
        assert snapshot.state.terminal in (None, state.terminal), seed
        assert not ((state.terminal or snapshot.job.suspend) and new_pods(plan)), seed


def test_a_pod_is_created_only_for_an_empty_place_with_work_left(plans):
    for seed, snapshot, plan in plans:
        sizes = {group.name: group.size for group in snapshot.job.groups}
        taken = {snapshot.job.locate(pod.labels) for pod in snapshot.pods}
        for replica_id in (create.replica for create in new_pods(plan)):
            assert replica_id not in taken, seed
            assert replica_id.position in range(sizes[replica_id.group]), seed
            assert replica_id.position not in plan.status.state.ledger.group(replica_id.group).succeeded, seed
            taken.add(replica_id)


def test_a_plan_that_stores_nothing_deletes_nothing():
    unstored = [plan for seed in SEEDS for _, plan in Walk(seed) if not plan.status]
    assert unstored
    assert [plan for plan in unstored if plan.deletes or plan.delete_job] == []


def test_no_pod_is_deleted_twice_or_before_the_status_accounts_for_it(plans):
    for seed, snapshot, plan in plans:
        state = plan.status.state
        for pod in (pod for pod in snapshot.pods if pod.name in deleted_pods(plan)):
            group, index = snapshot.job.locate(pod.labels)
            assert not pod.terminating, seed
            assert state.terminal or pod.generation < state.ledger.group(group).generation_of(index), seed


def test_planning_again_from_the_stored_result_counts_nothing_again(plans):
    for seed, snapshot, plan in plans:
        first = plan.status.state.ledger
        update = plan_job(answered(replace(snapshot, state=plan.status.state))).status
        second = update.state.ledger if update else first
        assert (second.retries, second.disruptions, second.restarts) == (
            first.retries,
            first.disruptions,
            first.restarts,
        ), seed


def test_no_budget_is_overspent_and_no_generation_repeats(plans):
    for seed, snapshot, plan in plans:
        before, after = snapshot.state.ledger, plan.status.state.ledger
        assert all(spent <= snapshot.job.budgets[budget] for budget, spent in after.retries.items()), seed
        assert after.disruptions <= (snapshot.job.settings.max_disruptions or 0), seed
        for name, record in before.groups.items():
            assert all(after.group(name).generation_of(index) >= record.generation_of(index) for index in range(5)), (
                seed
            )


def test_every_ledger_survives_being_stored(plans):
    for seed, _, plan in plans:
        assert load_ledger(dump_ledger(plan.status.state.ledger)) == plan.status.state.ledger, seed
