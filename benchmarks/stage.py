"""A fresh API server with no node, a client to drive it, and a watch that sees what the subject does."""

import re
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import anyio
import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from shunter.controller.api.owned_objects import decode_pod
from shunter.controller.concurrency import concurrently
from shunter.controller.crds import all_crds
from shunter.informers.client import ApiClient, PatchType
from shunter.informers.connection import connect
from shunter.informers.errors import NotFoundError
from shunter.informers.informer import Informer
from shunter.informers.resources import PODS
from shunter.informers.transport import Request
from shunter.sandbox.admin import CRDS, NAMESPACES, SERVICE_ACCOUNTS
from shunter.sandbox.control_plane import ControlPlane

NAMESPACE = "default"
PATIENCE_SECONDS = 900
WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


class Stage:
    def __init__(self, plane, client):
        self.plane, self.client = plane, client
        self.patience = PATIENCE_SECONDS
        self.pods_seen = 0
        self.seen_by_owner = Counter()
        self._watch = Informer(client, PODS, decode_pod, metadata_only=True, on_change=self._pod_changed)
        self._changed = anyio.Event()

    @property
    def pods(self):
        return self._watch.store

    def _pod_changed(self, old, new):
        if old is None:
            self.pods_seen += 1
            self.seen_by_owner[new.owner.name if new.owner else ""] += 1
        self._changed.set()

    async def until(self, condition):
        """Wait for something that the watch on pods can tell."""
        with anyio.fail_after(self.patience):
            while not condition():
                if self._changed.is_set():
                    self._changed = anyio.Event()
                await self._changed.wait()

    async def submit(self, manifests):
        """Post them, as many at a time as the operator would."""

        async def post(manifest):
            resource, body = manifest
            await self.client.create(resource, NAMESPACE, body, metadata_only=True)

        await concurrently(manifests, post)

    async def time_to_pods(self, manifests, pods):
        """Return the seconds from the first submission until the watch has seen this many more pods."""
        encoded = [(resource, msgspec.json.encode(body)) for resource, body in manifests]
        goal, started = self.pods_seen + pods, time.perf_counter()
        await self.submit(encoded)
        await self.until(lambda: self.pods_seen >= goal)
        return time.perf_counter() - started

    async def set_phase(self, names, container, phase, namespace=NAMESPACE):
        """Play the kubelet. A pod that is gone already is passed over."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        running = phase == "Running"
        ended = {"exitCode": int(phase == "Failed"), "startedAt": now, "finishedAt": now}
        state = {"running": {"startedAt": now}} if running else {"terminated": ended}
        reported = {"name": container, "image": "x", "imageID": "", "ready": running, "restartCount": 0, "state": state}
        status = {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(running)}],
            "containerStatuses": [reported],
        }
        patch = msgspec.json.encode({"status": status})

        async def send(name):
            with suppress(NotFoundError):
                await self.client.patch(
                    PODS, namespace, name, patch, patch_type=PatchType.MERGE, subresource="status", metadata_only=True
                )

        await concurrently(names, send)

    async def writes(self):
        """Count the writes that the server has answered, but for dry runs and Leases."""
        text = (await self.client.send(Request("GET", "/metrics", accept="text/plain"))).decode()
        lines = "\n".join(line for line in text.splitlines() if line.startswith("apiserver_request_total"))
        return sum(
            sample.value
            for family in text_string_to_metric_families(lines)
            for sample in family.samples
            if sample.labels["verb"] in WRITE_VERBS
            and not sample.labels["dry_run"]
            and sample.labels["resource"] != "leases"
        )

    async def quiet(self, *others):
        """Wait until the API server and these processes have next to nothing to do."""
        processes = [psutil.Process(self.plane.processes["kube-apiserver"].pid), *filter(None, others)]
        with anyio.fail_after(self.patience):
            while True:
                before = sum(map(cpu_seconds, processes))
                await anyio.sleep(0.6)
                if sum(map(cpu_seconds, processes)) - before < 0.05:
                    return


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def flag_of(process, name):
    return next(word for word in process.cmdline() if word.startswith(f"--{name}=")).partition("=")[2]


def mebibytes(process):
    return process.memory_info().rss / 2**20


def peak_mebibytes(process):
    """The most that was ever resident, which psutil does not tell on Linux."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def backdate(plane, crd_name):
    """The server holds back each create in the first five seconds of a CRD, so make it look older than that."""
    conditions = plane.api.get(CRDS, None, crd_name)["status"]["conditions"]
    older = [condition | {"lastTransitionTime": "2000-01-01T00:00:00Z"} for condition in conditions]
    plane.api.patch(CRDS, None, crd_name, {"status": {"conditions": older}}, "status")


@asynccontextmanager
async def fresh_stage(crds=None):
    """It has Shunter's CRDs, unless it is given others."""
    crds = crds or list(all_crds())
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        installed = plane.install_crds(crds)
        for crd in crds:
            backdate(plane, crd["metadata"]["name"])
        plane.api.create(SERVICE_ACCOUNTS, NAMESPACE, {"metadata": {"name": "default"}})
        plane.api.create(NAMESPACES, None, {"metadata": {"name": "kubeflow-system"}})
        async with connect(kubeconfig=str(plane.kubeconfig)) as connection, anyio.create_task_group() as tasks:
            stage = Stage(plane, ApiClient(connection))
            tasks.start_soon(stage._watch.run)
            if workloads.RUNTIMES in installed:
                await stage.submit([workloads.runtime()])
            await stage._watch.wait_synced()
            yield stage
            tasks.cancel_scope.cancel()
