"""The resilient example suffers one fault after another, and still ends with an undisturbed run's weights."""

import re
import signal
import time
from datetime import UTC, datetime

import pytest

from shunter.informers.resources import PODS
from tests.conformance.resilience import DEADLOCK, IN_PLACE, NODE_TIMEOUT_SECONDS, ONE_NEW_POD, SAVED, configured
from tests.support.jobs import condition, outcome
from tests.support.node.device_plugin import GPU, GPUS_PER_NODE
from tests.support.node.resilient import PACE_SECONDS, RANKS, resilient_job
from tests.support.node.workloads import running_pods, shell_job, templates

ABSENCE_SECONDS = 120


@pytest.fixture(scope="module")
def job(built_in, shunter):
    with resilient_job(built_in, "resilient", gpus=1) as job:
        yield job.create()


def test_nothing_restarts_while_the_operator_is_away_or_when_it_is_back(shunter, job, request):
    """The undisturbed run, which all later tests need, makes use of the wait."""
    timeouts = dict.fromkeys(("node-timeout", "silence-timeout", "progress-timeout"), f"{NODE_TIMEOUT_SECONDS}s")

    def trains_until(moment):
        job.wait_for(lambda: job.journal("step")[-1]["time"] > moment, "training to go on")

    job.wait_for_new_steps()
    before = request.getfixturevalue("before")
    job.set_pace(2)
    with configured(job, timeouts):
        job.wait_for(lambda: timeouts.items() <= job.ledger()["settings"].items(), "the timeouts to be in force")
        with shunter.configured({"replicas": 0}):
            trains_until(time.time() + ABSENCE_SECONDS)
        trains_until(time.time() + NODE_TIMEOUT_SECONDS)
        job.set_pace(PACE_SECONDS)
        before.assert_recovered(restarts=0)


def with_a_gpu_each(job):
    for template in templates(job):
        template["spec"]["containers"][0]["resources"] = {"limits": {GPU: 1}}
    return job


def test_a_killed_rank_restarts_in_place_and_a_waiting_job_gets_none_of_the_gpus(job, before, namespace):
    free = (GPUS_PER_NODE - 1) * len(RANKS)
    namespace.create(with_a_gpu_each(shell_job(namespace, "filler", workers=free, master=False)))
    running_pods(namespace, free)
    namespace.create(with_a_gpu_each(shell_job(namespace, "waiting", workers=None)))
    namespace.wait_for_status(
        "PyTorchJob", "waiting", lambda status: GPU in status["shunter"]["waiting"]["message"], "a lack of GPUs"
    )

    job.inject("kill", 1)

    incident = job.wait_for_incident(before.attempt)
    before.assert_blamed(incident, 1, cause="Crash", signal="SIGKILL")
    assert (incident["response"], incident.get("candidates")) == (IN_PLACE, None)
    before.assert_recovered()
    assert "nodeName" not in namespace.get(PODS, "waiting-master-0")["spec"]


def test_a_deadlock_is_traced_to_its_rank_and_line(job, before, record_property):
    job.inject("deadlock", 2)

    incident = job.time_out_hang(before.attempt)
    record_property("a deadlock", incident["summary"])
    before.assert_blamed(incident, 2, cause="Hang")
    assert f"Rank 2 stands at /example/{DEADLOCK}" in incident["first"]["message"]
    assert [stack["ranks"] for stack in incident["stacks"]] == ["2", "0-1"]
    before.assert_recovered()


def test_a_stopped_rank_is_named(job, before):
    job.inject("stop", 0)

    incident = job.time_out_hang(before.attempt)
    before.assert_blamed(incident, 0, cause="Hang")
    assert "Rank 0 was stopped by a signal" in incident["first"]["message"]
    before.assert_recovered()


def test_the_next_leader_completes_a_restart_that_a_killed_one_began(built_in, shunter, job, before):
    """One pod is frozen with its agent, which holds the barrier until the leader is dead."""
    frozen, holder = job.pod(2), shunter.holder()
    built_in.signal(frozen, signal.SIGSTOP)
    try:
        job.namespace.kubectl("exec", before.pods[0], "--", "sh", "-c", f"kill -KILL {job.pid_of(0)}")
        incident = job.wait_for_incident(before.attempt)
        built_in.kill(shunter.leader())
        assert "releasedAt" not in job.ledger()["inPlace"]
    finally:
        built_in.signal(frozen, signal.SIGCONT)

    before.assert_recovered()
    assert shunter.holder() != holder
    assert job.wait_for_incident(before.attempt)["response"] == IN_PLACE
    before.assert_blamed(incident, 0, cause="Crash", signal="SIGKILL")


def test_a_killed_nodes_pod_is_replaced_after_the_node_timeout(job, before, node_to_break):
    rank = job.rank_on(node_to_break)

    with configured(job, {"node-timeout": f"{NODE_TIMEOUT_SECONDS}s"}):
        node_to_break.kill()
        incident = job.wait_for_incident(before.attempt)
        before.assert_recovered(replaced=[rank])

    before.assert_blamed(incident, rank, cause="Disruption", reason="NodeLost", node=node_to_break.name)
    assert incident["response"] == ONE_NEW_POD


def test_a_deadline_loses_no_step_and_the_next_job_ends_as_if_undisturbed(job, before, undisturbed):
    age = datetime.now(UTC) - datetime.fromisoformat(job.get()["status"]["startTime"])

    # The notice is a minute, but at most half of the deadline.
    job.patch_run_policy(activeDeadlineSeconds=int(age.total_seconds()) + 60)

    ended = job.wait_for_end()
    assert outcome(ended) == "Failed"
    assert re.search(f"stopped for its deadline of .*{SAVED}", condition(ended, "Failed")["message"])
    job.set_pace(0)
    job.create_again()
    assert job.final_weights() == undisturbed.final_weights()
    assert job.steps_redone() == before.steps_redone


def test_an_image_without_python_gets_a_plain_explanation(namespace):
    settings = {"profile": "resilient", "max-restarts": 0}
    namespace.create(shell_job(namespace, "no-python", workers=None, settings=settings))

    failed = condition(namespace.wait_for_condition("PyTorchJob", "no-python", "Failed"), "Failed")

    assert "agent needs Python 3.8 or later, and the image has none" in failed["message"]
