"""`checkpoint-signal`."""

import asyncio

import pytest

from tests.engine.agents.runs import with_role

one_kind = pytest.mark.parametrize("kind", ["PyTorchJob"])
SIGNAL = {"checkpoint_signal": "SIGUSR1"}
STOPS = {
    "evicted": lambda run: run.cluster.evict_pod(run.pod(1)),
    "deleted": lambda run: run.cluster.delete("pods", run.pod_name(1)),
    "under pressure": lambda run: run.agent(1).evict_under_pressure(),
}


@pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)
@pytest.mark.parametrize("scope", ["in-place", "job", "pod"])
async def test_all_ranks_save_before_one_pod_stops_and_their_exit_is_no_success(run, scope, stop):
    run.gang.save_seconds = 20
    await run.start(restart_scope=scope, restart_grace="1s", **SIGNAL)
    before = run.uids_by_rank
    stop(run)
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.outcome, run.retries, run.disruptions) == (0, None, 0, 1)
    assert run.replaced_since(before) == ([1] if scope == "in-place" else [0, 1, 2])
    assert (run.incident["first"]["rank"], run.incident["first"]["cause"]) == (1, "Disruption")
    assert "exited cleanly" in run.incident["checkpoint"]


@one_kind
async def test_without_the_signal_the_same_stop_loses_steps(run):
    await run.start()
    run.cluster.evict_pod(run.pod(1))
    await run.trains(attempt=1)
    assert run.gang.lost_steps > 0


async def test_a_suspension_loses_no_step_however_soon_the_job_is_resumed(run):
    run.gang.save_seconds = 20
    await run.start(restart_grace="1s", **SIGNAL)
    before = run.uids
    run.suspend(True)
    await asyncio.sleep(1)
    run.suspend(False)
    await run.until(lambda: not run.uids & before)
    await run.trains(attempt=0)
    assert (run.gang.lost_steps, run.outcome, len(run.events("Checkpointing"))) == (0, None, 1)


async def test_a_requested_restart_loses_no_step_and_makes_new_pods_even_in_place(run):
    run.gang.save_seconds = 20
    await run.start(restart_grace="1s", **SIGNAL)
    before = run.uids
    run.request_restart()
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.uids & before, run.retries, run.ledger.get("incidents")) == (0, set(), 0, None)


@pytest.mark.parametrize(("notice", "signal_at"), [(None, 140), ("20s", 180), ("1h", 100)])
async def test_the_ranks_save_before_the_deadline_and_the_job_fails(run, notice, signal_at):
    run.submit(deadline=200, checkpoint_notice=notice, **SIGNAL)
    signalled = await run.until(lambda: any(each.signalled for each in run.gang.members), within=200)
    assert signalled == pytest.approx(signal_at, abs=2)
    await run.until(lambda: run.outcome and not run.live_pods, within=10)
    assert (run.outcome, run.gang.saved) == ("Failed", run.gang.step)
    assert "stopped for its deadline" in run.failure_message


@one_kind
async def test_a_save_that_does_not_fit_is_cut_short_and_the_incident_says_so(run):
    run.gang.save_seconds = 100
    await run.start(**SIGNAL)
    run.cluster.evict_pod(run.pod(1))
    await run.trains(attempt=1, within=40)
    assert (run.outcome, run.retries, run.disruptions) == (None, 0, 1)
    assert "did not fit" in run.incident["checkpoint"]


@one_kind
async def test_a_save_that_does_not_fit_does_not_move_the_deadline(run):
    run.gang.save_seconds = 100
    run.submit(deadline=200, **SIGNAL)
    assert await run.until(lambda: run.outcome, within=202) > 198
    assert "did not fit" in run.failure_message


@one_kind
async def test_code_with_no_handler_is_restarted_at_once_after_a_drain(run):
    run.gang.catches_signal = False
    await run.start(**SIGNAL)
    run.cluster.evict_pod(run.pod(1))
    await run.trains(attempt=1, within=5)
    assert (run.disruptions, run.retries) == (1, 0)
    assert "No process has a handler for SIGUSR1" in run.incident["checkpoint"]


@one_kind
async def test_code_with_no_handler_may_use_its_last_minute_to_finish(run):
    run.gang.catches_signal, run.gang.total_steps = False, 180
    run.submit(deadline=200, **SIGNAL)
    await run.until(lambda: run.outcome, within=200)
    assert (run.outcome, len(run.events("CheckpointSignalUncaught"))) == ("Succeeded", 1)


@one_kind
@pytest.mark.parametrize("away_seconds", [1, 400])
async def test_a_new_leader_takes_the_exits_after_a_checkpoint_for_no_success(run, away_seconds):
    await run.start(**SIGNAL)
    run.cluster.evict_pod(run.pod(1))
    await run.until(lambda: all(each.signalled for each in run.gang.members))
    await run.stop_operator()
    await asyncio.sleep(away_seconds)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.outcome, run.retries, run.disruptions) == (0, None, 0, 1)


@one_kind
async def test_a_drain_is_not_held_up_while_the_operator_is_away(run):
    await run.start(**SIGNAL)
    await run.stop_operator()
    run.cluster.evict_pod(run.pod(1))
    await run.until(lambda: len(run.cluster.pods()) == 2, within=12)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.retries, run.disruptions) == (0, 1)


@one_kind
@pytest.mark.parametrize("scope", ["in-place", "job"])
async def test_ranks_that_follow_a_peer_out_when_the_kubelet_stops_it_have_not_succeeded(run, scope):
    run.gang.saves_on_sigterm = True
    await run.start(restart_scope=scope, node_timeout="60s")
    run.agent(1).evict_under_pressure()
    await run.trains(attempt=1)
    assert (run.outcome, run.retries, run.disruptions) == (None, 0, 1)


@one_kind
@pytest.mark.parametrize("away_seconds", [17, 120, 280])
async def test_nor_have_they_if_the_operator_was_away(run, away_seconds):
    run.gang.saves_on_sigterm = True
    await run.start(checkpoint_signal="SIGTERM")
    await run.stop_operator()
    run.cluster.evict_pod(run.pod(1))
    await asyncio.sleep(away_seconds)
    await run.start_operator()
    await run.trains(attempt=1)


@one_kind
@pytest.mark.parametrize("stop", ["drain", "suspension", "short suspension"])
async def test_a_rank_with_no_handler_stays_until_the_others_have_saved(run, stop):
    run.gang.without_handler = {1, 2}
    await run.start(**SIGNAL)
    run.cluster.evict_pod(run.pod(1)) if stop == "drain" else run.suspend(True)
    await asyncio.sleep(1)
    if stop == "short suspension":
        run.suspend(False)
    step = run.gang.step
    await run.until(lambda: run.gang.saved >= step, within=5)


@one_kind
async def test_a_suspension_is_not_held_up_by_code_with_no_handler(run):
    run.gang.catches_signal = False
    await run.start(**SIGNAL)
    run.suspend(True)
    await run.until(lambda: not run.live_pods, within=3)


@one_kind
async def test_a_handler_that_is_installed_after_the_notice_still_gets_the_signal(run):
    run.gang.catches_signal = False
    run.submit(deadline=200, **SIGNAL)
    await asyncio.sleep(165)
    run.gang.catches_signal = True
    await run.until(lambda: run.outcome, within=10)
    assert run.gang.saved == run.gang.step


@one_kind
async def test_a_break_in_contact_does_not_cut_a_save_short(run):
    run.gang.save_seconds = 22
    await run.start(**SIGNAL)
    before = run.uids_by_rank
    run.cluster.evict_pod(run.pod(1))
    await run.until(lambda: all(each.signalled for each in run.gang.members))
    for reachable in (False, True):
        for rank in range(3):
            run.agent(rank).agent_reaches_operator = reachable
        await asyncio.sleep(9)
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.replaced_since(before)) == (0, [1])


@one_kind
async def test_an_elastic_job_saves_although_one_of_its_pods_has_no_node(run):
    def edit(job):
        del job["spec"]["pytorchReplicaSpecs"]["Master"]
        job["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 4
        job["spec"]["elasticPolicy"] = {"minReplicas": 2, "maxReplicas": 4, "rdzvBackend": "c10d"}

    run.nodes.may_start = lambda pod: run.rank_of(pod) < 3
    run.submit(deadline=205, edit=edit, restart_scope=None, **SIGNAL)
    await run.until(lambda: run.outcome, within=200)
    assert run.gang.saved == run.gang.step
    assert "exited cleanly" in run.failure_message


@one_kind
async def test_no_kubelet_starts_the_training_again_after_the_deadline(run):
    run.submit(
        deadline=200, edit=lambda job: job["spec"]["runPolicy"].pop("cleanPodPolicy"), restart_scope=None, **SIGNAL
    )
    await run.until(lambda: run.outcome, within=200)
    await run.until(lambda: not run.live_pods, within=10)


@one_kind
async def test_a_deadline_that_is_moved_during_the_save_costs_nothing(run):
    run.gang.save_seconds = 20
    run.submit(deadline=200, **SIGNAL)
    await asyncio.sleep(145)
    run.cluster.patch("jobs", run.name, {"spec": {"runPolicy": {"activeDeadlineSeconds": 86400}}})
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.retries) == (0, 0)


@one_kind
async def test_a_failed_probe_restarts_the_job_as_soon_as_the_ranks_have_saved(run):
    await run.start(restart_scope="pod", **SIGNAL)
    run.agent(1).fail_liveness_probe()
    await run.trains(attempt=1, within=15)
    assert (run.gang.lost_steps, run.retries, run.disruptions) == (0, 1, 0)
    assert "exited cleanly" in run.incident["checkpoint"]


@one_kind
async def test_scaling_the_evicted_pod_away_costs_no_retry(run):
    await run.start(**SIGNAL)
    run.cluster.evict_pod(run.pod(2))
    await asyncio.sleep(1)
    run.cluster.patch("jobs", run.name, {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 1}}}})
    await run.until(lambda: not run.gang.members)
    run.gang.size = 2
    await run.trains(attempt=1)
    assert run.retries == 0


@pytest.mark.parametrize("kind", ["TrainJob"])
async def test_the_trainers_save_when_a_pod_of_another_role_is_evicted(run):
    await run.start(edit=with_role("store", "Ready"), **SIGNAL)
    run.cluster.evict_pod(run.pod_of_role("store"))
    await run.trains(attempt=1)
    assert (run.gang.lost_steps, run.retries, run.disruptions) == (0, 0, 1)
