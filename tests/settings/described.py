"""Jobs with settings, and their descriptions, without a cluster."""

from shunter.controller.api.description import PodRevision
from shunter.controller.api.kind import Context, StatusEndpoint
from shunter.controller.api.options import Options
from shunter.controller.kinds.registry import KINDS
from shunter.informers.resources import NAMESPACES
from tests.frameworks.rendering import SMALL
from tests.support.jobs import pod_specs, train_job, training_runtime, v1_job

ENDPOINT = StatusEndpoint(base_url="https://status.ops.svc:10443", ca="the CA")
COMMAND = ["torchrun", "train.py"]


def annotations(settings):
    return {f"shunter.dev/{name}": value for name, value in (settings or {}).items()}


def with_command(body, command=COMMAND):
    for spec in pod_specs(body):
        spec["containers"][0]["command"] = command
    return body


def job_of(kind="PyTorchJob", settings=None, **fields):
    if kind == "TrainJob":
        return train_job(settings=settings, **fields)
    return with_command(v1_job(kind, "mnist", SMALL[kind], settings=settings, **fields))


def describe(body, *, runtime=None, namespace=None, operator=None, status_server=True, **context):
    """`runtime` is a manifest, while `namespace` and `operator` are the settings of those layers."""

    def lookup(resource, _, name):
        if resource == NAMESPACES:
            return {"metadata": {"name": name, "annotations": annotations(namespace)}}
        return runtime or training_runtime()

    options = Options(job_defaults=operator or {}, status_server=status_server)
    endpoint = ENDPOINT if status_server else None
    return KINDS[body["kind"]].describe(
        body, Context(options=options, lookup=lookup, status_endpoint=endpoint, **context)
    )


def settings_of(settings):
    job = describe(job_of(settings=settings))
    assert not job.problems
    return job.settings


def last_pod(job, **revision):
    return job.groups[-1].render_pod(0, PodRevision(**revision))


def warnings(job):
    return [f"{event.reason}: {event.message}" for event in job.warnings]
