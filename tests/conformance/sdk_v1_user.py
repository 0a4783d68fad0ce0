"""A user of the `kubeflow-training` SDK. Runs in the SDK's own environment, and prints what it saw as JSON.

Arguments: the scenario, a kubeconfig, a namespace, and a pod template that can run Python.
"""

import json
import sys
import time

from kubeflow import training
from kubernetes.client import V1ObjectMeta

WAIT = {"wait_timeout": 300, "polling_interval": 1}
ROLES = {"TFJob": "Worker", "XGBoostJob": "Master", "PaddleJob": "Worker", "JAXJob": "Worker", "MPIJob": "Launcher"}


def add_up_ranks(offset):
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    total = torch.tensor(distributed.get_rank() + offset["value"])
    distributed.all_reduce(total)
    print("total", total.item())
    distributed.destroy_process_group()


def from_a_function(client, template):
    container = template["spec"]["containers"][0]
    client.create_job(
        name="sum",
        train_func=add_up_ranks,
        parameters={"value": 10},
        num_workers=2,
        num_procs_per_worker=1,
        base_image=container["image"],
        env_vars=container["env"],
        volumes=template["spec"]["volumes"],
        volume_mounts=container["volumeMounts"],
    )
    job = client.wait_for_job_conditions("sum", **WAIT)
    logs, events = client.get_job_logs("sum", verbose=True)
    seen = {
        "states": states(client, job),
        "listed": [each.metadata.name for each in client.list_jobs()],
        "pods": client.get_job_pod_names("sum"),
        "second pod": client.get_job_pod_names("sum", replica_type="worker", replica_index=0),
        "logs": logs,
        "events": events,
    }
    client.delete_job("sum")
    return seen | {"left": client.list_jobs()}


def from_objects(client, template):
    """Create a suspended job of each other kind, then resume it with a new command."""
    for kind in ROLES:
        client.create_job(suspended_job(kind, template))
    seen = {}
    for kind in ROLES:
        name = kind.lower()
        while not (job := client.get_job(name, job_kind=kind)).status:
            time.sleep(0.1)
        seen[kind] = {"before": states(client, job), "pods before": client.get_job_pod_names(name)}
        job.spec.run_policy.suspend = False
        getattr(job.spec, replica_map(type(job.spec)))[ROLES[kind]].template.spec.containers[0].args = ["updated"]
        client.update_job(job, name, job_kind=kind)
    for kind in ROLES:
        name = kind.lower()
        seen[kind]["after"] = states(client, client.wait_for_job_conditions(name, job_kind=kind, **WAIT))
        seen[kind]["logs"] = client.get_job_logs(name, job_kind=kind)[0]
        seen[kind]["listed"] = [job.metadata.name for job in client.list_jobs(job_kind=kind)]
    return seen


def of_a_failure(client, template):
    job = suspended_job("JAXJob", template, command="false")
    job.spec.run_policy = training.KubeflowOrgV1RunPolicy()
    client.create_job(job)
    try:
        client.wait_for_job_conditions("jaxjob", job_kind="JAXJob", **WAIT)
    except RuntimeError as error:
        return {"error": str(error), "states": states(client, client.get_job("jaxjob", job_kind="JAXJob"))}
    return {}


def replica_map(spec_model):
    return next(field for field in spec_model.attribute_map if field.endswith("_replica_specs"))


def suspended_job(kind, template, command="echo"):
    name = training.constants.JOB_PARAMETERS[kind]["container"]
    container = template["spec"]["containers"][0] | {"name": name, "command": [command], "args": ["original"]}
    pod = {"spec": template["spec"] | {"containers": [container]}}
    roles = {ROLES[kind]: training.KubeflowOrgV1ReplicaSpec(replicas=1, template=pod)}
    spec_model = getattr(training, f"KubeflowOrgV1{kind}Spec")
    spec = spec_model(run_policy=training.KubeflowOrgV1RunPolicy(suspend=True), **{replica_map(spec_model): roles})
    model = getattr(training, f"KubeflowOrgV1{kind}")
    return model(api_version="kubeflow.org/v1", kind=kind, metadata=V1ObjectMeta(name=kind.lower()), spec=spec)


def states(client, job):
    known = ("created", "running", "restarting", "succeeded", "failed")
    return [state for state in known if getattr(client, f"is_job_{state}")(job=job, job_kind=job.kind)]


if __name__ == "__main__":
    scenario, kubeconfig, namespace, template = sys.argv[1:]
    client = training.TrainingClient(config_file=kubeconfig, namespace=namespace)
    print(json.dumps(globals()[scenario](client, json.loads(template))))
