"""An independent watch. It shares no informer with the operator, and no fault reaches it."""

import asyncio
from collections import defaultdict

import msgspec

from shunter.informers.resources import PODS, SERVICES
from shunter.informers.transport import Request
from tests.support import jobs
from tests.support.fake.catalog import JOBS
from tests.support.invariants import Invariants

WATCHED = (PODS, SERVICES, *JOBS)


class Observer:
    def __init__(self, client, namespace):
        self._client, self._namespace = client, namespace
        self.events = []
        self.jobs = {}
        """The last state of every job there has been, by UID."""
        self.pods = defaultdict(dict)
        """By their job's UID, then their own."""
        self.on_pod = lambda pod: None
        self._changed = defaultdict(asyncio.Event)

    async def start(self, tasks):
        for resource in WATCHED:
            listing = msgspec.json.decode(await self._client.send(Request("GET", resource.path(self._namespace))))
            assert not listing["items"], f"the namespace holds {resource.plural} already"
            tasks.start_soon(self._watch, resource, listing["metadata"]["resourceVersion"])

    async def _watch(self, resource, version):
        while True:
            query = {"watch": "true", "resourceVersion": version}
            async with self._client.stream(
                Request("GET", resource.path(self._namespace), query, timeout=None)
            ) as chunks:
                rest = b""
                async for chunk in chunks:
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(msgspec.json.decode, lines):
                        assert event["type"] != "ERROR", f"the independent watch has a gap: {event}"
                        version = event["object"]["metadata"]["resourceVersion"]
                        self._take(event["type"], resource, event["object"])

    def _take(self, type_, resource, body):
        body["metadata"].pop("managedFields", None)
        self.events.append((type_, resource, body))
        uid = body["metadata"]["uid"]
        if resource in JOBS:
            self.jobs[uid] = body
            self._changed[uid].set()
        elif resource == PODS and (owner := jobs.owner(body)):
            self.pods[owner["uid"]][uid] = body
            if type_ == "DELETED":
                del self.pods[owner["uid"]][uid]
            else:
                self.on_pod(body)
            self._changed[owner["uid"]].set()

    async def until(self, job_uid, condition):
        """Return the first true value of `condition(job, its pods)`."""
        while not (job_uid in self.jobs and (seen := condition(self.jobs[job_uid], self.pods[job_uid].values()))):
            self._changed[job_uid].clear()
            await self._changed[job_uid].wait()
        return seen

    def story(self, name):
        """What happened to one job and its pods, a line for each event."""
        lines = []
        for type_, resource, body in self._in_order():
            metadata, status = body["metadata"], body.get("status", {})
            if name in (metadata["name"], jobs.owner_name(body)):
                state = {key: status.get("shunter", status).get(key) for key in ("phase", "groups", "restarts")}
                state["grace"] = metadata.get("deletionGracePeriodSeconds")
                told = {key: value for key, value in state.items() if value is not None}
                lines.append(f"{type_:8} {resource.kind} {metadata['name']} {metadata['uid'][:4]} {told}")
        return lines

    def _in_order(self):
        """Watches have no mutual order, but with one etcd behind them their versions do."""
        return sorted(self.events, key=lambda event: int(event[2]["metadata"]["resourceVersion"]))

    def replay(self):
        invariants = Invariants()
        for event in self._in_order():
            invariants.observe(*event)
        return invariants
