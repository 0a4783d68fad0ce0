"""Runtimes of any shape, and what a job on one is translated into."""

from shunter.controller.api.description import PodRevision
from shunter.controller.api.kind import Context
from shunter.controller.kinds.trainjob.kind import TRAIN_JOB
from tests.support.jobs import IMAGE, train_job

STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
RANK = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
WORKSPACE = [{"name": "initializer", "mountPath": "/workspace"}]
CLAIM = {
    "metadata": {"name": "initializer"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def role(name="node", *, step=None, after=None, container=None, pod=None, group=None, **fields):
    """`after` maps roles to statuses. `container`, `pod` and `group` are merged into the spec of that level."""
    main = {"name": step if step and step != "trainer" else "node", "image": IMAGE, **(container or {})}
    template = {"spec": {"template": {"spec": {"containers": [main], **(pod or {})}}, **(group or {})}}
    if step:
        template["metadata"] = {"labels": {STEP: step}}
    if after:
        fields["dependsOn"] = [{"name": other, "status": status} for other, status in after.items()]
    return {"name": name, "template": template, **fields}


def trainer(name="node", **fields):
    return role(name, step="trainer", **fields)


def never_restarted(*, after=None, **group):
    return trainer(pod={"restartPolicy": "Never"}, after=after, group=group)


def initializer(name, **fields):
    return role(name, step=name, container={"volumeMounts": WORKSPACE}, **fields)


def runtime(*roles, name="torch", policy=None, gang=None, **template):
    """With no roles it has one trainer. Further keywords are fields of `template.spec`."""
    spec = {"template": {"spec": {"replicatedJobs": list(roles) or [trainer()], **template}}}
    spec |= {key: value for key, value in (("mlPolicy", policy), ("podGroupPolicy", gang)) if value is not None}
    metadata = {"name": name, "namespace": "default"}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainingRuntime",
        "metadata": metadata,
        "spec": spec,
    }


def mpi_runtime(*, nodes=1, gang=None, workers=None, **settings):
    return runtime(
        workers or role("node"),
        trainer("launcher", after={"node": "Ready"}),
        policy={"numNodes": nodes, "mpi": settings},
        gang=gang,
        successPolicy={"targetReplicatedJobs": ["launcher"]},
    )


def patch(role_name="node", *, manager="example.com/team", metadata=None, **pod):
    template = {"spec": pod} | ({"metadata": metadata} if metadata else {})
    roles = [{"name": role_name, "template": {"spec": {"template": template}}}]
    return {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": roles}}}}


def describe(runtime_body, body=None, *, context=None, **spec):
    """Describe `body`, or else a job named mnist that has only the given fields."""
    body = body or train_job(runtime=runtime_body["metadata"]["name"], **{"trainer": {}, **spec})
    body["metadata"].setdefault("uid", "uid-1")
    return TRAIN_JOB.describe(body, Context(lookup=lambda *_: runtime_body, **(context or {})))


def pod_of(job, group="node-0", index=0):
    assert not job.problems
    return next(entry for entry in job.groups if entry.name == group).render_pod(index, PodRevision())


def container_of(job, group="node-0"):
    return pod_of(job, group)["spec"]["containers"][0]


def variables(container):
    """In order, without the one that every container gets."""
    entries = (entry for entry in container["env"] if entry["name"] != "JOB_COMPLETION_INDEX")
    return [(entry["name"], entry.get("value", entry.get("valueFrom"))) for entry in entries]


def support(job, name):
    return next(entry for entry in job.dependent_objects if entry.name == name)


def sizes(job):
    return {group.name: group.size for group in job.groups}
