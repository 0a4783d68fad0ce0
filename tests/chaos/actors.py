"""The kubelet and the users. They act through the API, so they serve the fake server and the real one alike."""

import asyncio
from contextlib import suppress
from itertools import count

import anyio

from shunter.controller.api.values import format_time
from shunter.informers.client import PatchType
from shunter.informers.errors import ConflictError, NotFoundError
from tests.support import jobs
from tests.support.fake import pod_status, sequences
from tests.support.fake.catalog import INSTALLED
from tests.support.invariants import ledger_of, slot_of, spending, stored_slots

LOST_PEER = "RuntimeError: Connection closed by peer\n"
REPORT_SECONDS = 4
_BEFORE_THE_START = ("reject", "give_up", "never_start")


def resource_of(body):
    return next(resource for resource in INSTALLED if resource.kind == body["kind"])


def _uid(body):
    return body["metadata"]["uid"]


def _address(body):
    return resource_of(body), body["metadata"]["namespace"], body["metadata"]["name"]


class Kubelet:
    def __init__(self, client, observer, now, tasks, chance, pace):
        self._client, self._tasks, self._chance, self._pace = client, tasks, chance, pace
        self._stopping, self._past_deadline = set(), set()
        self.now = now
        self._observer = observer
        observer.on_pod = self._notice

    async def report(self, pod, next_status, *args, **kwargs):
        """Return the pod as written, or None if it has ended or gone."""
        uid = _uid(pod)
        with suppress(NotFoundError):
            while _uid(pod) == uid and not pod_status.has_ended(pod):
                status = next_status(pod, self.now(), *args, **kwargs)
                with suppress(ConflictError):
                    return await self._client.replace(*_address(pod), pod | {"status": status}, subresource="status")
                pod = await self._client.get(*_address(pod))
        return None

    async def play(self, pod, writes):
        for position, write in enumerate(writes):
            await asyncio.sleep(position and self._chance.choice([0, sequences.GAP_SECONDS, self._pace]))
            pod = await self.report(pod, write) or pod

    async def exit(self, pod, exit_code, log=""):
        await self.play(pod, sequences.container_exit(pod["spec"]["containers"][0]["name"], exit_code, log=log))

    async def delete(self, pod, grace_seconds=None):
        with suppress(NotFoundError, ConflictError):
            await self._client.delete(*_address(pod), uid=_uid(pod), grace_seconds=grace_seconds)

    def _notice(self, pod):
        if "deletionTimestamp" in pod["metadata"] and _uid(pod) not in self._stopping:
            self._stopping.add(_uid(pod))
            self._tasks.start_soon(self._stop if pod["metadata"]["deletionGracePeriodSeconds"] else self._sweep, pod)
        if "activeDeadlineSeconds" in pod["spec"] and _uid(pod) not in self._past_deadline:
            self._past_deadline.add(_uid(pod))
            self._tasks.start_soon(self.play, pod, sequences.deadline(self._chance.choice([0, 143])))

    async def _sweep(self, pod):
        """The server marks a pod and then removes it. If a request is cut off in between, a kubelet finishes it."""
        await asyncio.sleep(4 * self._pace)
        if _uid(pod) in self._observer.pods[jobs.owner(pod)["uid"]]:
            await self.delete(pod, grace_seconds=0)

    async def _stop(self, pod):
        await asyncio.sleep(self._chance.choice([0, 0, 1, 3]) * self._pace)
        # Training that saves a checkpoint on SIGTERM exits with 0.
        await self.play(pod, sequences.deletion(self._chance.choice([0, 143])))
        await self.delete(pod, grace_seconds=0)


class User:
    """Plays one script, and keeps its own account of what the job should have come to."""

    def __init__(self, script, namespace, client, observer, kubelet, chance, pace):
        self.script = script
        self._client, self._observer, self._kubelet, self._chance, self._pace = client, observer, kubelet, chance, pace
        *self._runtimes, self._manifest = script.manifests(namespace)
        self.uid = None
        self._steps_done, self._hung = count(), False

    async def play(self):
        for runtime in self._runtimes:
            await self._client.create(*_address(runtime)[:2], runtime)
        await self._submit()
        async with anyio.create_task_group() as reporter:
            if self.script.progress_timeout:
                reporter.start_soon(self._keep_reporting)
            for step in ("never_start",) if self.script.never_starts else (*self.script.steps, "end"):
                pods = await (self._wait_for_pods() if step in _BEFORE_THE_START else self._start_pods())
                await asyncio.sleep(self._chance.choice([0, 0.1, 1, 2]) * self._pace)
                await getattr(self, f"_{step}")(pods)
                if self.outcome:
                    break
            await self._until(lambda job, pods: jobs.outcome(job))
            reporter.cancel_scope.cancel()

    @property
    def spent(self):
        return self._retries, self._disruptions, self._retries + self._disruptions

    async def _submit(self):
        self.uid = _uid(await self._client.create(*_address(self._manifest)[:2], self._manifest))
        self.outcome, self._retries, self._disruptions = None, 0, 0
        self._started, self._doomed, self._finished = set(), set(), set()

    async def _until(self, condition):
        return await self._observer.until(self.uid, condition)

    async def _keep_reporting(self):
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            if not self._hung:
                await self._report()

    async def _report(self):
        report = {
            "progressPercentage": next(self._steps_done) % 100,
            "lastUpdatedTime": format_time(self._kubelet.now()),
        }
        patch = {"status": {"trainerStatus": report}}
        with suppress(NotFoundError):
            await self._client.patch(*_address(self._manifest), patch, patch_type=PatchType.MERGE, subresource="status")

    async def _wait_for_pods(self):
        """Wait until every replica with work left has a pod that we have not brought down."""

        def whole(job, pods):
            fresh = [pod for pod in pods if _uid(pod) not in self._doomed]
            return len(fresh) >= self.script.size - len(self._finished) and sorted(fresh, key=slot_of)

        return await self._until(whole)

    async def _start_pods(self):
        started = []
        for pod in await self._wait_for_pods():
            pending = pod["status"]["phase"] == "Pending"
            started.append((pending and await self._kubelet.report(pod, pod_status.running)) or pod)
        self._started.update(map(_uid, started))
        return started

    async def _until_on_record(self, pods):
        """A pod that comes and goes before the operator has stored it leaves no trace, and so costs nothing."""
        await self._until(
            lambda job, _: (
                spending(job)[2] >= self.spent[2]
                and ledger_of(job).get("phase") == "Running"
                and stored_slots(job, "launched") >= set(map(slot_of, pods))
            )
        )

    async def _after_failure(self, cause, pods, *, disruption):
        if disruption and self._disruptions < (self.script.free_disruptions or 0):
            self._disruptions += 1
        elif self._retries < self.script.retries:
            self._retries += 1
        else:
            self.outcome = "Failed"
        self._doomed.add(_uid(cause))
        if self.script.scope == "job":
            self._doomed.update(map(_uid, pods))
            self._finished.clear()
            for peer in pods:
                if peer is not cause and _uid(peer) in self._started and self._chance.random() < 0.6:
                    await self._kubelet.exit(peer, 1, LOST_PEER)

    async def _crash(self, pods):
        pod = self._chance.choice(pods)
        await self._kubelet.exit(pod, 137)
        await self._after_failure(pod, pods, disruption=False)

    async def _evict(self, pods):
        await self._until_on_record(pods)
        pod = self._chance.choice(pods)
        await self._kubelet.report(pod, pod_status.disrupted, "EvictionByEvictionAPI")
        await self._kubelet.delete(pod)
        await self._after_failure(pod, pods, disruption=True)

    async def _delete(self, pods):
        await self._until_on_record(pods)
        pod = self._chance.choice(pods)
        await self._kubelet.delete(pod, grace_seconds=0)
        await self._after_failure(pod, pods, disruption=True)

    async def _pressure(self, pods):
        await self._stopped_by_kubelet(pods, sequences.eviction_by_pressure)

    async def _shutdown(self, pods):
        await self._stopped_by_kubelet(pods, sequences.shutdown)

    async def _stopped_by_kubelet(self, pods, sequence):
        pod = self._chance.choice(pods)
        await self._kubelet.play(pod, sequence(self._chance.choice([0, 0, 1, 137])))
        await self._after_failure(pod, pods, disruption=True)

    async def _reject(self, pods):
        if unstarted := [pod for pod in pods if _uid(pod) not in self._started]:
            pod = self._chance.choice(unstarted)
            await self._kubelet.play(pod, sequences.rejection())
            await self._after_failure(pod, pods, disruption=True)

    async def _give_up(self, pods):
        """The init containers that the operator added have waited for other pods in vain."""
        for pod in (pod for pod in pods if pod["spec"].get("initContainers")):
            gives_up = sequences.container_exit(pod["spec"]["initContainers"][0]["name"], 1)
            await self._kubelet.play(pod, [pod_status.initializing, *gives_up])
            self._doomed.add(_uid(pod))

    async def _never_start(self, pods):
        self.outcome = "Failed"
        await self._give_up(pods)

    async def _hang(self, pods):
        await self._until_on_record(pods)
        self._hung = True
        await self._report()
        await self._until(lambda job, _: jobs.outcome(job) or "Hang" in ledger_of(job).get("restarts", {}))
        self._hung = False
        # A hang restarts all pods, and with scope `pod` a TrainJob's runtime here allows no such restart.
        if self._retries < self.script.retries and (self.script.kind, self.script.scope) != ("TrainJob", "pod"):
            self._retries += 1
            self._doomed.update(map(_uid, pods))
            self._finished.clear()
        else:
            self.outcome = "Failed"

    async def _finish_one(self, pods):
        if len(pods) < 2:
            return
        pod = pods[-1]
        await self._kubelet.exit(pod, 0)
        await self._until(
            lambda job, _: spending(job)[2] >= self.spent[2] and slot_of(pod) in stored_slots(job, "succeeded")
        )
        await self._kubelet.delete(pod)
        self._doomed.add(_uid(pod))
        self._finished.add(slot_of(pod))

    async def _suspend(self, pods):
        suspended = await self._patch(self.script.suspension(True))
        await self._until(lambda job, _: _is_after(job, suspended) and ledger_of(job).get("phase") == "Suspended")
        resumed = await self._patch(self.script.suspension(False))
        await self._until(lambda job, _: _is_after(job, resumed))
        self._doomed.update(map(_uid, pods))
        if self.script.kind != "TrainJob":
            self._finished.clear()

    async def _rescale(self, pods):
        """Take the last worker away and bring it back."""
        if self.script.kind == "TrainJob":
            return
        await self._until_on_record(pods)
        last = self.script.workers - 1
        shrunk = await self._patch(self.script.scaling(last))
        await self._until(
            lambda job, _: _is_after(job, shrunk) and ledger_of(job)["groups"]["Worker"].get("size", 0) == last
        )
        await self._patch(self.script.scaling(last + 1))
        self._doomed.update(_uid(pod) for pod in pods if slot_of(pod) == ("worker", last))
        self._finished.discard(("worker", last))

    async def _recreate(self, pods):
        await self._client.delete(*_address(self._manifest), uid=self.uid)
        await self._submit()

    async def _relabel(self, pods):
        await self._patch({"metadata": {"labels": {"edit": str(self._chance.randrange(10**6))}}})

    async def _patch(self, patch):
        return await self._client.patch(*_address(self._manifest), patch, patch_type=PatchType.MERGE)

    async def _end(self, pods):
        code = self.script.ends_with
        self.outcome = "Failed" if code else "Succeeded"
        for pod in self._chance.sample(pods, 1 if code else len(pods)):
            await self._kubelet.exit(pod, code)


def _is_after(job, earlier):
    return int(job["metadata"]["resourceVersion"]) > int(earlier["metadata"]["resourceVersion"])
