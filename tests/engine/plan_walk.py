"""Random histories of one job, driven through the pure plan with no server and no event loop."""

import itertools
import random
from dataclasses import replace
from datetime import timedelta
from functools import partial

import msgspec

from shunter.controller.api.kind import Context
from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.api.values import format_time
from shunter.controller.kinds.registry import KINDS
from shunter.controller.planning.deletion import DeleteMode
from shunter.controller.planning.plan import plan_job
from shunter.controller.planning.rendering import CreatePod, Renderer
from shunter.controller.planning.snapshot import ReadPodPending, Snapshot
from shunter.informers.resources import NAMESPACES, PODS
from tests.chaos.scripts import Script
from tests.support import jobs
from tests.support.fake import pod_status
from tests.support.fake.patches import merge_patch
from tests.support.virtual_time import EPOCH

SYNCS = 25


def answered(snapshot):
    """The snapshot after the live reads that its plan asks for. They find nothing that the cache lacks."""
    results = {read: isinstance(read, ReadPodPending) or None for read in plan_job(snapshot).live_reads}
    return replace(snapshot, live_results=results)


def new_pods(plan):
    return [create for batch in plan.creates for create in batch if isinstance(create, CreatePod)]


def deleted_pods(plan):
    return {
        delete.key.name for delete in plan.deletes if delete.key.resource == PODS and delete.mode is DeleteMode.GRACEFUL
    }


def _lookup(runtimes, resource, *_):
    return None if resource == NAMESPACES else runtimes[0]


class Walk:
    """Any write of a plan may fail, and between plans anything may happen to the pods and the spec."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.script = Script.draw("mnist", self.chance)
        *runtimes, self.body = self.script.manifests("default")
        self.body["metadata"]["uid"] = "job"
        self.kind = KINDS[self.script.kind]
        self.context = Context(lookup=partial(_lookup, runtimes), can_see=lambda resource: True)
        self.now, self.pods, self._serials = EPOCH, {}, itertools.count()

    def __iter__(self):
        for _ in range(SYNCS):
            snapshot = self._snapshot()
            plan = plan_job(snapshot)
            yield snapshot, plan
            if self.chance.random() < 0.9:
                self._carry_out(snapshot, plan)
            self.now += timedelta(seconds=self.chance.choice([0, 1, 20]))
            for _ in range(self.chance.randrange(4)):
                self._disturb()

    def _snapshot(self):
        state = self.kind.read_state(self.body)
        pods = [decode_pod(msgspec.json.encode(pod)) for pod in self.pods.values()]
        job = self.kind.describe(self.body, replace(self.context, state=state, pods=pods))
        return answered(Snapshot(job=job, state=state, now=self.now, pods=pods, observed_since=EPOCH))

    def _carry_out(self, snapshot, plan):
        if update := plan.status:
            status = self.kind.write_status(self.body, snapshot.job, update.state, update.replica_counts, self.now)
            self.body = self.body | {"status": status}
        for name in sorted(deleted_pods(plan)):
            if self.chance.random() < 0.8:
                self._delete(self.pods[name])
        for create in new_pods(plan):
            if self.chance.random() < 0.8:
                key, body = Renderer(snapshot.job, snapshot.options).render(create)
                pod = merge_patch(body, {"metadata": {"uid": f"pod-{next(self._serials)}"}})
                self.pods[key.name] = pod | {"status": {"phase": "Pending"}}

    def _delete(self, pod):
        if pod_status.has_ended(pod):
            del self.pods[pod["metadata"]["name"]]
        else:
            due = format_time(self.now + timedelta(seconds=30))
            pod["metadata"] |= {"deletionTimestamp": due, "deletionGracePeriodSeconds": 30}

    def _disturb(self):
        chance = self.chance
        if chance.random() < 0.08:
            self.body = merge_patch(self.body, self.script.suspension(chance.random() < 0.3))
        elif chance.random() < 0.05 and self.script.kind != "TrainJob":
            jobs.role(self.body, "Worker")["replicas"] = chance.randrange(5)
        elif self.pods:
            self._disturb_pod(chance.choice(list(self.pods.values())))

    def _disturb_pod(self, pod):
        event = self.chance.choice(["exit", "exit", "delete", "vanish", *["nothing"] * 4])
        if "deletionTimestamp" in pod["metadata"] or event == "vanish":
            del self.pods[pod["metadata"]["name"]]
        elif event == "delete":
            self._delete(pod)
        elif pod["status"]["phase"] == "Pending":
            pod["status"] = pod_status.running(pod, self.now)
        elif event == "exit" and not pod_status.has_ended(pod):
            container, code = pod["spec"]["containers"][0]["name"], self.chance.choice([0, 0, 137, 137, 1])
            log = self.chance.choice(["", "Connection closed by peer"])
            pod["status"] = pod_status.exited(pod, self.now, container, code, log=log)
