"""Jobs on three real nodes, one of which is drained, shut down, lost or faulty."""

import pytest

from tests.support.jobs import outcome
from tests.support.node.device_plugin import GPU
from tests.support.node.images import BUSYBOX_IMAGE
from tests.support.node.node import Node
from tests.support.node.workloads import running_pods, shell_job, spread_over_nodes, templates
from tests.support.waiting import wait_for

KIND, JOB = "PyTorchJob", "train"
# Like training that saves a checkpoint, it exits 0 when it is told to stop. Its file grows for as long as it runs.
TRAINING = """trap 'exit 0' TERM
until [ -e /shared/finish ]; do echo step >> /shared/$SHUNTER_ATTEMPT-$NODE; sleep 0.5; done"""
ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


class Job:
    """A job that restarts as a whole and has a shared volume. Unless told otherwise, it has no retry to spend."""

    def __init__(self, namespace, script=TRAINING, **fields):
        self.namespace = namespace
        defaults = {"workers": 2, "restart_policy": "Never", "backoff_limit": 0, "settings": {"restart-scope": "job"}}
        self.manifest = spread_over_nodes(shell_job(namespace, JOB, script, **defaults | fields))
        self.pod_specs = [template["spec"] for template in templates(self.manifest)]
        for spec in self.pod_specs:
            spec["terminationGracePeriodSeconds"] = 3
            spec["volumes"] = [{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}]
            spec["containers"][0]["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
            spec["containers"][0]["env"] = [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
        wanted = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Mi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "shared"}, "spec": wanted}
        self.volume = namespace.cluster.provide_volume(namespace, claim)
        namespace.kubectl.apply(claim)

    def prefer(self, node):
        """The weight is the least there is, so this draws the pods to the node only until the operator objects."""
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
        for spec in self.pod_specs:
            spec["affinity"] = {"nodeAffinity": preferred}

    def create(self):
        self.namespace.create(self.manifest)

    def start(self):
        """Create the job, and return its pods by node once all of them train."""
        self.create()
        running_pods(self.namespace, len(self.namespace.cluster.nodes))
        pods = {pod["spec"]["nodeName"]: pod for pod in self.namespace.pods().values()}
        wait_for(lambda: all(self.steps(0, node) for node in self.namespace.cluster.nodes), "every node to train")
        return pods

    def steps(self, attempt, node):
        file = self.volume / f"{attempt}-{node}"
        return file.read_text().count("\n") if file.exists() else 0

    def trains(self, attempt):
        return any(self.volume.glob(f"{attempt}-*"))

    def nodes(self):
        return [pod["spec"]["nodeName"] for pod in self.namespace.pods().values()]

    def wait_for(self, what, holds):
        """Wait until `holds(ledger)`, and return the ledger. The job must not end meanwhile."""

        def reached():
            job = self.namespace.get(KIND, JOB)
            if outcome(job):
                pytest.fail(f"the job ended before {what}: {job['status']}")
            assert holds(job["status"]["shunter"]), job["status"]
            return job["status"]["shunter"]

        return wait_for(reached, what)

    def wait_for_second_attempt(self):
        def all_run(ledger):
            pods = self.namespace.pods().values()
            running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            steady = [pod for pod in running if "deletionTimestamp" not in pod["metadata"]]
            return ledger.get("attempt") == 1 and len(steady) == 3 and all(self.steps(1, node) for node in self.nodes())

        self.wait_for("the second attempt trained", all_run)

    def finish(self):
        (self.volume / "finish").touch()
        return self.wait_for_end("Succeeded")

    def wait_for_end(self, expected):
        """Return the final ledger."""
        ended = wait_for(lambda: outcome(self.namespace.get(KIND, JOB)), "the job to end")
        status = self.namespace.get(KIND, JOB)["status"]
        assert ended == expected, status
        return status["shunter"]


def assert_free_disruptions(ledger, pod, *reasons):
    expected = [("Disruption", pod["metadata"]["name"], pod["spec"]["nodeName"], reason) for reason in reasons]
    firsts = [incident["first"] for incident in ledger["incidents"]]
    assert [(first["cause"], first["pod"], first["node"], first["reason"]) for first in firsts] == expected, firsts
    assert (ledger["restarts"], ledger["disruptions"]) == ({"Disruption": len(reasons)}, len(reasons))
    assert not any(ledger.get("retries", {}).values())


def test_pods_on_three_nodes_reach_each_other_by_name_and_share_a_volume(built_in, namespace):
    script = f"""echo $NODE > /tmp/node; httpd -h /tmp
    for peer in {JOB}-master-0 {JOB}-worker-0 {JOB}-worker-1; do
      until printf 'GET /node HTTP/1.0\\r\\n\\r\\n' | nc -w 2 $peer 80 | grep ^node- >> /tmp/seen; do sleep 0.5; done
    done
    mv /tmp/seen /shared/$NODE
    until [ $(cat /shared/node-* | wc -l) = 9 ]; do sleep 0.5; done"""
    job = Job(namespace, script, settings={"worker-services": "true"})

    job.create()

    job.wait_for_end("Succeeded")
    seen = {file.name: sorted(file.read_text().split()) for file in job.volume.iterdir()}
    assert seen == {node: list(built_in.nodes) for node in built_in.nodes}


def test_a_drain_moves_the_job_and_is_not_held_against_the_node(namespace, spare_node):
    job = Job(namespace)
    pods = job.start()

    spare_node.drain()

    job.wait_for_second_attempt()
    assert spare_node.name not in job.nodes()
    ledger = job.finish()
    assert_free_disruptions(ledger, pods[spare_node.name], "EvictionByEvictionAPI")
    assert "nodeFaults" not in ledger


@pytest.mark.parametrize("tolerates_taints", [False, True], ids=["tolerating-no-taint", "tolerating-taints"])
@pytest.mark.parametrize(("fault", "rejection"), [(Node.begin_shutdown, "NodeShutdown"), (Node.fill_disk, "Evicted")])
def test_a_pod_with_a_sidecar_that_the_kubelet_stops_has_not_succeeded_by_exiting_0(
    namespace, spare_node, fault, rejection, tolerates_taints, request
):
    """The job has one pod, so a mistake about that pod would end it.

    The node's taint can come later than the replacement, which then lands on the same node and is rejected.
    With a toleration, that happens every time.
    """
    job = Job(namespace, workers=None)
    job.prefer(spare_node)
    if tolerates_taints:
        job.pod_specs[0]["tolerations"] = [{"operator": "Exists", "effect": "NoSchedule"}]
    proxy = ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"]
    job.pod_specs[0]["containers"].append({"name": "istio-proxy", "image": BUSYBOX_IMAGE, "command": proxy})
    job.create()
    pod = namespace.wait_for_phase(f"{JOB}-master-0", "Running")
    wait_for(lambda: job.steps(0, spare_node.name), "training on the spare node")

    if fault is Node.begin_shutdown:
        # If the power went off before the kubelet had reported a rejection, that pod would wait on a dead node.
        request.addfinalizer(spare_node.kill)
    fault(spare_node)

    job.wait_for("a later attempt trained", lambda ledger: ledger.get("attempt") and job.trains(ledger["attempt"]))
    assert spare_node.name not in job.nodes()
    ledger = job.finish()
    reasons = ["TerminationByKubelet"]
    if tolerates_taints or len(ledger["incidents"]) > 1:
        reasons.append(rejection)
    assert_free_disruptions(ledger, pod, *reasons)
    assert ledger["nodeFaults"] == {spare_node.name: len(reasons)}


def test_the_restart_waits_for_a_lost_node_and_uses_it_when_it_is_back(namespace, spare_node):
    job = Job(namespace)
    lost = job.start()[spare_node.name]

    spare_node.kill()

    job.wait_for(
        "a wait for the lost pod", lambda ledger: ledger.get("waiting", {}).get("reason") == "StuckTerminating"
    )
    assert [pod["metadata"]["uid"] for pod in namespace.pods().values()] == [lost["metadata"]["uid"]]
    assert not job.trains(1)

    spare_node.bring_back()

    job.wait_for_second_attempt()
    assert_free_disruptions(job.finish(), lost, "DeletionByTaintManager")


@pytest.fixture(scope="class")
def forced_deletion(built_in, shunter):
    with shunter.configured({"operator": {"forceDeleteAfter": "1s"}}):
        yield


@pytest.mark.usefixtures("forced_deletion")
class TestForcedDeletion:
    def test_the_job_leaves_a_node_that_lost_power(self, namespace, spare_node):
        job = Job(namespace)
        lost = job.start()[spare_node.name]

        spare_node.kill()

        job.wait_for_second_attempt()
        assert spare_node.name not in job.nodes()
        wait_for(lambda: "ForceDeletedPod" in [event["reason"] for event in namespace.events(JOB)], "the event")
        ledger = job.finish()
        assert_free_disruptions(ledger, lost, "DeletionByTaintManager")
        assert ledger["nodeFaults"] == {spare_node.name: 1}

    def test_the_job_leaves_a_node_that_is_cut_off_where_the_old_process_runs_on(self, namespace, spare_node):
        job = Job(namespace)
        lost = job.start()[spare_node.name]

        spare_node.cut_off()

        job.wait_for_second_attempt()
        assert spare_node.name not in job.nodes()
        steps = job.steps(0, spare_node.name)
        wait_for(lambda: job.steps(0, spare_node.name) > steps, "the old process to write beside its replacement")

        spare_node.bring_back()

        container = lost["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        wait_for(lambda: container not in spare_node.ctr("tasks", "list"), "the kubelet to stop the old process")
        assert_free_disruptions(job.finish(), lost, "DeletionByTaintManager")


def job_that_fails_on(namespace, node, error):
    script = f'[ $NODE != {node.name} ] || {{ echo "{error}"; exit 1; }}'
    job = Job(namespace, script, workers=None, restart_policy="OnFailure", backoff_limit=2)
    job.prefer(node)
    return job


def test_a_node_is_avoided_after_two_gpu_errors(namespace, spare_node):
    job = job_that_fails_on(namespace, spare_node, ECC_ERROR)

    job.create()

    ledger = job.wait_for_end("Succeeded")
    assert [incident["first"]["node"] for incident in ledger["incidents"]] == [spare_node.name] * 2
    assert ledger["nodeFaults"] == {spare_node.name: 2}


def test_a_node_is_not_avoided_for_the_users_error(namespace, spare_node):
    job = job_that_fails_on(namespace, spare_node, "ModuleNotFoundError: No module named 'model'")

    job.create()

    ledger = job.wait_for_end("Failed")
    assert [incident["first"]["node"] for incident in ledger["incidents"]] == [spare_node.name] * 3
    assert "nodeFaults" not in ledger


def test_a_node_that_rejects_the_pod_spends_no_retry_and_is_avoided(namespace, spare_node):
    job = Job(namespace, "true", workers=None)
    job.prefer(spare_node)
    job.pod_specs[0]["containers"][0]["resources"] = {"limits": {GPU: 1}}
    spare_node.break_gpus()

    job.create()

    ledger = job.wait_for_end("Succeeded")
    causes = [(each["first"]["cause"], each["first"]["reason"]) for each in ledger["incidents"]]
    assert causes == [("Disruption", "UnexpectedAdmissionError")] * 2
    assert ledger["nodeFaults"] == {spare_node.name: 2}
