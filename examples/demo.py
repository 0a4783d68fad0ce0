"""`make demo`: start a real control plane, run Shunter against it, and train examples/pytorch/job.yaml."""

import os
import time
from contextlib import suppress
from pathlib import Path

import click
import yaml

from shunter.cli.local_cluster import local_cluster
from shunter.informers.resources import PODS, SERVICES, Resource
from shunter.sandbox.admin import AdminClient, Object, RefusedError
from shunter.sandbox.cluster import Sandbox
from shunter.sandbox.processes import free_port

CHECKOUT = Path(__file__).resolve().parent.parent
MANIFEST = "examples/pytorch/job.yaml"
JOBS = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
NAMESPACE = "default"
TIMEOUT_SECONDS = 600
POLL_SECONDS = 0.2


def say(source: str, text: str, colour: str) -> None:
    click.echo(f"{click.style(source.ljust(17), fg=colour)} {text}")


def read_job() -> Object:
    job = yaml.safe_load(Path(MANIFEST).read_text())
    # The sandbox's pods share this machine's ports, and the usual 23456 may be taken.
    master = job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]
    master["ports"] = [{"name": "pytorchjob-port", "containerPort": free_port()}]
    return job


class Narrator:
    """Prints each of the job's conditions, and each line of its pods' output, once."""

    def __init__(self, api: AdminClient) -> None:
        self.api = api
        self.conditions: set[str] = set()
        self.printed: dict[str, str] = {}

    def tell_conditions(self, job: Object) -> None:
        for condition in job.get("status", {}).get("conditions", []):
            if condition["status"] == "True" and condition["type"] not in self.conditions:
                self.conditions.add(condition["type"])
                say(f"job {job['metadata']['name']}", f"{condition['type']}: {condition['message']}", "green")

    def tell_output(self, pod: str) -> None:
        with suppress(RefusedError):  # It has not started yet.
            log = self.api.request("GET", PODS.path(NAMESPACE, pod, "log"))
            for line in log.removeprefix(self.printed.get(pod, "")).splitlines():
                say(pod, line, "cyan")
            self.printed[pod] = log


def follow(sandbox: Sandbox, name: str) -> None:
    api = sandbox.control_plane.api
    narrator = Narrator(api)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not narrator.conditions & {"Succeeded", "Failed"}:
        sandbox.control_plane.check_running()
        if time.monotonic() > deadline:
            raise click.ClickException(f"the job has not ended after {TIMEOUT_SECONDS} s")
        time.sleep(POLL_SECONDS)
        # The job before the logs, so that no line written before its end is missed.
        job = api.get(JOBS, NAMESPACE, name)
        for pod in api.list(PODS, NAMESPACE):
            narrator.tell_output(pod["metadata"]["name"])
        narrator.tell_conditions(job)
    if "Failed" in narrator.conditions:
        raise click.ClickException("the job failed")


@click.command()
def main() -> None:
    os.chdir(CHECKOUT)
    with local_cluster() as sandbox:
        api = sandbox.control_plane.api
        click.echo(
            f"Kubernetes {api.request('GET', '/version')['gitVersion']} and Shunter are up. Applying {MANIFEST}\n"
        )
        follow(sandbox, api.create(JOBS, NAMESPACE, read_job())["metadata"]["name"])
        pods = api.list(PODS, NAMESPACE)
        services = api.list(SERVICES, NAMESPACE, labelSelector="training.kubeflow.org/job-name")
        click.echo(f"\nThat took {len(pods)} pods and {len(services)} Service.")
    click.echo("Everything is stopped. For a cluster that stays up, run .venv/bin/shunter sandbox")


if __name__ == "__main__":
    main()
