"""A cluster for tests on virtual time: the fake API server, seen from outside the operator.

Nothing here awaits or counts as a request. Resources are named by their plural, and `jobs` means any kind of job.
"""

import itertools
from contextlib import contextmanager

from shunter.controller.api.values import deep_copy
from shunter.informers.resources import NODES, PODS
from tests.support import jobs, virtual_time
from tests.support.fake import errors, pod_status, sequences
from tests.support.fake.catalog import INSTALLED
from tests.support.fake.faults import SERVER_ERROR, is_named
from tests.support.fake.kubelet import Kubelet
from tests.support.fake.patches import merge_patch
from tests.support.fake.selectors import matcher
from tests.support.fake.server import FakeServer

QUOTA = "exceeded quota: gpus, requested: nvidia.com/gpu=1, used: nvidia.com/gpu=8, limited: nvidia.com/gpu=8"


@contextmanager
def _added(collection, item):
    collection.append(item)
    try:
        yield
    finally:
        collection.remove(item)


class FakeCluster:
    def __init__(self, *, without=(), now=virtual_time.now):
        resources = [known for known in INSTALLED if not any(is_named(known, name) for name in without)]
        self.now = now
        self.server = FakeServer(now, resources)
        self.store = self.server.store
        self.kubelet = Kubelet(self.server)
        self.transport = self.server.transport

    # Objects

    def install(self, resource):
        self.server.resources.append(resource)

    def prune_our_status(self, resource):
        """Make its CRD one that does not know `status.shunter`."""
        self.server.pruning.update(self._resources(resource))

    def _resources(self, name):
        return [resource for resource in self.server.resources if is_named(resource, name)]

    def _resource_of(self, body):
        wanted = body["apiVersion"], body["kind"]
        return next(known for known in self.server.resources if (known.api_version, known.kind) == wanted)

    def create(self, body):
        """Unlike a real server, this stores any spec in a job, and a status if the body has one."""
        resource, body = self._resource_of(body), deep_copy(body)
        created = self.store.create(resource, body["metadata"].get("namespace", "default"), body)
        return deep_copy(
            self.store.put(resource, created | {"status": body["status"]}) if "status" in body else created
        )

    def find(self, resource, name, namespace="default"):
        found = (self.store.find(candidate, namespace, name) for candidate in self._resources(resource))
        return deep_copy(next(filter(None, found), None))

    def get(self, resource, name, namespace="default"):
        body = self.find(resource, name, namespace)
        assert body, f"no {name} among the {resource}: {self.names(resource)}"
        return body

    def list(self, resource, labels=""):
        everything = itertools.chain.from_iterable(map(self.store.list, self._resources(resource)))
        return deep_copy(list(filter(matcher(labels=labels), everything)))

    def names(self, resource):
        return [body["metadata"]["name"] for body in self.list(resource)]

    def patch(self, resource, name, patch, namespace="default"):
        """Apply a merge patch, to the status if that is all it holds."""
        old = self.get(resource, name, namespace)
        subresource = "status" if set(patch) == {"status"} else None
        self.store.update(self._resource_of(old), old, merge_patch(old, deep_copy(patch)), subresource)

    def delete(self, resource, name, namespace="default", *, grace=None, propagation=None):
        options = {"gracePeriodSeconds": grace, "propagationPolicy": propagation}
        self.store.delete(self._resource_of(self.get(resource, name, namespace)), namespace, name, options)

    # Jobs

    def job(self, name, namespace="default"):
        return self.get("jobs", name, namespace)

    def status(self, name, namespace="default"):
        return self.job(name, namespace).get("status", {})

    def ledger(self, name, namespace="default"):
        return self.status(name, namespace).get("shunter", {})

    def conditions(self, name, namespace="default"):
        """As `["Created", "Running=False", "Succeeded"]`."""
        return [
            entry["type"] + ("" if entry["status"] == "True" else f"={entry['status']}")
            for entry in self.status(name, namespace).get("conditions", ())
        ]

    def condition(self, name, type_, namespace="default"):
        return jobs.condition(self.job(name, namespace), type_)

    def outcome(self, name, namespace="default"):
        """`Succeeded`, `Failed` or None, for a job of any kind."""
        return jobs.outcome(self.job(name, namespace))

    def events(self, job=None, reason=None):
        return [
            event
            for event in sorted(self.list("events"), key=lambda event: int(event["metadata"]["resourceVersion"]))
            if job in (None, event["involvedObject"]["name"]) and reason in (None, event["reason"])
        ]

    def event_reasons(self, job=None):
        """One entry for each occurrence, so an event with a count of 2 appears twice."""
        return [event["reason"] for event in self.events(job) for _ in range(event.get("count", 1))]

    # Pods. They are named by their name, or given as an object that `pods` returned.

    def pods(self, job=None):
        return [pod for pod in self.list("pods") if job in (None, jobs.owner_name(pod))]

    def pod(self, pod):
        if isinstance(pod, str):
            return self.get("pods", pod)
        return self.get("pods", pod["metadata"]["name"], pod["metadata"]["namespace"])

    def pod_names(self, job=None):
        return [pod["metadata"]["name"] for pod in self.pods(job)]

    def pod_uids(self, job=None):
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in self.pods(job)}

    def live_pods(self, job=None):
        return [pod for pod in self.pods(job) if not pod_status.has_ended(pod)]

    def service_names(self):
        return self.names("services")

    def add_node(self, name, *, ready=True):
        if not self.find("nodes", name):
            self.store.create(NODES, None, {"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}})
        status = {"conditions": [{"type": "Ready", "status": "True" if ready else "Unknown"}]}
        self.patch("nodes", name, {"status": status})

    def lose_node(self, name):
        """The node stops answering, so its pods, once deleted, stay Terminating."""
        self.add_node(name, ready=False)
        self.kubelet.dead_nodes.add(name)
        for pod in self.live_pods():
            if pod["spec"].get("nodeName") == name:
                self.kubelet.report(pod, pod_status.unreachable)

    def _bound(self, pod, node=None):
        pod = self.pod(pod)
        node = pod["spec"].get("nodeName") or node or "node-0"
        if not self.store.find(NODES, None, node):
            self.add_node(node)
        return self.kubelet.bind(pod, node)

    def leave_unschedulable(self, pod, message):
        self.kubelet.report(self.pod(pod), pod_status.unschedulable, message)

    def leave_waiting(self, pod, reason, message=""):
        self.kubelet.report(self._bound(pod), pod_status.waiting, reason, message)

    def start_init_containers(self, pod):
        self.kubelet.report(self._bound(pod), pod_status.initializing)

    def start_pod(self, pod, node=None):
        self.kubelet.report(self._bound(pod, node), pod_status.running)

    def start_pods(self, job=None):
        for pod in self.pods(job):
            if pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in pod["metadata"]:
                self.start_pod(pod)

    def finish_pod(self, pod, exit_code=0, *, log="", container=None, reason=None, crash_loop=False):
        """Make one container exit, by default the first. A pod that has not started does so first."""
        if "containerStatuses" not in self.pod(pod)["status"]:
            self.start_pod(pod)
        pod = self.pod(pod)
        container = container or pod["spec"]["containers"][0]["name"]
        self.server.logs[pod["metadata"]["uid"], container] = log
        for write in sequences.container_exit(container, exit_code, log=log, reason=reason, crash_loop=crash_loop):
            pod = self.kubelet.report(pod, write)

    def finish_pods(self, job=None, exit_code=0):
        for pod in self.live_pods(job):
            self.finish_pod(pod, exit_code)

    def evict_pod(self, pod, reason="EvictionByEvictionAPI"):
        """As a drain or a preemption does it: the pod is marked, then deleted."""
        pod = self.kubelet.report(self.pod(pod), pod_status.disrupted, reason)
        self.store.delete(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"])

    def evict_pod_under_pressure(self, pod, exit_code=137):
        """This and the next two take a moment, and leave the pod there."""
        self.kubelet.play(self._bound(pod), sequences.eviction_by_pressure(exit_code))

    def shut_down_under(self, pod, exit_code=0):
        self.kubelet.play(self._bound(pod), sequences.shutdown(exit_code))

    def evict_pod_for_storage(self, pod, exit_code=0):
        self.kubelet.record_warning(self.pod(pod), "Evicted", sequences.OVER_STORAGE_LIMIT)
        self.kubelet.play(self._bound(pod), sequences.eviction_by_storage_limit(exit_code))

    def reject_pod(self, pod, reason="UnexpectedAdmissionError"):
        self.kubelet.play(self._bound(pod), sequences.rejection(reason))

    def inject_sidecar(self, name="istio-proxy"):
        """Add a container to every pod from now on, as a mesh's webhook does."""

        def admit(resource, body):
            if resource == PODS:
                body["spec"]["containers"].append({"name": name, "image": "proxy"})

        self.server.admission.append(admit)

    # Faults

    @contextmanager
    def hold_watch_events(self, *resources):
        """Keep the operator's caches of these resources stale."""
        self.server.held.extend(resources)
        try:
            yield
        finally:
            for resource in resources:
                self.server.held.remove(resource)
            for watch in self.server.watches:
                watch.wake()

    def refuse_creates(self, resource="pods", message=QUOTA, *, above=0):
        """While entered, answer 403 to a create once `above` such objects exist."""

        def admit(created, body):
            if is_named(created, resource) and len(self.store.list(created)) >= above:
                raise errors.forbidden(created, body["metadata"].get("name"), message)

        return _added(self.server.admission, admit)

    def inject(self, fault, verb=None, resource=None, name=None, *, times=1):
        """Spoil the next matching requests."""
        faults = itertools.repeat(fault, times)
        self.server.fault_sources.append(
            lambda call: next(faults, None) if call.matches(verb, resource, name) else None
        )

    def failing(self, fault, verb=None, resource=None, name=None):
        """While entered, spoil every matching request."""
        return _added(self.server.fault_sources, lambda call: fault if call.matches(verb, resource, name) else None)

    def failing_health_checks(self):
        """While entered, answer 500 to the requests that name no resource, such as /readyz."""
        return _added(self.server.fault_sources, lambda call: None if call.resource else SERVER_ERROR)

    @contextmanager
    def outage(self, fault):
        """While entered, every request meets this fault, and no watch survives."""
        with _added(self.server.fault_sources, lambda call: fault):
            self.cut_watches()
            yield

    def _watches(self, resource):
        return [watch for watch in self.server.watches if resource is None or is_named(watch.resource, resource)]

    def cut_watches(self, resource=None):
        for watch in self._watches(resource):
            watch.cut()

    def stall_watches(self, resource=None):
        for watch in self._watches(resource):
            watch.stalled = True

    def compact(self):
        """Forget history: resuming a watch or a list from before now gets 410."""
        self.store.compact()

    # Requests

    def requests(self, verb=None, resource=None, name=None):
        """See `Call.matches`. Dry runs and discovery are left out."""
        return [call for call in self.server.calls if call.matches(verb, resource, name)]

    def count_requests(self, verb=None, resource=None, name=None):
        return len(self.requests(verb, resource, name))

    def forget_requests(self):
        self.server.calls.clear()
