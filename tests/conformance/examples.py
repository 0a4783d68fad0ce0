"""Running the examples on the built-in cluster, which has the host's software in place of their images."""

from pathlib import Path

import yaml

from shunter.controller.api.options import Options
from tests.support.jobs import V1_KINDS, outcome
from tests.support.node.host import CHECKOUT
from tests.support.node.images import busybox_image
from tests.support.waiting import wait_for

PATIENCE_SECONDS = 180


def apply_example(built_in, namespace, folder, venv, paths=(), edit=None):
    """Apply what `kubectl apply -k` would, after `edit(job)`, and return the job."""
    config_map, job = yaml.safe_load_all(namespace.kubectl("kustomize", CHECKOUT / "examples" / folder))
    for replica_spec in job["spec"][V1_KINDS[job["kind"]][0]].values():
        built_in.with_python(replica_spec["template"], venv, paths)
    if edit:
        edit(job)
    namespace.kubectl.apply(config_map)
    namespace.kubectl.apply(job)
    return job


def import_kubectl_image(built_in):
    """Stand in for the image that gives an MPIJob's launcher its kubectl: BusyBox and the real kubectl."""
    # conda-forge's build needs no library, but is started by the system's loader.
    loaders = {str(path).lstrip("/"): path for path in Path("/").glob("lib*/ld-linux*")}
    files = {"usr/local/bin/kubectl": built_in.kubectl_path, **loaders}
    built_in.import_image(busybox_image(Options().mpi_kubectl_image, files))


def wait_for_success(namespace, job):
    def ended():
        found = namespace.get(job["kind"], job["metadata"]["name"])
        return outcome(found) and found

    job = wait_for(ended, "the job to end", timeout=PATIENCE_SECONDS)
    assert outcome(job) == "Succeeded", job["status"]
    return job


def wait_for_log(namespace, pod, pattern):
    """Return the matches, once there are any."""

    def matches():
        return pattern.findall(namespace.kubectl("logs", pod))

    return wait_for(matches, f"{pod} to print {pattern.pattern}", timeout=PATIENCE_SECONDS)
