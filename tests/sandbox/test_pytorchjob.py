"""PyTorchJobs under the real operator and the real API server."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from shunter.informers.resources import Resource
from shunter.sandbox.processes import free_port
from tests.support.waiting import wait_for

KIND = "PyTorchJob"
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
FOREVER = "sleep 600"


def job(name, *, workers=1, script=FOREVER, others=(), annotations=None, **run_policy):
    main = {"name": "pytorch", "image": "trainer", "command": ["sh", "-c", script]}
    replica = {"restartPolicy": "Never", "template": {"spec": {"containers": [main, *others]}}}
    roles = {"Master": {"replicas": 1, **replica}, "Worker": {"replicas": workers, **replica}}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": KIND,
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"runPolicy": run_policy, "pytorchReplicaSpecs": roles},
    }


def start(namespace, manifest):
    """Create a job in a manual namespace, and return its pods' names once it is Running."""
    name, workers = manifest["metadata"]["name"], manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"]
    namespace.create(manifest)
    pods = [f"{name}-master-0", *(f"{name}-worker-{index}" for index in range(workers))]
    for pod in pods:
        namespace.set_pod_status(pod)
    namespace.wait_for_condition(KIND, name, "Running")
    return pods


def succeed(namespace, name):
    namespace.set_pod_status(f"{name}-master-0", exit_code=0)
    return namespace.wait_for_condition(KIND, name, "Succeeded")


def let_the_operator_catch_up(namespace, name):
    """Take a job that makes no pods through the queue, so that whatever was queued before it has had its turn."""
    namespace.create(job(name, suspend=True))
    namespace.wait_for_condition(KIND, name, "Suspended")


def child_writes(namespace, name):
    writes = namespace.operator_writes(f"{name}-")
    return {key: count for key, count in writes.items() if key[1] in ("pods", "services")}


def of(name):
    return {"labelSelector": f"training.kubeflow.org/job-name={name}"}


def uids(objects):
    return {name: body["metadata"]["uid"] for name, body in objects.items()}


def test_a_master_and_four_workers_cost_five_pods_and_one_service_to_start_and_to_clean(operated_manual):
    namespace = operated_manual

    pods = start(namespace, job("five", workers=4, cleanPodPolicy="All"))
    assert sorted(namespace.pods(**of("five"))) == pods
    assert list(namespace.services(**of("five"))) == ["five-master-0"]

    succeed(namespace, "five")
    wait_for(lambda: not namespace.pods(**of("five")) and not namespace.services(**of("five")), "the clean-up")
    let_the_operator_catch_up(namespace, "after-five")
    assert child_writes(namespace, "five") == {
        ("create", "pods"): 5,
        ("create", "services"): 1,
        ("delete", "pods"): 5,
        ("delete", "services"): 1,
    }


def test_clean_up_policy_none_deletes_nothing(operated_manual):
    start(operated_manual, job("none", cleanPodPolicy="None"))

    succeed(operated_manual, "none")

    let_the_operator_catch_up(operated_manual, "after-none")
    assert child_writes(operated_manual, "none") == {("create", "pods"): 2, ("create", "services"): 1}


def test_clean_up_policy_running_keeps_finished_pods(operated_manual):
    start(operated_manual, job("running", workers=2, cleanPodPolicy="Running"))
    operated_manual.set_pod_status("running-worker-0", exit_code=0)

    succeed(operated_manual, "running")

    wait_for(lambda: "running-worker-1" not in operated_manual.pods(**of("running")), "the running pod to go")
    assert sorted(operated_manual.pods(**of("running"))) == ["running-master-0", "running-worker-0"]


@pytest.mark.parametrize(("code", "outcome"), [(0, "Succeeded"), (3, "Failed")])
def test_a_pod_whose_proxy_runs_on_counts_as_finished_and_is_stopped_with_its_log_kept(operated, code, outcome):
    name, proxy = f"mesh-{code}", {"name": "istio-proxy", "image": "proxy", "command": ["sleep", "600"]}
    operated.create(job(name, workers=0, script=f"echo trained; exit {code}", others=[proxy], cleanPodPolicy="None"))

    operated.wait_for_condition(KIND, name, outcome)

    assert operated.wait_for_phase(f"{name}-master-0", "Failed")["status"]["reason"] == "DeadlineExceeded"
    assert operated.logs(f"{name}-master-0", container="pytorch") == "trained\n"
    let_the_operator_catch_up(operated, f"after-{name}")
    last = operated.get(KIND, name)["status"]["conditions"][-1]
    assert last["type"] == outcome
    assert code == 0 or "code 3" in last["message"]


def test_a_quota_refusal_shows_in_the_status_and_the_job_goes_on_when_it_is_lifted(manual_namespace, start_operator):
    namespace = manual_namespace
    namespace.create({"metadata": {"name": "small"}, "spec": {"hard": {"pods": "1"}}}, QUOTAS)
    start_operator(namespace)
    namespace.wait_for_status(QUOTAS, "small", lambda status: status["used"], "the quota to take effect")

    namespace.create(job("big", workers=2))

    def names_the_quota(status):
        return "exceeded quota: small" in status["shunter"]["waiting"]["message"]

    namespace.wait_for_status(KIND, "big", names_the_quota, "the server's reason")
    namespace.delete(QUOTAS, "small")
    for pod in ("big-master-0", "big-worker-0", "big-worker-1"):
        namespace.set_pod_status(pod)
    namespace.wait_for_condition(KIND, "big", "Running")
    namespace.wait_for_status(KIND, "big", lambda status: "waiting" not in status["shunter"], "the reason to go")


def test_a_malformed_job_is_refused_with_the_field(operated_manual):
    manifest = job("refused", workers=-1)

    result = operated_manual.kubectl.run("apply", "-f", "-", input=manifest)

    assert result.returncode == 1
    assert "spec.pytorchReplicaSpecs.Worker.replicas" in result.stderr


def test_a_malformed_job_that_the_schema_admits_fails_with_the_field_and_others_run(operated_manual):
    operated_manual.create(job("typo", annotations={"shunter.dev/restart-scop": "job"}))

    start(operated_manual, job("sound"))

    failed = operated_manual.wait_for_condition(KIND, "typo", "Failed")
    assert "metadata.annotations[shunter.dev/restart-scop]" in failed["status"]["conditions"][-1]["message"]
    assert operated_manual.pods(**of("typo")) == {}


def test_a_bad_edit_does_not_kill_a_job_that_is_training(operated_manual):
    start(operated_manual, job("edited"))
    before = uids(operated_manual.pods(**of("edited")))

    operated_manual.kubectl("annotate", "pytorchjob/edited", "shunter.dev/startup-timeout=soon")

    def warned():
        return any(
            e["type"] == "Warning" and "startup-timeout" in e["message"] for e in operated_manual.events("edited")
        )

    wait_for(warned, "a Warning that names the annotation")
    succeed(operated_manual, "edited")
    assert uids(operated_manual.pods(**of("edited"))) == before


def test_a_job_recreated_under_its_name_gets_new_pods(operated_manual):
    start(operated_manual, job("again"))

    operated_manual.delete(KIND, "again")
    uid = operated_manual.create(job("again"))["metadata"]["uid"]

    def owners():
        children = [*operated_manual.pods(**of("again")).values(), *operated_manual.services(**of("again")).values()]
        return [child["metadata"]["ownerReferences"][0]["uid"] for child in children]

    wait_for(lambda: owners() == [uid] * 3, "two pods and a Service of the new job")


def test_nothing_that_finished_runs_again_after_an_operator_restart(manual_namespace, start_operator):
    namespace, operator = manual_namespace, start_operator(manual_namespace)
    start(namespace, job("over"))
    finished = succeed(namespace, "over")["status"]["completionTime"]
    start(namespace, job("half", workers=2))
    namespace.set_pod_status("half-worker-0", exit_code=0)
    namespace.wait_for_status(KIND, "half", lambda s: s["replicaStatuses"]["Worker"]["succeeded"] == 1, "one success")

    operator.kill()
    for pod in ("over-master-0", "over-worker-0", "half-worker-0"):
        namespace.delete("Pod", pod, gracePeriodSeconds="0")
    operator.start()

    succeed(namespace, "half")
    let_the_operator_catch_up(namespace, "later")
    assert child_writes(namespace, "over") == {("create", "pods"): 2, ("create", "services"): 1}
    assert child_writes(namespace, "half") == {("create", "pods"): 3, ("create", "services"): 1}
    assert namespace.get(KIND, "over")["status"]["completionTime"] == finished


def test_the_operator_serves_probes_and_metrics_logs_json_and_obeys_sigterm(manual_namespace, start_operator):
    operator = start_operator(manual_namespace)
    start(manual_namespace, job("watched"))
    succeed(manual_namespace, "watched")

    def samples():
        families = text_string_to_metric_families(operator.metrics())
        return {sample.name: sample for family in families for sample in family.samples if sample.value}

    successes = wait_for(lambda: samples().get("training_operator_jobs_successful_total"), "the success to be counted")
    assert (successes.labels, successes.value) == ({"job_namespace": manual_namespace, "framework": "pytorch"}, 1)
    assert samples()["training_operator_jobs_created_total"].value == 1
    assert "workqueue_adds_total" in samples()
    assert (operator.probe("/healthz"), operator.probe("/readyz")) == (200, 200)
    assert operator.stop() == 0
    about_the_job = [record for record in operator.log_records() if "watched" in json.dumps(record)]
    assert about_the_job
    assert all("watched" in record["job"] for record in about_the_job)


def test_users_manifests_apply_unchanged_and_get_the_right_pods(
    shared_manifests, kubeflow, manual_namespace, start_operator
):
    start_operator([manual_namespace, kubeflow])

    for file, namespace, world_size, per_node in [
        ("pytorch-simple.yaml", kubeflow, "2", "auto"),
        ("pytorch-cpu-demo.yaml", manual_namespace, "4", "2"),
        ("pytorch-mnist-nccl.yaml", manual_namespace, "2", "auto"),
    ]:
        manifest = yaml.safe_load((shared_manifests / file).read_text())
        name = manifest["metadata"]["name"]
        namespace.kubectl("apply", "-f", shared_manifests / file)

        for rank, role in enumerate(["Master", "Worker"]):
            pod = namespace.wait_for_phase(f"{name}-{role.lower()}-0", "Pending")
            [written] = manifest["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"]
            [container] = pod["spec"]["containers"]
            assert all(container[key] == value for key, value in written.items() if key != "resources")
            assert container["resources"].get("limits") == ({"nvidia.com/gpu": "1"} if "resources" in written else None)
            assert pod["spec"]["restartPolicy"] == "OnFailure"
            assert {variable["name"]: variable["value"] for variable in container["env"]} == {
                "PYTHONUNBUFFERED": "1",
                **dict.fromkeys(["MASTER_ADDR", "PET_MASTER_ADDR"], f"{name}-master-0"),
                **dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], "23456"),
                **dict.fromkeys(["RANK", "PET_NODE_RANK"], str(rank)),
                "WORLD_SIZE": world_size,
                "PET_NPROC_PER_NODE": per_node,
                "PET_NNODES": "2",
            }
        namespace.wait_for_status("Service", f"{name}-master-0", lambda _: True, "to exist")
        assert len(namespace.pods(**of(name))) == 2
        assert len(namespace.services(**of(name))) == 1
    kubeflow.clear()


def test_the_examples_ranks_end_with_identical_weights_and_a_low_loss(operated, pytestconfig):
    example = yaml.safe_load((pytestconfig.rootpath / "examples/pytorch/job.yaml").read_text())
    # Clean-up would take the logs of ranks that end after the job does.
    example["spec"]["runPolicy"]["cleanPodPolicy"] = "None"
    master = example["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    master["ports"] = [{"name": "pytorchjob-port", "containerPort": free_port()}]
    pods = ["spirals-master-0", "spirals-worker-0", "spirals-worker-1"]

    operated.create(example)

    for pod in pods:
        operated.wait_for_phase(pod, "Succeeded")
    logs = "".join(map(operated.logs, pods))
    ranks, weights = zip(*re.findall(r"rank (\d) of 3 ended with weights (\w{16})", logs), strict=True)
    assert (ranks, len(set(weights))) == (("0", "1", "2"), 1)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", logs)]
    assert losses[0] > 0.6
    assert losses[-1] < 0.05
