"""`restart-scope: job`, disruptions and lost nodes."""

import pytest

from shunter.controller.api.options import Options
from tests.engine.trainings import KILLED, LOST_PEER, MASTER, TRACEBACK, WORKER_0
from tests.support import jobs
from tests.support.fake.controller import running_controller

DISRUPTIONS = {
    "evicted": lambda cluster, pod: cluster.evict_pod(pod),
    "preempted": lambda cluster, pod: cluster.evict_pod(pod, "PreemptionByScheduler"),
    "under pressure": lambda cluster, pod: cluster.evict_pod_under_pressure(pod),
    "deleted": lambda cluster, pod: cluster.delete("pods", pod["metadata"]["name"]),
    "force-deleted": lambda cluster, pod: cluster.delete("pods", pod["metadata"]["name"], grace=0),
}


async def test_one_failure_restarts_every_pod_with_the_next_attempt_number(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    before = training.uids
    assert {jobs.env(pod)["SHUNTER_ATTEMPT"] for pod in cluster.pods()} == {"0"}
    training.crash(1, 1)
    await controller.settle()
    assert (len(training.uids), training.uids & before) == (3, set())
    assert {jobs.env(pod)["SHUNTER_ATTEMPT"] for pod in cluster.pods()} == {"1"}
    assert {pod["metadata"]["labels"]["shunter.dev/attempt"] for pod in cluster.pods()} == {"1"}
    assert cluster.requests("delete", "services") == []


async def test_no_container_restarts_alone(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    assert {pod["spec"]["restartPolicy"] for pod in cluster.pods()} == {"Never"}


async def test_no_new_pod_exists_until_the_last_old_one_has_gone(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    before = training.uids
    cluster.kubelet.stop_seconds = 25
    training.crash(1)
    await controller.settle()
    cluster.delete("pods", training.pod_name(0), grace=0)
    await controller.advance(15)
    assert training.uids < before
    await controller.advance(10)
    assert (len(training.uids), training.uids & before) == (3, set())


async def test_a_rank_that_had_finished_restarts_with_the_rest(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    training.crash(2, 0)
    await controller.settle()
    training.crash(1)
    await controller.settle()
    assert [pod["status"]["phase"] for pod in cluster.pods()] == ["Pending"] * 3


@pytest.mark.parametrize("exit_code", [0, 1])
async def test_how_the_pods_that_we_stop_exit_decides_nothing(cluster, controller, training, exit_code):
    await training.start(controller, restart_scope="job")
    cluster.kubelet.stop_exit_code = exit_code
    training.crash(1)
    await controller.settle()
    assert (training.outcome, training.retries, len(training.live_pods)) == (None, 1, 3)


@pytest.mark.parametrize("gap", [0, 0.01, 2])
async def test_one_incident_counts_once_however_many_ranks_fall(cluster, controller, training, gap):
    await training.start(controller, size=6, retries=1, restart_scope="job")
    cluster.kubelet.stop_seconds = 20
    for pod in cluster.pods():
        cluster.finish_pod(pod, 1, log=TRACEBACK)
        await controller.advance(gap)
    await controller.advance(30)
    assert (training.outcome, training.retries, training.ledger["attempt"]) == (None, 1, 1)


async def test_the_failure_after_the_last_restart_is_final(controller, training):
    await training.start(controller, retries=2, restart_scope="job")
    for _ in range(2):
        training.crash(1)
        await controller.settle()
        await training.start_pods(controller)
    assert training.outcome is None
    training.crash(1)
    await controller.settle()
    assert (training.outcome, training.ledger["attempt"]) == ("Failed", 2)


@pytest.mark.parametrize(("policy", "exit_code"), [("Never", KILLED), ("ExitCode", 1)])
async def test_a_final_exit_stays_final(cluster, controller, run, policy, exit_code):
    await run(jobs.pytorch_job(restart_policy=policy, settings={"restart-scope": "job"}))
    cluster.finish_pod(WORKER_0, exit_code)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.requests("create", "pods")) == ("Failed", [])


@pytest.mark.parametrize("victim_first", [False, True])
async def test_an_incident_is_judged_by_its_cause_and_not_by_the_victims_exit_codes(
    cluster, controller, run, victim_first
):
    await run(jobs.pytorch_job(restart_policy="ExitCode", settings={"restart-scope": "job"}))
    exits = [(WORKER_0, KILLED, ""), (MASTER, 1, LOST_PEER)]
    cluster.kubelet.stop_seconds = 10
    for pod, exit_code, log in reversed(exits) if victim_first else exits:
        cluster.finish_pod(pod, exit_code, log=log)
        await controller.advance(3)
    await controller.advance(15)
    assert (cluster.outcome("mnist"), cluster.ledger("mnist")["retries"]) == (None, {"job": 1})


@pytest.mark.parametrize("disrupt", DISRUPTIONS.values(), ids=DISRUPTIONS)
@pytest.mark.parametrize(
    ("settings", "replaced"), [({"restart_scope": "job"}, 3), ({"max_disruptions": 5}, 1)], ids=["job", "pod"]
)
async def test_a_disruption_spends_no_retry(cluster, controller, training, disrupt, settings, replaced):
    await training.start(controller, retries=0, **settings)
    before = training.uids
    cluster.kubelet.stop_exit_code = 1
    disrupt(cluster, training.pod(1))
    await controller.settle()
    assert (training.outcome, training.retries, training.disruptions) == (None, 0, 1)
    assert len(training.uids - before) == replaced


@pytest.mark.parametrize("settings", [{"restart-scope": "job"}, {"max-disruptions": 1}], ids=["job", "pod"])
async def test_a_disruption_is_retried_even_under_never(cluster, controller, run, settings):
    await run(jobs.pytorch_job(restart_policy="Never", settings=settings))
    cluster.evict_pod_under_pressure(WORKER_0)
    await controller.settle()
    assert (cluster.outcome("mnist"), len(cluster.live_pods())) == (None, 3)


async def test_peers_that_die_of_an_eviction_are_part_of_that_disruption(cluster, controller, training):
    await training.start(controller, retries=0, restart_scope="job")
    with cluster.hold_watch_events("pods"):
        cluster.evict_pod(training.pod(2))
        training.crash(0, 1, log=LOST_PEER)
        training.crash(1, 1, log=LOST_PEER)
    await controller.settle()
    assert (training.outcome, training.retries, training.disruptions) == (None, 0, 1)


async def test_a_crash_is_not_made_free_by_deleting_its_pod(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    with cluster.hold_watch_events("pods"):
        training.crash(1)
        cluster.delete("pods", training.pod_name(1))
    await controller.settle()
    assert (training.retries, training.disruptions) == (1, 0)


@pytest.mark.parametrize("scope", ["pod", "job"])
async def test_disruptions_past_the_allowance_count_as_failures(cluster, controller, training, scope):
    await training.start(controller, retries=1, restart_scope=scope, max_disruptions=1)
    spent = []
    for _ in range(3):
        await training.start_pods(controller)
        cluster.evict_pod(training.pod(1))
        await controller.settle()
        spent.append((training.disruptions, training.retries, training.outcome))
    assert spent == [(1, 0, None), (1, 1, None), (1, 1, "Failed")]


async def test_without_the_annotations_an_eviction_spends_a_retry(cluster, controller, training):
    await training.start(controller)
    cluster.evict_pod(training.pod(1))
    await controller.settle()
    assert (training.retries, training.disruptions) == (1, 0)


async def test_suspension_spends_nothing(cluster, controller, training):
    await training.start(controller, retries=0, restart_scope="job", max_disruptions=0)
    cluster.kubelet.stop_seconds = 5
    for _ in range(3):
        training.suspend(True)
        await controller.settle()
        training.suspend(False)
        await controller.settle()
        await training.start_pods(controller)
    assert (training.ledger["phase"], training.retries, training.disruptions) == ("Running", 0, 0)


async def test_by_default_a_pod_stuck_on_a_lost_node_is_reported_and_never_forced(cluster, controller, training):
    await training.start(controller, restart_scope="job")
    stuck = training.pod_name(1)
    cluster.lose_node("node-1")
    cluster.evict_pod(stuck, "DeletionByTaintManager")
    await controller.advance(600)
    assert cluster.pod_names() == [stuck]
    assert stuck in training.waiting
    assert "node-1" in training.waiting


@pytest.mark.parametrize("scope", ["pod", "job"])
async def test_with_the_flag_a_pod_stuck_on_a_lost_node_is_forced_after_the_wait(cluster, training, scope):
    async with running_controller(cluster, Options(force_delete_after=120)) as controller:
        await training.start(controller, restart_scope=scope)
        stuck = training.pod(1)["metadata"]["uid"]
        cluster.lose_node("node-1")
        cluster.evict_pod(training.pod(1), "DeletionByTaintManager")
        await controller.advance(30 + 115)
        assert stuck in training.uids
        await controller.advance(10)
    assert (stuck in training.uids, len(training.uids)) == (False, 3)
    assert [event["type"] for event in cluster.events(reason="ForceDeletedPod")] == ["Warning"]


async def test_a_slow_pod_is_forced_only_once_its_node_is_lost(cluster, training):
    async with running_controller(cluster, Options(force_delete_after=120)) as controller:
        await training.start(controller, restart_scope="job")
        cluster.kubelet.stop_seconds = 10_000
        training.crash(1)
        await controller.advance(300)
        assert len(training.uids) == 2
        cluster.lose_node("node-0")
        await controller.advance(120)
    assert [training.rank_of(pod) for pod in cluster.pods()] == [2]
