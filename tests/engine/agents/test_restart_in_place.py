"""`restart-scope: in-place`."""

import asyncio

import pytest

from tests.engine.agents.runs import PATTERN, with_role
from tests.engine.trainings import LOST_PEER, TRACEBACK
from tests.support.fake import pod_status
from tests.support.fake.ranks import clock

one_kind = pytest.mark.parametrize("kind", ["PyTorchJob"])


async def test_a_crash_restarts_every_rank_in_its_own_pod_and_costs_one_retry(cluster, run):
    await run.start()
    before, crashed_at = run.uids, clock()
    cluster.forget_requests()
    run.gang.rank(1).end(1, TRACEBACK)
    await run.trains(attempt=1)
    assert (run.uids, run.retries) == (before, 1)
    assert cluster.requests("delete") == cluster.requests("create", "pods") == []
    assert max(start.at for start in run.gang.starts) - crashed_at < 1
    assert run.incident["response"] == "Restarted the job in place"
    assert (run.incident["first"]["rank"], run.incident["first"]["message"]) == (1, "ValueError: the loss is NaN")


async def test_a_healthy_job_causes_no_write_and_succeeds(cluster, run):
    run.gang.total_steps = 200
    await run.start(node_timeout="30s", silence_timeout="30s", checkpoint_signal="SIGUSR1")
    cluster.forget_requests()
    await asyncio.sleep(150)
    assert [call for call in cluster.requests() if call.verb not in ("get", "list", "watch")] == []
    await run.until(lambda: run.outcome and not run.live_pods)
    assert run.outcome == "Succeeded"
    assert [pod["status"]["phase"] for pod in cluster.pods()] == ["Succeeded"] * 3


@one_kind
async def test_the_first_exit_is_blamed_though_the_next_comes_in_the_same_second(run):
    await run.start()
    run.gang.peers_fall = False
    await run.stop_operator()
    for rank in (2, 0, 1):
        run.gang.rank(rank).end(1, f"KeyError: {rank}")
        await asyncio.sleep(0.1)
    await run.start_operator()
    await run.trains(attempt=1)
    assert (run.incident["first"]["rank"], run.incident.get("candidates"), run.retries) == (2, None, 1)


@one_kind
async def test_a_peer_that_exits_before_the_rank_at_fault_is_not_blamed(run):
    await run.start()
    run.gang.peers_fall = False
    run.gang.rank(0).end(1, LOST_PEER)
    await asyncio.sleep(3)
    run.gang.rank(2).end(137, out_of_memory=True)
    await run.trains(attempt=1)
    assert (run.incident["first"]["rank"], run.incident["first"]["reason"]) == (2, "OOMKilled")


@one_kind
@pytest.mark.parametrize(("grace", "seconds"), [(None, 5), ("12s", 12)])
async def test_survivors_that_ignore_sigterm_are_killed_after_the_restart_grace(run, grace, seconds):
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    await run.start(restart_grace=grace)
    run.gang.rank(1).end(137)
    await asyncio.sleep(1)
    assert (run.ledger["phase"], run.ledger["waiting"]["reason"]) == ("Restarting", "Barrier")
    assert await run.until(lambda: run.gang.training) == pytest.approx(seconds - 1, abs=1)


@one_kind
async def test_the_restart_grace_also_shortens_a_restart_in_new_pods_but_no_suspension(cluster, run):
    await run.start(restart_scope="job", restart_grace="3s", silence_timeout="1h")
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    run.gang.rank(1).end(137)
    await run.trains(attempt=1, within=10)
    run.suspend(True)
    await asyncio.sleep(1)
    assert {pod["metadata"]["deletionGracePeriodSeconds"] for pod in cluster.pods()} == {30}


LOSSES = {
    "evicted": (lambda run: run.cluster.evict_pod(run.pod(1)), 0),
    "force-deleted": (lambda run: run.cluster.delete("pods", run.pod_name(1), grace=0), 0),
    "under pressure": (lambda run: run.agent(1).evict_under_pressure(), 0),
    "its agent killed": (lambda run: run.agent(1).kill_container(), 1),
    "a fault of its GPU": (lambda run: run.gang.rank(1).end(1, "RuntimeError: uncorrectable ECC error"), 1),
}


@pytest.mark.parametrize(("lose", "retries"), LOSSES.values(), ids=LOSSES)
async def test_only_a_lost_pod_is_replaced(run, lose, retries):
    await run.start()
    before = run.uids_by_rank
    lose(run)
    await run.trains(attempt=1)
    assert (run.replaced_since(before), run.retries, run.disruptions) == ([1], retries, 1 - retries)
    assert run.incident["first"]["rank"] == 1


@one_kind
async def test_survivors_keep_their_pods_for_as_long_as_the_replacement_has_no_node(run):
    await run.start(silence_timeout="20s", node_timeout="20s")
    before, run.nodes.has_room = run.uids_by_rank, False
    run.cluster.evict_pod(run.pod(1))
    await asyncio.sleep(600)
    assert run.gang.members == []
    run.nodes.has_room = True
    await run.trains(attempt=1)
    assert run.replaced_since(before) == [1]


@one_kind
async def test_a_drain_that_takes_two_pods_in_turn_is_one_incident(run):
    await run.start()
    before = run.uids_by_rank
    run.cluster.evict_pod(run.pod(1))
    await asyncio.sleep(0.5)
    run.cluster.evict_pod(run.pod(2))
    await run.trains(attempt=1)
    assert (run.replaced_since(before), run.disruptions) == ([1, 2], 1)


@one_kind
@pytest.mark.parametrize(("seconds", "replaced"), [(5, []), (70, [2])])
async def test_a_rank_that_had_finished_runs_again(run, seconds, replaced):
    await run.start()
    before = run.uids_by_rank
    run.gang.rank(2).end(0, silently=True)
    await asyncio.sleep(seconds)
    run.gang.rank(1).end(137)
    await run.trains(attempt=1)
    assert run.replaced_since(before) == replaced


@one_kind
async def test_no_rank_starts_while_an_old_process_cannot_be_killed(run):
    await run.start()
    before, stuck = run.uids_by_rank, run.gang.rank(2)
    stuck.unkillable = stuck.deadlocked = True
    run.gang.rank(1).end(137)
    await run.until(lambda: run.ledger.get("waiting", {}).get("reason") == "StuckTerminating", within=120)
    assert run.gang.members == [stuck]
    stuck.unkillable = False
    await run.trains(attempt=1)
    assert (run.replaced_since(before), run.retries) == ([2], 1)


async def test_three_restarts_without_progress_are_followed_by_new_pods(run):
    await run.start()
    before = run.uids_by_rank
    for attempt in range(1, 5):
        assert run.replaced_since(before) == []
        run.gang.rank(1).end(137)
        await run.trains(attempt)
    assert run.replaced_since(before) == [0, 1, 2]
    assert "3 restarts in place made no progress" in run.incident["response"]


@one_kind
async def test_a_job_that_gets_further_each_time_stays_in_its_pods_and_never_backs_off(run):
    await run.start(progress_pattern=PATTERN)
    before = run.uids
    for attempt in range(1, 6):
        await asyncio.sleep(20)
        run.gang.rank(1).end(137)
        await run.trains(attempt, within=1)
    assert run.uids == before


async def test_a_job_that_is_out_of_restarts_fails_and_keeps_the_pod_at_fault(cluster, run):
    await run.start(max_restarts=0)
    run.gang.rank(1).end(3, TRACEBACK)
    await run.until(lambda: run.outcome and not run.live_pods)
    assert run.outcome == "Failed"
    assert "ValueError: the loss is NaN" in run.failure_message
    assert run.pod(1)["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3


async def test_a_suspension_at_the_barrier_resumes_in_new_pods(run):
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    await run.start()
    run.gang.rank(1).end(137)
    await run.until(lambda: run.ledger["phase"] == "Restarting")
    run.suspend(True)
    await run.until(lambda: not run.live_pods)
    run.suspend(False)
    await run.trains(attempt=1)


@one_kind
async def test_the_barrier_does_not_wait_for_an_init_container_that_waits_for_the_master(cluster, run):
    def edit(job):
        job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"] = [
            {"name": "a", "image": "b"}
        ]

    await run.start(edit=edit)
    before = run.uids_by_rank
    run.nodes.may_start = lambda pod: any(each.number == 0 for each in run.gang.members)
    cluster.evict_pod(run.pod(1))
    await run.until(lambda: len(run.uids - set(before)) == 1)
    cluster.kubelet.report(run.pod(1), pod_status.initializing)
    await run.trains(attempt=1)
    assert run.replaced_since(before) == [1]


@one_kind
async def test_a_worker_that_is_evicted_after_its_work_is_done_restarts_nothing(cluster, run):
    await run.start()
    run.gang.rank(1).end(0, silently=True)
    await asyncio.sleep(20)
    cluster.evict_pod(run.pod(1))
    await asyncio.sleep(20)
    assert (run.ledger.get("incidents"), run.ledger["groups"]["Worker"]["succeeded"]) == (None, "0")


@pytest.mark.parametrize("kind", ["TrainJob"])
@pytest.mark.parametrize("awaited_until", ["Complete", "Ready"])
async def test_a_role_without_agents_gets_new_pods_unless_its_work_is_done(cluster, run, awaited_until):
    run.gang.obeys_sigterm = run.gang.peers_fall = False
    run.submit(edit=with_role("store", awaited_until))
    await asyncio.sleep(3)
    if awaited_until == "Complete":
        cluster.finish_pod(run.pod_of_role("store"), 0)
    await run.trains(attempt=0)
    before, trainers = run.uids, run.uids_by_rank
    run.gang.rank(1).end(137)
    await asyncio.sleep(3)
    assert run.uids <= before, "a new pod could meet the ranks that are still stopping"
    await run.trains(attempt=1)
    assert (run.replaced_since(trainers), len(run.uids - before)) == ([], awaited_until == "Ready")
    assert run.pod_of_role("store")["status"]["phase"] != "Pending"
