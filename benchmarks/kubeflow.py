"""Kubeflow's own operators as subjects, from a folder that holds each program beside its install manifest."""

import base64
import json
import os
import shutil
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import psutil
import yaml

from benchmarks import workloads
from benchmarks.subjects import REQUESTS_PER_SECOND, WORKERS, Subject, job_controller
from shunter.informers.resources import NAMESPACES, SECRETS, Resource
from shunter.sandbox.admin import CRDS
from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status

TRAINING_OPERATOR = "Training Operator"
TRAINER = "Trainer with JobSet"

WEBHOOKS = {
    kind: Resource("admissionregistration.k8s.io/v1", kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
}
# Below TMPDIR, this is where a program that is built on controller-runtime reads its webhooks' certificate.
CERTIFICATES = "k8s-webhook-server/serving-certs"


class FolderError(ValueError):
    """The folder does not hold what a subject needs."""


class Release(NamedTuple):
    program: Path
    crds: list
    webhooks: list


class Together:
    """Several processes, whose CPU time is counted as that of one."""

    def __init__(self, *processes):
        self._processes = processes

    def cpu_times(self):
        total = Counter(user=0, system=0)
        for process in self._processes:
            total.update(process.cpu_times()._asdict())
        return SimpleNamespace(**total)


def subjects_in(folder):
    """Return a subject for each operator that the folder has any file of, by its name on the command line."""
    if not folder.is_dir():
        raise FolderError(f"{folder} is not a folder")
    present = {path.name.removesuffix(".yaml") for path in folder.iterdir()}
    subjects = {}
    if "training-operator" in present:
        release = read_release(folder, "training-operator", "PyTorchJob")
        running = partial(training_operator, release)
        subjects["training-operator"] = Subject(
            TRAINING_OPERATOR, running, workloads.pytorch_job, crds=lambda: release.crds
        )
    if present & {"trainer", "jobset"}:
        trainer, jobset = read_release(folder, "trainer", "TrainJob"), read_release(folder, "jobset", "JobSet")
        running = partial(trainer_with_jobset, trainer, jobset)
        subjects["trainer"] = Subject(TRAINER, running, workloads.train_job, "node", lambda: trainer.crds + jobset.crds)
    if not subjects:
        raise FolderError(
            f"{folder} holds neither training-operator, nor trainer and jobset; "
            "each program needs its install manifest beside it, such as jobset.yaml"
        )
    return subjects


def read_release(folder, name, kind):
    program, manifest = folder.absolute() / name, folder / f"{name}.yaml"
    if not shutil.which(program):
        raise FolderError(f"{folder} has no executable file named {name}")
    try:
        documents = list(yaml.load_all(manifest.read_bytes(), yaml.CSafeLoader))
    except (OSError, yaml.YAMLError) as error:
        raise FolderError(f"cannot read {manifest}, the install manifest of {name}: {error}") from error
    try:
        objects = [each for each in documents if each]
        crds = [each for each in objects if each["kind"] == CRDS.kind]
        groups = {crd["spec"]["names"]["kind"]: crd["spec"]["group"] for crd in crds}
        # Trainer's manifest may include JobSet's, whose objects must not be installed twice.
        crds = [crd for crd in crds if crd["spec"]["group"] == groups.get(kind)]
        webhooks = [each for each in objects if each["kind"] in WEBHOOKS and groups.get(kind) in _groups_of(each)]
    except (KeyError, TypeError) as error:
        raise FolderError(f"{manifest} holds something that is not a whole Kubernetes object") from error
    if not (crds and webhooks):
        raise FolderError(f"{manifest} lacks the {'webhook configuration' if crds else 'CRD'} for {kind}")
    for crd in crds:
        # It names a Service that does not exist here, and with one version there is nothing to convert.
        crd["spec"].pop("conversion", None)
    return Release(program, crds, webhooks)


def _groups_of(configuration):
    return {group for webhook in configuration["webhooks"] for rule in webhook["rules"] for group in rule["apiGroups"]}


def on_loopback(configuration, port, ca):
    """Return the webhook configuration with a URL in the place of each Service. Its rules and selectors stay."""

    def redirected(webhook):
        url = f"https://{LOOPBACK}:{port}{webhook['clientConfig']['service']['path']}"
        return webhook | {"clientConfig": {"url": url, "caBundle": base64.b64encode(ca).decode()}}

    metadata = {"name": f"loopback.{configuration['metadata']['name']}"}
    return {"metadata": metadata, "webhooks": list(map(redirected, configuration["webhooks"]))}


@contextmanager
def serving(plane, release, flags_for):
    """Run the program and register its webhooks. `flags_for` takes its folder, its probes' address and their port."""
    name, probes, port = release.program.name, f"{LOOPBACK}:{free_port()}", free_port()
    folder = plane.folder / name
    (folder / CERTIFICATES).mkdir(parents=True)
    identity = plane.authority.issue(name, LOOPBACK)
    shutil.copy(identity.certificate, folder / CERTIFICATES / "tls.crt")
    shutil.copy(identity.key, folder / CERTIFICATES / "tls.key")
    flags = {"kubeconfig": plane.kubeconfig, **flags_for(folder, probes, port)}
    command = [release.program, *(f"--{flag}={value}" for flag, value in flags.items())]
    # Without the user's environment, no variable can narrow its namespaces or send it through a proxy.
    with Process(name, command, plane.folder / f"{name}.log", env={"TMPDIR": os.fspath(folder)}) as process:
        process.wait_until(lambda: http_status(probes, "/readyz") == 200, f"{name} to be ready")
        for configuration in release.webhooks:
            redirected = on_loopback(configuration, port, plane.authority.certificate.read_bytes())
            plane.api.create(WEBHOOKS[configuration["kind"]], None, redirected)
        yield psutil.Process(process.pid)


@contextmanager
def training_operator(release, plane):
    def flags(folder, probes, port):
        return {
            "health-probe-bind-address": probes,
            "metrics-bind-address": 0,
            "webhook-server-port": port,
            "kube-api-qps": REQUESTS_PER_SECOND,
            "kube-api-burst": REQUESTS_PER_SECOND,
            "controller-threads": WORKERS,
        }

    # It cannot be told to use our certificate only. It starts once it has put one of its own, for its Service's name,
    # into this Secret and this configuration, and has seen a file where its pod would mount that Secret.
    plane.api.create(NAMESPACES, None, {"metadata": {"name": "kubeflow"}})
    plane.api.create(SECRETS, "kubeflow", {"metadata": {"name": "training-operator-webhook-cert"}})
    unused = {"metadata": {"name": "validator.training-operator.kubeflow.org"}}
    plane.api.create(WEBHOOKS["ValidatingWebhookConfiguration"], None, unused)
    with _existing(Path("/tmp", CERTIFICATES, "tls.crt")), serving(plane, release, flags) as process:
        yield process


@contextmanager
def _existing(path):
    """Make an empty file for the time being, unless there is one."""
    if path.exists():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def trainer_with_jobset(trainer, jobset, plane):
    """A TrainJob becomes a JobSet, that a Job, and that pods. JobSet has no setting for its number of workers."""

    def flags(own_settings, folder, probes, port):
        settings = {
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": probes},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": LOOPBACK, "port": port},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": REQUESTS_PER_SECOND, "burst": REQUESTS_PER_SECOND},
        }
        (folder / "config.json").write_text(json.dumps(settings | own_settings))
        return {"config": folder / "config.json"}

    of_jobset = {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": False}}
    of_trainer = {
        "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
        "certManagement": {"enable": False},
        "controller": {"groupKindConcurrency": {"TrainJob.trainer.kubeflow.org": WORKERS}},
    }
    with (
        job_controller(plane) as makes_pods,
        serving(plane, jobset, partial(flags, of_jobset)) as makes_jobs,
        serving(plane, trainer, partial(flags, of_trainer)) as makes_jobsets,
    ):
        yield Together(makes_pods, makes_jobs, makes_jobsets)
