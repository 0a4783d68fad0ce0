"""A job in the cluster, with its pods and its Workload."""

import json

from shunter.informers.resources import CONFIG_MAPS, Resource
from tests.interop.queues import WORKLOADS
from tests.support.jobs import condition, outcome, owner
from tests.support.waiting import wait_for


def submit(namespace, manifests):
    if manifests.runtime:
        namespace.create(manifests.runtime)
    job = SubmittedJob(namespace, manifests.job)

    # Kueue's webhook refuses a TrainJob until its cache has the runtime.
    def created():
        result = namespace.kubectl.run("apply", "-f", "-", input=manifests.job)
        if result.returncode and not (manifests.runtime and "not found" in result.stderr):
            raise RuntimeError(result.stderr)
        assert result.returncode == 0, result.stderr
        return True

    wait_for(created, "Kueue to know the runtime")
    return job


def is_true(body, type_):
    return (condition(body, type_) or {}).get("status") == "True"


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods.values()}


class SubmittedJob:
    def __init__(self, namespace, manifest):
        self.namespace = namespace
        self.name = manifest["metadata"]["name"]
        self.resource = Resource(manifest["apiVersion"], manifest["kind"], f"{manifest['kind'].lower()}s")

    def get(self):
        return self.namespace.get(self.resource, self.name)

    def patch(self, body):
        return self.namespace.patch(self.resource, self.name, body)

    def pods(self):
        return self._owned(self.namespace.pods())

    def created_pods(self):
        """The operator's Events about the pods that it has created, which outlast those pods."""
        events = self.namespace.events(self.name)
        return [event["message"] for event in events if event["reason"] == "SuccessfulCreatePod"]

    def is_suspended(self):
        spec = self.get()["spec"]
        return spec.get("runPolicy", spec).get("suspend", False)

    def workloads(self):
        return self._owned(self.namespace.objects(WORKLOADS))

    def patch_workload(self, body):
        [name] = self.workloads()
        self.namespace.patch(WORKLOADS, name, body)

    def end(self, exit_code):
        """Let the pods that `Manifests.hold_leader` holds run, and exit."""
        body = {"metadata": {"name": f"{self.name}-exit"}, "data": {"EXIT_CODE": str(exit_code)}}
        self.namespace.create(body, CONFIG_MAPS)

    def wait_for_workload(self, type_, status="True", reason=None):
        """Return the job's one Workload, once it has this condition."""

        def reached():
            workloads = list(self.workloads().values())
            assert len(workloads) == 1, f"{len(workloads)} Workloads"
            found = condition(workloads[0], type_) or {}
            assert found.get("status") == status, json.dumps(workloads[0].get("status"))
            assert reason in (None, found["reason"]), found
            return workloads[0]

        return wait_for(reached, f"the Workload of {self.name} to have {type_}={status}")

    def wait_until_queued(self):
        """Wait until Kueue reserves nothing for it, the operator has seen it suspended, and it has no pods."""
        self.wait_for_workload("QuotaReserved", "False")
        self.namespace.wait_for_condition(self.resource, self.name, "Suspended")
        wait_for(lambda: not self.pods(), f"the pods of {self.name} to go")

    def wait_for_pods(self, count, *, phase="Running", replacing=()):
        """Return the pods, once there are exactly `count`, all in this phase and none among `replacing`."""

        def reached():
            pods = self.pods()
            seen = {name: pod["status"]["phase"] for name, pod in pods.items()}
            assert list(seen.values()) == [phase] * count, f"{seen}, {json.dumps(self.get().get('status'))}"
            assert not any("deletionTimestamp" in pod["metadata"] for pod in pods.values()), "a pod is terminating"
            assert not uids(pods) & uids(replacing or {}), "an earlier pod is still there"
            return pods

        return wait_for(reached, f"{count} {phase} pods of {self.name}")

    def wait_until_running(self, count, *, replacing=()):
        """Return the pods, once they run and Kueue has learnt that from the job's status."""
        pods = self.wait_for_pods(count, replacing=replacing)
        self.wait_for_workload("Admitted")
        self.wait_for_workload("PodsReady")
        return pods

    def wait_until_status_says(self, *words):
        def says():
            status = json.dumps(self.get().get("status"))
            assert all(word in status for word in words), status
            return True

        wait_for(says, f"the status of {self.name} to mention {words}")

    def wait_for_outcome(self, wanted):
        def reached():
            job = self.get()
            assert outcome(job) == wanted, json.dumps(job.get("status"))
            return job

        return wait_for(reached, f"{self.name} to have {wanted.lower()}")

    def _owned(self, objects):
        def is_ours(body):
            reference = owner(body) or {}
            return (reference.get("kind"), reference.get("name")) == (self.resource.kind, self.name)

        return {name: body for name, body in objects.items() if is_ours(body)}
