"""Who turns a submission into pods."""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks import workloads
from shunter.controller.crds import all_crds
from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status
from tests.support.operator_process import SHUNTER

# Those who have a rate limit get one that they never reach, and as many workers as Shunter has by default.
REQUESTS_PER_SECOND = 5000
WORKERS = 16


class Subject(NamedTuple):
    name: str
    running: Callable
    """Given the control plane, a context manager that gives its process, if it has one."""
    manifests: Callable
    container: str = "pytorch"
    crds: Callable = all_crds


@contextmanager
def shunter(plane, *flags):
    """With its default flags, but for listening on loopback. It is ready when this returns."""
    probes = f"{LOOPBACK}:{free_port()}"
    addresses = {"metrics": probes, "health-probe": probes, "status-server": f"{LOOPBACK}:{free_port()}"}
    binds = [f"--{name}-bind-address={address}" for name, address in addresses.items()]
    command = [SHUNTER, "run", f"--kubeconfig={plane.kubeconfig}", *binds, *flags]
    with Process("Shunter", command, plane.folder / "shunter.log") as process:
        process.wait_until(lambda: http_status(probes, "/readyz") == 200, "Shunter to be ready")
        yield psutil.Process(process.pid)


@contextmanager
def job_controller(plane):
    limits = {"kube-api-qps": REQUESTS_PER_SECOND, "kube-api-burst": REQUESTS_PER_SECOND}
    with plane.start_controller_manager({"controllers": "job", "concurrent-job-syncs": WORKERS, **limits}) as process:
        yield psutil.Process(process.pid)


BARE = Subject("bare, pods", lambda plane: nullcontext(), workloads.bare_pods)
BARE_PYTORCH = Subject("bare, PyTorchJob", BARE.running, workloads.bare_objects)
BARE_TRAIN_JOB = Subject("bare, TrainJob", BARE.running, partial(workloads.bare_objects, job_of=workloads.train_job))
JOB_CONTROLLER = Subject("Job controller", job_controller, workloads.indexed_job)
PYTORCH = Subject("Shunter, PyTorchJob", shunter, workloads.pytorch_job)
TRAIN_JOB = Subject("Shunter, TrainJob", shunter, workloads.train_job, "node")


def many(subject, prefix, jobs, pods):
    return [manifest for index in range(jobs) for manifest in subject.manifests(f"{prefix}-{index}", pods)]
