"""What a failed pod costs its group, and a failed group its job."""

import pytest

from shunter.controller.api.description import FailureDecision, FailurePolicyAction, GroupFailure
from tests.support.virtual_time import on_virtual_time
from tests.trainjob.manifests import describe, initializer, never_restarted, role, runtime, trainer
from tests.trainjob.scenario import running

FAILED = [("Failed", "FailedJobs")]
ATTEMPT = "jobset.sigs.k8s.io/restart-attempt"


def on_exit(action, *values, operator="In"):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


@on_virtual_time
async def test_a_failed_pod_is_replaced_alone_until_the_groups_budget_is_spent():
    async with running(runtime(never_restarted(backoffLimit=2))) as job:
        await job.start()
        before = job.pods()
        await job.finish("node-0-1", code=1)
        assert job.pods()["node-0-0"] == before["node-0-0"]
        assert job.pods()["node-0-1"] != before["node-0-1"]
        assert (job.pod("node-0-1")["spec"]["hostname"], job.conditions()) == ("mnist-node-0-1", [])
        await job.finish("node-0-0", code=1)

    async with job.operator():
        last = job.pods()["node-0-1"]
        await job.finish("node-0-1", code=3)
        assert (job.conditions(), job.counters(), job.pods()) == (FAILED, {"node": {"failed": 1}}, {"node-0-1": last})
        for part in ("node-0: Job has reached the specified backoff limit", last, "code 3"):
            assert part in job.message()


@on_virtual_time
async def test_restarts_in_place_fail_the_job_with_their_cause():
    async with running(runtime(trainer(group={"backoffLimit": 2}))) as job:
        pod = job.pods()["node-0-0"]
        await job.finish("node-0-0", code=7, log="ValueError: bad batch")
        assert job.conditions() == []
        await job.finish("node-0-0", code=7, log="ValueError: bad batch")
        assert job.conditions() == FAILED
        assert pod in job.message()
        assert "code 7" in job.message()
        assert "bad batch" in job.status()["shunter"]["incidents"][-1]["first"]["log"]


@on_virtual_time
async def test_a_succeeded_pod_never_runs_again_but_a_lost_one_does():
    async with running(runtime(never_restarted(backoffLimit=1))) as job:
        await job.start()
        await job.finish("node-0-0")
    for name in job.pods().values():
        job.cluster.delete("pods", name, grace=0)

    async with job.operator():
        assert job.places() == ["node-0-1"]
        await job.finish("node-0-1", code=1)
        assert job.conditions() == FAILED


@on_virtual_time
async def test_the_pod_failure_policy_can_ignore_a_failure_or_make_it_final():
    evicted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    rules = [evicted, on_exit("Ignore", 75), on_exit("FailJob", 1, operator="NotIn")]
    async with running(runtime(never_restarted(backoffLimit=1, podFailurePolicy={"rules": rules}))) as job:
        await job.start()
        job.cluster.evict_pod(job.pods()["node-0-0"])
        await job.wait()
        for code in (75, 75, 1):
            await job.finish("node-0-0", code=code)
        assert job.conditions() == []

        pod = job.pods()["node-0-0"]
        await job.finish("node-0-0", code=42)
        assert job.conditions() == FAILED
        words = f"Container node for pod default/{pod} failed with exit code 42 matching FailJob rule at index 2"
        assert words in job.message()


@on_virtual_time
async def test_with_a_budget_for_each_index_the_others_finish_before_the_group_fails():
    group = never_restarted(backoffLimitPerIndex=1, podFailurePolicy={"rules": [on_exit("FailIndex", 42)]})
    async with running(runtime(group), nodes=3) as job:
        await job.finish("node-0-0", code=42)
        await job.finish("node-0-1", code=1)
        await job.finish("node-0-1", code=1)
        assert (job.conditions(), job.cluster.count_requests("create", "pods")) == ([], 4)
        await job.finish("node-0-2")
        assert job.conditions() == FAILED
        assert "Job has failed indexes" in job.message()


@on_virtual_time
async def test_a_restart_runs_the_whole_sequence_again_until_the_restarts_are_spent():
    roles = initializer("model-initializer"), never_restarted(after={"model-initializer": "Complete"}, backoffLimit=0)
    async with running(runtime(*roles, failurePolicy={"maxRestarts": 1})) as job:
        await job.finish("model-initializer-0-0")
        progress = {"progressPercentage": 40, "lastUpdatedTime": "2030-01-01T00:00:00Z"}
        job.cluster.patch("jobs", "mnist", {"status": {"trainerStatus": progress}})
        await job.start()
        assert job.status()["trainerStatus"] == progress

        await job.finish("node-0-0", code=1)
        assert (job.places(), job.conditions()) == (["model-initializer-0-0"], [])
        assert job.pod("model-initializer-0-0")["metadata"]["labels"][ATTEMPT] == "1"
        assert "trainerStatus" not in job.status()
        assert "RestartJobSetFailurePolicyAction" in job.cluster.event_reasons("mnist")

    async with job.operator():
        await job.finish("model-initializer-0-0")
        await job.finish("node-0-1", code=1)
        assert job.conditions() == [("Failed", "ReachedMaxRestarts")]
        assert job.counters() == {"model-initializer": {"succeeded": 1}, "node": {"failed": 1}}


@pytest.mark.parametrize(("strategy", "new_places"), [("Recreate", ["node-0-0"]), ("BlockingRecreate", [])])
@on_virtual_time
async def test_the_restart_strategy_says_whether_a_group_waits_for_other_groups_old_pods(strategy, new_places):
    policy = {"maxRestarts": 1, "restartStrategy": strategy}
    async with running(runtime(role("slow"), never_restarted(backoffLimit=0), failurePolicy=policy), nodes=1) as job:
        await job.start()
        job.cluster.kubelet.stop_seconds = 1000
        await job.finish("node-0-0", code=1)
        assert [place for place in job.places() if job.pod(place)["metadata"]["labels"][ATTEMPT] == "1"] == new_places


@on_virtual_time
async def test_restarting_one_group_leaves_the_others_running():
    trials = role("trial", replicas=2, pod={"restartPolicy": "Never"}, group={"backoffLimit": 0})
    async with running(runtime(trials, failurePolicy={"maxRestarts": 1, "rules": [{"action": "RestartJob"}]})) as job:
        await job.start()
        before = job.pods()
        await job.finish("trial-1-0", code=1)
        assert [job.pods()[place] == name for place, name in before.items()] == [True, False]
        await job.finish("trial-0-0", code=1)
        assert job.conditions() == [("Failed", "ReachedMaxRestarts")]


@on_virtual_time
async def test_a_groups_own_deadline_fails_the_job_even_outside_the_success_policy():
    roles = role("helper", group={"activeDeadlineSeconds": 60}), trainer()
    async with running(runtime(*roles, successPolicy={"targetReplicatedJobs": ["node"]})) as job:
        await job.wait(60)
        assert (job.conditions(), job.counters()) == (FAILED, {"helper": {"failed": 1}, "node": {}})


@on_virtual_time
async def test_with_the_job_as_restart_scope_max_restarts_is_the_budget():
    async with running(runtime(failurePolicy={"maxRestarts": 1}), settings={"restart-scope": "job"}) as job:
        await job.start()
        before = job.pods()
        await job.finish("node-0-0", code=1)
        assert job.places() == sorted(before)
        assert set(job.pods().values()).isdisjoint(before.values())
        await job.start()
        await job.finish("node-0-1", code=1)
        assert job.conditions() == [("Failed", "ReachedMaxRestarts")]


EARLY = GroupFailure("data-loader-0", "BackoffLimitExceeded", "Job has reached the specified backoff limit")
LATE = GroupFailure("node-0", "PodFailurePolicy", "Container node for pod a/b failed with exit code 143 matching")
RESTART = FailureDecision(FailurePolicyAction.RESTART_JOB, EARLY, "RestartJobSetFailurePolicyAction")
RULES = {
    "no rule matches": ([{"action": "FailJobSet", "onJobFailureReasons": ["DeadlineExceeded"]}], RESTART),
    "every filter must match": (
        [
            {
                "action": "FailJobSet",
                "onJobFailureReasons": ["PodFailurePolicy"],
                "targetReplicatedJobs": ["data-loader"],
            }
        ],
        RESTART,
    ),
    "the first rule beats the first failure": (
        [{"action": "FailJobSet", "targetReplicatedJobs": ["node"]}, {"action": "RestartJob"}],
        FailureDecision(FailurePolicyAction.FAIL, LATE, "FailJobSetFailurePolicyAction"),
    ),
    "any one pattern, anywhere": (
        [{"action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureMessagePatterns": ["(.*)*x$", r"code 1\d\d"]}],
        FailureDecision(
            FailurePolicyAction.RESTART_JOB, LATE, "RestartJobSetAndIgnoreMaxRestartsFailurePolicyAction", charged=False
        ),
    ),
}


@pytest.mark.parametrize(("rules", "expected"), RULES.values(), ids=RULES)
def test_the_first_matching_rule_of_the_failure_policy_acts(rules, expected):
    job = describe(runtime(role("data-loader"), trainer(), failurePolicy={"rules": rules}))
    assert job.failure_policy([EARLY, LATE]) == expected
