"""The operator comes and goes, and training does not notice."""

import signal
import time

from shunter.informers.resources import PODS
from tests.support.node.workloads import finish, running_pods, shell_job, training_job
from tests.support.waiting import wait_for

# The chart's default.
RENEW_DEADLINE_SECONDS = 10
WRITES = {"create", "update", "patch", "delete", "deletecollection"}


def seconds_to_hand_over(shunter, disturb):
    """Call `disturb(leader's pod)`, and wait until another process holds the Lease."""
    shunter.wait_until_ready()
    before, leader = shunter.holder(), shunter.leader()
    started = time.monotonic()
    disturb(leader)
    wait_for(lambda: shunter.holder() not in ("", before), "a new leader")
    return time.monotonic() - started


def test_a_stopped_leader_hands_over_without_waiting_for_its_lease_to_end(shunter, namespace, record_property):
    seconds = seconds_to_hand_over(shunter, lambda pod: shunter.namespace.delete(PODS, pod["metadata"]["name"]))

    record_property("hand-over after the leader's pod is deleted (SIGTERM)", f"{seconds:.1f} s")
    # Not a test of speed: a Lease that was left to run out cannot change hands this soon.
    assert seconds < RENEW_DEADLINE_SECONDS
    namespace.create(shell_job(namespace, "after", "true", workers=None))
    namespace.wait_for_condition("PyTorchJob", "after", "Succeeded")


def test_training_runs_on_through_a_killed_leader_and_an_upgrade(cluster, shunter, namespace, record_property):
    namespace.create(training_job(namespace, "ddp", workers=1))
    pods = running_pods(namespace, 2)
    wait_for(lambda: "training" in namespace.logs("ddp-master-0"), "training to begin")

    seconds = seconds_to_hand_over(shunter, cluster.kill)
    record_property("hand-over after the leader is killed", f"{seconds:.1f} s")
    assert running_pods(namespace, 2) == pods

    old_operators = shunter.pods().keys()
    shunter.install({"podAnnotations": {"upgraded-by": namespace}})
    assert not shunter.pods().keys() & old_operators
    assert running_pods(namespace, 2) == pods

    finish(namespace, "ddp-master-0")
    namespace.wait_for_condition("PyTorchJob", "ddp", "Succeeded")
    assert "weights [1.0, 2.0]" in namespace.logs("ddp-master-0")


def test_a_paused_leader_writes_nothing_on_waking(built_in, shunter, namespace, record_property):
    shunter.wait_until_ready()
    paused = shunter.leader()
    name = paused["metadata"]["name"]

    def its_writes():
        return [
            (entry["verb"], entry["requestURI"])
            for entry in built_in.audit()
            if entry["verb"] in WRITES
            # The pod's next process asks about the CRDs by dry runs, which store nothing.
            and "dryRun=All" not in entry["requestURI"]
            and entry["user"].get("extra", {}).get("authentication.kubernetes.io/pod-name") == [name]
        ]

    def restarts(pod):
        return pod["status"]["containerStatuses"][0]["restartCount"]

    def pause(pod):
        built_in.signal(pod, signal.SIGSTOP)
        # Work that waits in its watch, and that it would do first thing.
        namespace.create(shell_job(namespace, "bait"))

    try:
        seconds = seconds_to_hand_over(shunter, pause)
        pods = running_pods(namespace, 2)
        before = its_writes()
    finally:
        built_in.signal(paused, signal.SIGCONT)

    record_property("hand-over after the leader is paused", f"{seconds:.1f} s")
    wait_for(lambda: restarts(shunter.pods()[name]) > restarts(paused), "the old leader to exit")
    assert before, "the audit log does not show this pod's renewals, so it would not show a stray write"
    assert its_writes() == before
    assert "Lease" in shunter.namespace.logs(name, previous="true", tailLines="5")
    assert running_pods(namespace, 2) == pods
