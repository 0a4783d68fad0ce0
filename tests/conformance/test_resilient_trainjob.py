"""The resilient example as a TrainJob on the chart's runtime, under the faults that the PyTorchJob is spared."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest

from shunter.informers.resources import PODS, SERVICES
from tests.conformance.resilience import (
    DEADLOCK,
    IN_PLACE,
    NODE_TIMEOUT_SECONDS,
    ONE_NEW_POD,
    SAVED,
    assert_as_if_undisturbed,
    configured,
)
from tests.support.node.resilient import RANKS, resilient_job
from tests.support.waiting import wait_for

RELAYED = "shunter_agent_relays"
STATUS_SERVICE = "shunter-status"


@contextmanager
def only_the_standby_serves(shunter):
    """Give the standby's pod. New connections to the status server's Service reach it alone."""
    shunter.wait_until_ready()
    (name,) = shunter.pods().keys() - {shunter.leader()["metadata"]["name"]}
    namespace, label = shunter.namespace, "example.com/standby"
    standby = namespace.patch(PODS, name, {"metadata": {"labels": {label: name}}})
    namespace.patch(SERVICES, STATUS_SERVICE, {"spec": {"selector": {label: name}}})
    try:
        yield standby
    finally:
        namespace.patch(SERVICES, STATUS_SERVICE, {"spec": {"selector": {label: None}}})


class FirstAttempt(NamedTuple):
    incident: dict
    containers_before: list
    containers_after: list
    relayed: float


@pytest.fixture(scope="module")
def job(built_in, shunter):
    """It runs on the chart's runtime. In its first attempt, rank 1 never joins the others."""
    with resilient_job(built_in, "resilient-trainjob", "TrainJob") as job:
        job.order("miss-rendezvous", 1)
        yield job


@pytest.fixture(scope="module", autouse=True)
def first_attempt(shunter, job):
    with only_the_standby_serves(shunter) as standby:
        job.create()
        job.wait_for(lambda: len(job.journal("rendezvous")) == len(RANKS), "all ranks to come to the rendezvous")
        containers = job.containers()
        incident = job.time_out_hang(0)
        job.wait_for_new_steps()
        return FirstAttempt(incident, containers, job.containers(), shunter.metric(RELAYED, standby))


def test_a_hang_in_rendezvous_is_traced_to_its_rank_and_line(job, first_attempt, undisturbed):
    incident = first_attempt.incident

    assert {"cause": "Hang", "rank": 1}.items() <= incident["first"].items(), incident
    assert f"Rank 1 stands at /example/{DEADLOCK}" in incident["first"]["message"]
    assert "init_process_group" in "\n".join(incident["stacks"][1]["frames"])
    assert not job.journal("step", attempt=0)
    assert_as_if_undisturbed(job, undisturbed)


def test_a_standby_relays_all_that_a_restart_in_place_needs(first_attempt):
    assert first_attempt.relayed == len(RANKS)
    assert first_attempt.incident["response"] == IN_PLACE
    assert first_attempt.containers_after == first_attempt.containers_before


def test_a_drain_loses_no_step_and_moves_only_its_own_pod(job, before, node_to_break, record_property):
    rank = job.rank_on(node_to_break)

    node_to_break.drain()

    incident = job.wait_for_incident(before.attempt)
    record_property("a drain", incident["checkpoint"])
    before.assert_blamed(incident, rank, cause="Disruption", reason="EvictionByEvictionAPI")
    assert (incident["response"], incident["checkpoint"][: len(SAVED)]) == (ONE_NEW_POD, SAVED)
    before.assert_recovered(replaced=[rank])
    assert job.pod(rank)["spec"]["nodeName"] != node_to_break.name
    assert job.steps_redone() == before.steps_redone


def test_a_suspension_loses_no_step(job, before):
    """The new pods are spread over all nodes again, which the drain had put an end to."""
    job.patch_run_policy(suspend=True)
    job.wait_for(lambda: not job.namespace.pods(), "the pods to go")
    job.patch_run_policy(suspend=False)

    before.assert_recovered(replaced=RANKS, restarts=0)
    assert job.steps_redone() == before.steps_redone


def test_a_save_that_does_not_fit_is_cut_short_and_said_to_be(job, before):
    job.order("slow-save", 0)

    job.evict(1, grace_seconds=8)

    incident = job.wait_for_incident(before.attempt)
    before.assert_blamed(incident, 1, cause="Disruption", reason="EvictionByEvictionAPI")
    assert "The checkpoint did not fit" in incident["checkpoint"]
    before.assert_recovered(replaced=[1])
    assert job.steps_redone() > before.steps_redone


def test_the_agent_of_a_node_that_was_cut_off_kills_its_rank_when_it_is_back(job, before, node_to_break):
    """The rank is deadlocked and the kubelet is paused, so nothing but the agent can end the container."""
    rank = job.rank_on(node_to_break)
    lost = job.pod(rank)
    job.inject("deadlock", rank)

    with node_to_break.kubelet_paused():
        with configured(job, {"node-timeout": f"{NODE_TIMEOUT_SECONDS}s"}):
            node_to_break.cut_off()
            incident = job.wait_for_incident(before.attempt)
            before.assert_recovered(replaced=[rank])
        assert node_to_break.runs(lost)
        node_to_break.reconnect()
        wait_for(lambda: not node_to_break.runs(lost), "the old agent to kill its rank")

    before.assert_blamed(incident, rank, cause="Disruption", reason="NodeLost", node=node_to_break.name)
    before.assert_recovered(replaced=[rank])


def test_it_ends_with_the_weights_of_an_undisturbed_run(job, undisturbed):
    assert job.final_weights() == undisturbed.final_weights()
    assert "incidents" not in undisturbed.ledger()
