"""Jobs of every kind with a queue label, whose pods need only a shell."""

import os

from tests.interop.queues import POD_MILLICPUS, QUEUE
from tests.support.jobs import LEADING_ROLES, pod_specs, train_job, training_runtime, v1_job

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
KINDS = ("PyTorchJob", "TrainJob", "MPIJob")
OTHER_V1_KINDS = ("TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
IMAGE = os.environ.get("SHUNTER_INTEROP_IMAGE", "busybox:1.37.0")
RUN_ON = "trap 'exit 143' TERM; echo started; sleep 3600 & wait"


class Manifests:
    """A job of `pods` pods, and its runtime if it is a TrainJob. An MPIJob is v2beta1. Edit them before `submit`."""

    def __init__(self, kind, name, namespace, *, pods=2, queue=QUEUE, settings=None, **run_policy):
        common = {"namespace": str(namespace), "settings": settings}
        self.runtime = None
        if kind == "TrainJob":
            self.runtime = training_runtime(name, namespace=str(namespace))
            self.job = train_job(name, nodes=pods, runtime=name, **common)
        else:
            leader = LEADING_ROLES[kind]
            replicas = {leader: 1, "Worker": pods - 1} if leader else {"Worker": pods}
            self.job = v1_job(kind, name, replicas, restart_policy="Never", **common, **run_policy)
        if kind == "MPIJob":
            self.job["apiVersion"] = "kubeflow.org/v2beta1"
        self.labels = self.job["metadata"]["labels"] = {QUEUE_LABEL: queue} if queue else {}
        for spec in pod_specs(self.runtime or self.job):
            spec["terminationGracePeriodSeconds"] = 5
        for container in self.containers:
            container["image"] = IMAGE
            container["command"] = ["sh", "-c", RUN_ON]
            container["resources"] = {"requests": {"cpu": f"{POD_MILLICPUS}m"}}

    @property
    def containers(self):
        """The main container of each role, the leading role first."""
        return [spec["containers"][0] for spec in pod_specs(self.runtime or self.job)]

    @property
    def templates(self):
        if self.runtime:
            roles = self.runtime["spec"]["template"]["spec"]["replicatedJobs"]
            return [role["template"]["spec"]["template"] for role in roles]
        [roles] = (value for key, value in self.job["spec"].items() if key.endswith("ReplicaSpecs"))
        return [role["template"] for role in roles.values()]

    def annotate_pods(self, annotations):
        for template in self.templates:
            template.setdefault("metadata", {}).setdefault("annotations", {}).update(annotations)
        return self

    def patch_runtime(self, pod_spec):
        """Give a TrainJob a runtime patch of the user's own."""
        roles = [{"name": "node", "template": {"spec": {"template": {"spec": pod_spec}}}}]
        changes = {"template": {"spec": {"replicatedJobs": roles}}}
        self.job["spec"]["runtimePatches"] = [{"manager": "example.com/user", "trainingRuntimeSpec": changes}]
        return self

    def hold_leader(self):
        """The leading role's pods stay Pending until `SubmittedJob.end` creates the ConfigMap with their exit code.

        This works on any cluster, where a file or a signal would need access to the node.
        """
        leader = self.containers[0]
        leader["envFrom"] = [{"configMapRef": {"name": f"{self.job['metadata']['name']}-exit"}}]
        leader["command"] = ["sh", "-c", 'exit "$EXIT_CODE"']
        return self
