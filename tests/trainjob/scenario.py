"""One TrainJob, mnist, under the real operator on the fake cluster."""

import re
from contextlib import asynccontextmanager

from tests.support.fake.cluster import FakeCluster
from tests.support.fake.controller import no_crashes, running_controller
from tests.support.jobs import train_job

LONGER_THAN_THESE_BACKOFFS = 10


class Scenario:
    """Pods are named by their place, such as `node-0-1`. Each action returns once the operator has answered it."""

    def __init__(self, *objects, resources=()):
        self.cluster = FakeCluster()
        self.controller = None
        for resource in resources:
            self.cluster.install(resource)
        for body in objects:
            self.cluster.create(body)

    @asynccontextmanager
    async def operator(self):
        with no_crashes():
            async with running_controller(self.cluster) as self.controller:
                await self.controller.settle()
                yield self

    def owned(self, name):
        """The metadata of an object that another controller made for the job."""
        job = self.cluster.job("mnist")
        owner = {"apiVersion": job["apiVersion"], "kind": "TrainJob", "name": "mnist", "uid": job["metadata"]["uid"]}
        return {"name": name, "ownerReferences": [owner | {"controller": True}]}

    def pods(self):
        names = self.cluster.pod_names("mnist")
        by_place = {re.fullmatch("mnist-(.*)-[a-z0-9]{5}", name)[1]: name for name in names}
        assert len(by_place) == len(names), f"two pods in one place: {names}"
        return by_place

    def places(self):
        return sorted(self.pods())

    def pod(self, place):
        return self.cluster.pod(self.pods()[place])

    def status(self):
        return self.cluster.status("mnist")

    def counters(self):
        """`jobsStatus` without its zeros."""
        return {
            entry["name"]: {key: count for key, count in entry.items() if key != "name" and count}
            for entry in self.status()["jobsStatus"]
        }

    def conditions(self):
        return [(entry["type"], entry["reason"]) for entry in self.status().get("conditions", ())]

    def message(self):
        return self.status()["conditions"][-1]["message"]

    async def wait(self, seconds=0):
        await self.controller.advance(seconds)
        await self.controller.settle()

    async def start(self):
        self.cluster.start_pods("mnist")
        await self.wait()

    async def finish(self, *places, code=0, log=""):
        for place in places:
            self.cluster.finish_pod(self.pods()[place], code, log=log)
        await self.wait(LONGER_THAN_THESE_BACKOFFS if code else 0)

    async def edit(self, **spec):
        self.cluster.patch("jobs", "mnist", {"spec": spec})
        await self.wait()


def running(runtime, *, resources=(), **job):
    return Scenario(runtime, train_job(**{"nodes": 2, **job}), resources=resources).operator()
