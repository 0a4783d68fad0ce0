"""A crowded or slow cluster: what one team's trouble costs another, and what a distant API server costs a wide job."""

import copy
import time
from collections import defaultdict
from statistics import median

import anyio

from benchmarks import workloads
from benchmarks.slow_servers import delaying_proxy, silent_server
from benchmarks.stage import NAMESPACE, fresh_stage
from benchmarks.subjects import JOB_CONTROLLER, PYTORCH, TRAIN_JOB, many, shunter
from benchmarks.tables import print_table, progress
from shunter.controller.concurrency import concurrently
from shunter.informers.client import PatchType
from shunter.informers.resources import NAMESPACES, NODES, PODS, Resource
from shunter.sandbox.admin import SERVICE_ACCOUNTS
from shunter.sandbox.credentials import write_kubeconfig
from shunter.sandbox.processes import LOOPBACK

WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
)
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
CROWD = "crowd"
PROBES = 10


def add_crowd_namespace(stage):
    stage.plane.api.create(NAMESPACES, None, {"metadata": {"name": CROWD}})
    stage.plane.api.create(SERVICE_ACCOUNTS, CROWD, {"metadata": {"name": "default"}})


async def submit_crowd(stage, manifests):
    await concurrently(manifests, lambda each: stage.client.submit(each[0], CROWD, each[1]))


async def slowest_new_job(stage, pause):
    """Submit 5-pod jobs in another namespace, one by one, and return the longest wait for a job's pods."""
    waits = []
    for name in (f"new-{index}" for index in range(PROBES)):
        await anyio.sleep(pause)
        started = time.perf_counter()
        await stage.submit(PYTORCH.manifests(name, 5))
        await stage.until(lambda name=name: stage.seen_by_owner[name] == 5)
        waits.append(time.perf_counter() - started)
    return max(waits)


async def dead_webhook(stage):
    async with silent_server() as (port, calls):
        webhook = {
            "name": "dead.example.com",
            "clientConfig": {"url": f"https://{LOOPBACK}:{port}"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": CROWD}},
            "timeoutSeconds": 10,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        stage.plane.api.create(WEBHOOKS, None, {"metadata": {"name": "dead"}, "webhooks": [webhook]})
        await stage.quiet()
        await submit_crowd(stage, many(PYTORCH, "held", 100, 5))
        slowest = await slowest_new_job(stage, 1.5)
    assert calls, "the API server never called the webhook"
    return {"100 jobs meet a dead webhook: the slowest new job elsewhere (s)": f"{slowest:.2f}"}


async def slow_logs(stage, jobs=300):
    """The pods' node has a kubelet that never answers, so each log is given up after its full time."""
    manifests = [each for index in range(jobs) for each in workloads.pytorch_job(f"crashing-{index}", 2)]
    for _, job in manifests:
        for role in job["spec"]["pytorchReplicaSpecs"].values():
            role["restartPolicy"], role["template"]["spec"]["nodeName"] = "ExitCode", "slow"
    long_log = {"exitCode": 137, "message": "a line of the log\n" * 114}
    container = {"name": "pytorch", "image": "x", "imageID": "", "ready": False, "restartCount": 0}
    failed = {"status": {"phase": "Failed", "containerStatuses": [container | {"state": {"terminated": long_log}}]}}

    # More at once would only fill the API server's two cores with this benchmark's own requests.
    kubelets = anyio.Semaphore(16)

    async def crash(manifest):
        name = manifest[1]["metadata"]["name"] + "-worker-0"
        async with kubelets:
            await stage.client.patch(PODS, CROWD, name, failed, patch_type=PatchType.MERGE, subresource="status")

    def replaced():
        return all(stage.seen_by_owner[job["metadata"]["name"]] == 3 for _, job in manifests)

    async def time_replacements():
        await concurrently(manifests, crash)
        await stage.until(replaced)
        figures["... until all their pods are replaced (s)"] = f"{time.perf_counter() - started:.1f}"

    async with silent_server() as (port, calls):
        addresses = [{"type": "InternalIP", "address": LOOPBACK}]
        status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
        stage.plane.api.create(NODES, None, {"metadata": {"name": "slow"}, "status": status})
        await submit_crowd(stage, manifests)
        await stage.until(lambda: stage.pods_seen == 2 * jobs)
        await stage.set_phase([pod.name for pod in stage.pods], "pytorch", "Running", CROWD)
        await stage.quiet()
        row = f"{jobs} jobs lose a pod whose log hangs: the slowest new job elsewhere (s)"
        figures, started = {row: ""}, time.perf_counter()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(time_replacements)
            figures[row] = f"{await slowest_new_job(stage, 0.6):.2f}"
    assert calls, "no log was asked for"
    return figures


async def refused_jobs(stage, jobs=1000):
    def quota(pods):
        return {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": pods}}}

    api = stage.plane.api
    api.create(QUOTAS, CROWD, quota("0"))
    api.patch(QUOTAS, CROWD, "pods", {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}, "status")
    await submit_crowd(stage, many(PYTORCH, "refused", jobs, 1))
    await anyio.sleep(20)
    writes = await stage.writes()
    await anyio.sleep(10)
    tries = (await stage.writes() - writes) / 10
    assert not stage.pods_seen, "the quota let a pod through"

    started = time.perf_counter()
    await stage.client.delete(QUOTAS, CROWD, "pods", uid=None)
    await stage.until(lambda: stage.pods_seen == jobs)
    return {
        f"{jobs:,} jobs are refused by a quota: writes a second": f"{tries:.0f}",
        "... from the quota's removal until the last has its pod (s)": f"{time.perf_counter() - started:.1f}",
    }


async def foreground_deletion(stage):
    [(resource, _)] = manifests = PYTORCH.manifests("huge", 10_000)
    await stage.time_to_pods(manifests, 600)
    await stage.client.delete(resource, NAMESPACE, "huge", uid=None, propagation="Foreground")
    seen = stage.pods_seen
    await stage.quiet()
    return {"A 10,000-pod job is deleted in the foreground as it starts: further pods": f"{stage.pods_seen - seen}"}


async def crowded():
    figures = {}
    for load in (dead_webhook, slow_logs, refused_jobs, foreground_deletion):
        async with fresh_stage() as stage:
            add_crowd_namespace(stage)
            with shunter(stage.plane):
                figures |= await load(stage)
        progress(f"{load.__name__} is done")
    print_table(["One run", "Shunter"], figures.items())


async def wide_job_through_proxy(subject, milliseconds, sizes):
    async with fresh_stage() as stage, delaying_proxy(stage.plane.port, milliseconds / 1000) as port:
        plane = stage.plane
        distant = copy.copy(plane)
        server = f"https://{LOOPBACK}:{port}"
        distant.kubeconfig = write_kubeconfig(
            plane.folder / "distant", server, plane.authority.certificate, plane.token
        )
        # Starting a subject blocks until it is ready, and the proxy on this event loop must go on meanwhile.
        running = subject.running(distant)
        process = await anyio.to_thread.run_sync(running.__enter__)
        try:
            await stage.time_to_pods(subject.manifests("warm-up", 5), 5)
            seconds = {}
            for pods in sizes:
                await stage.quiet(process)
                seconds[pods] = await stage.time_to_pods(subject.manifests(f"wide-{pods}", pods), pods)
            return seconds
        finally:
            running.__exit__(None, None, None)


async def slow_server(runs):
    subjects, samples = (JOB_CONTROLLER, PYTORCH, TRAIN_JOB), defaultdict(list)
    for run in range(runs):
        for milliseconds in (100, 20):
            for subject in subjects:
                seconds = await wide_job_through_proxy(subject, milliseconds, (500, 1000))
                progress(f"run {run + 1} of {runs}, {milliseconds} ms, {subject.name}: {seconds}")
                for pods, each in seconds.items():
                    samples[milliseconds, pods, subject].append(each)

    def cell(milliseconds, pods, subject):
        times = samples[milliseconds, pods, subject]
        ratio = median(times) / median(samples[milliseconds, pods, JOB_CONTROLLER])
        spread = f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f})"
        return spread if subject is JOB_CONTROLLER else f"{spread}, {ratio:.2f} x"

    rows = [
        [f"{milliseconds} ms added, {pods:,} pods", *(cell(milliseconds, pods, subject) for subject in subjects)]
        for milliseconds, pods in dict.fromkeys(key[:2] for key in samples)
    ]
    print_table([f"Seconds, median of {runs}", *(subject.name for subject in subjects)], rows)
