"""What becomes of a failed pod, and the limits on it."""

import pytest

from shunter.controller.api.values import parse_time
from tests.engine.trainings import KILLED, MASTER, PODS, WORKER_0, WORKER_1
from tests.support.fake.controller import running_controller
from tests.support.jobs import IMAGE, pytorch_job, role


def replaced_since(cluster, before):
    return [name for name, uid in cluster.pod_uids().items() if before.get(name) != uid]


def exit_with(code):
    return lambda cluster: cluster.finish_pod(WORKER_0, code)


def evict(cluster):
    cluster.evict_pod_under_pressure(WORKER_0)


def drain(cluster):
    cluster.evict_pod(WORKER_0)


def vanish(cluster):
    with cluster.hold_watch_events("pods"):
        cluster.delete("pods", WORKER_0, grace=0)


@pytest.mark.parametrize(
    ("policy", "fail"),
    [
        ("ExitCode", exit_with(128)),
        ("ExitCode", exit_with(KILLED)),
        ("ExitCode", evict),
        ("ExitCode", drain),
        ("OnFailure", evict),
        ("OnFailure", drain),
        ("OnFailure", vanish),
        ("Always", evict),
        ("Never", vanish),
    ],
)
async def test_a_retryable_failure_replaces_that_pod_alone(cluster, controller, run, policy, fail):
    await run(pytorch_job(restart_policy=policy))
    before = cluster.pod_uids()
    fail(cluster)
    await controller.settle()
    assert replaced_since(cluster, before) == [WORKER_0]
    assert cluster.conditions("mnist") == ["Created", "Restarting"]
    assert cluster.ledger("mnist")["retries"] == {"job": 1}
    assert cluster.requests("write", "services") == []

    cluster.start_pods()
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running"]


@pytest.mark.parametrize(
    ("policy", "fail"),
    [("Never", exit_with(KILLED)), ("Never", evict), ("ExitCode", exit_with(1)), ("ExitCode", exit_with(127))],
)
async def test_a_final_failure_keeps_the_pod_and_fails_the_job(cluster, controller, run, policy, fail):
    await run(pytorch_job(restart_policy=policy))
    fail(cluster)
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Running=False", "Failed"]
    assert cluster.condition("mnist", "Failed")["reason"] == "PyTorchJobFailed"
    assert "completionTime" in cluster.status("mnist")
    assert cluster.requests("write", "pods") == []


async def test_a_pod_deleted_while_it_runs_fails_a_job_that_never_restarts(cluster, controller, run):
    await run(pytorch_job(restart_policy="Never"))
    cluster.kubelet.stop_seconds = 20
    drain(cluster)
    await controller.advance(30)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == ("Failed", [MASTER, WORKER_1])


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
async def test_a_pod_deleted_before_it_ran_comes_back(cluster, controller, policy):
    cluster.create(pytorch_job(restart_policy=policy))
    await controller.settle()
    cluster.leave_waiting(WORKER_0, "ImagePullBackOff")
    await controller.settle()
    cluster.delete("pods", WORKER_0)
    cluster.delete("pods", WORKER_1)
    await controller.advance(10)
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, PODS)


async def test_an_evicted_master_that_exits_cleanly_has_not_finished_training(cluster, controller, run):
    await run(pytorch_job())
    cluster.kubelet.stop_exit_code = 0
    cluster.evict_pod(MASTER)
    await controller.settle()
    assert (cluster.outcome("mnist"), cluster.pod_names()) == (None, PODS)


def with_init_container(job):
    role(job, "Master")["template"]["spec"]["initContainers"] = [{"name": "fetch", "image": IMAGE}]
    return job


async def test_under_exit_code_a_failed_init_container_is_retried(cluster, controller):
    cluster.create(with_init_container(pytorch_job(restart_policy="ExitCode")))
    await controller.settle()
    before = cluster.pod_uids()
    cluster.start_init_containers(MASTER)
    cluster.finish_pod(MASTER, 1, container="fetch")
    await controller.settle()
    assert (cluster.outcome("mnist"), replaced_since(cluster, before)) == (None, [MASTER])
    assert cluster.ledger("mnist")["retries"] == {"job": 1}


async def test_under_exit_code_a_failed_helper_beside_a_clean_trainer_is_final(cluster, controller, run):
    job = pytorch_job(restart_policy="ExitCode")
    role(job, "Worker")["template"]["spec"]["containers"].insert(0, {"name": "uploader", "image": IMAGE})
    await run(job)
    cluster.finish_pod(WORKER_0, 0, container="pytorch")
    cluster.finish_pod(WORKER_0, KILLED, container="uploader")
    await controller.settle()
    assert cluster.outcome("mnist") == "Failed"


async def test_each_pod_is_judged_by_its_own_roles_policy(cluster, controller, run):
    job = pytorch_job(restart_policy="ExitCode")
    role(job, "Master")["restartPolicy"] = "Never"
    await run(job)
    cluster.finish_pod(WORKER_0, KILLED)
    await controller.settle()
    cluster.finish_pod(MASTER, KILLED)
    await controller.settle()
    assert cluster.conditions("mnist") == ["Created", "Restarting", "Failed"]


@pytest.mark.parametrize("limit", [0, 1, 3])
async def test_the_backoff_limit_allows_that_many_replacements_across_operator_restarts(cluster, limit):
    cluster.create(pytorch_job(restart_policy="ExitCode", backoff_limit=limit))
    for _ in range(limit + 1):
        async with running_controller(cluster) as controller:
            await controller.advance(30)
            assert cluster.outcome("mnist") is None
            cluster.finish_pod(WORKER_0, KILLED)
            await controller.settle()
    assert cluster.outcome("mnist") == "Failed"
    assert cluster.count_requests("create", "pods", WORKER_0) == limit + 1
    assert cluster.pod(WORKER_0)["status"]["phase"] == "Failed"


@pytest.mark.parametrize(("limit", "fatal_restart"), [(0, 1), (1, 1), (3, 3)])
async def test_restarts_in_place_add_up_to_the_backoff_limit(cluster, controller, run, limit, fatal_restart):
    await run(pytorch_job(backoff_limit=limit))
    for pod in PODS[:fatal_restart]:
        assert cluster.conditions("mnist") == ["Created", "Running"]
        cluster.finish_pod(pod, 1)
        await controller.settle()
    assert cluster.outcome("mnist") == "Failed"
    assert cluster.requests("write", "pods") == []


async def test_a_crash_loop_in_an_init_container_spends_the_backoff_limit(cluster, controller):
    cluster.create(with_init_container(pytorch_job(backoff_limit=2)))
    await controller.settle()
    cluster.start_init_containers(MASTER)
    for _ in range(2):
        cluster.finish_pod(MASTER, 1, container="fetch", crash_loop=True)
    await controller.settle()
    assert cluster.outcome("mnist") == "Failed"
    assert MASTER in cluster.condition("mnist", "Failed")["message"]


async def crash_and_time_the_replacement(cluster, controller):
    cluster.forget_requests()
    cluster.finish_pod(MASTER, KILLED)
    seconds = 0
    while not cluster.requests("create", "pods") and seconds < 1000:
        await controller.advance(0.5)
        seconds += 0.5
    return seconds


async def test_quick_repeats_back_off_up_to_five_minutes_and_a_long_run_resets_that(cluster, controller, run):
    await run(pytorch_job(restart_policy="ExitCode"))
    delays = [await crash_and_time_the_replacement(cluster, controller) for _ in range(12)]
    assert delays == pytest.approx([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300], abs=1.5)
    assert delays[0] == 0.5
    cluster.start_pods()
    await controller.advance(900)
    assert await crash_and_time_the_replacement(cluster, controller) == 0.5


async def test_the_deadline_fails_a_quiet_job_on_time_and_pending_time_counts(cluster, controller):
    cluster.create(pytorch_job(active_deadline_seconds=600))
    await controller.advance(598)
    assert cluster.outcome("mnist") is None
    await controller.advance(3)
    status = cluster.status("mnist")
    assert cluster.conditions("mnist") == ["Created", "Failed"]
    assert (parse_time(status["completionTime"]) - parse_time(status["startTime"])).total_seconds() == 600
    assert cluster.pod_names() == PODS


async def test_the_deadline_survives_an_operator_restart_and_follows_an_edit(cluster, controller, run):
    await run(pytorch_job(active_deadline_seconds=100))
    cluster.patch("jobs", "mnist", {"spec": {"runPolicy": {"activeDeadlineSeconds": 300}}})
    await controller.advance(150)
    await controller.stop()
    async with running_controller(cluster) as successor:
        await successor.advance(130)
        assert cluster.outcome("mnist") is None
        await successor.advance(20)
        assert cluster.outcome("mnist") == "Failed"


async def test_a_short_retry_does_not_erase_the_deadline(cluster, controller):
    with cluster.refuse_creates(above=1):
        cluster.create(pytorch_job(active_deadline_seconds=100))
        await controller.advance(101)
        assert cluster.outcome("mnist") == "Failed"


@pytest.mark.parametrize("exit_code", [0, 1, 143])
async def test_under_exit_code_the_verdict_on_an_eviction_does_not_depend_on_when_we_see_it(
    cluster, controller, run, exit_code
):
    cluster.kubelet.stop_seconds, cluster.kubelet.stop_exit_code = 5, exit_code
    for name, stale in (("prompt", ()), ("late", ("pods",))):
        await run(pytorch_job(name, restart_policy="ExitCode"))
        with cluster.hold_watch_events(*stale):
            cluster.evict_pod(f"{name}-worker-0")
            await controller.advance(10)
        await controller.settle()
    assert cluster.outcome("late") == cluster.outcome("prompt")
