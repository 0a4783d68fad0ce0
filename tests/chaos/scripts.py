"""Random jobs, and what will happen to each."""

from dataclasses import dataclass

from tests.support import jobs
from tests.support.invariants import FOREIGN

NODE = "chaos-node"
STEPS = (
    *("crash", "crash", "evict", "delete", "pressure", "shutdown", "reject"),
    *("suspend", "finish_one", "recreate", "relabel", "rescale"),
)
TIMEOUT_SECONDS = 30
_KINDS = (*jobs.LEADING_ROLES, "PyTorchJob", "PyTorchJob", "TrainJob", "TrainJob", "TrainJob", "TrainJob")


@dataclass(frozen=True, kw_only=True)
class Script:
    name: str
    kind: str = "PyTorchJob"
    size: int = 3
    scope: str = "pod"
    retries: int = 2
    free_disruptions: int | None = None
    clean_pod_policy: str = "All"
    ttl: int | None = None
    sidecar: bool = False
    progress_timeout: bool = False
    never_starts: bool = False
    """One pod stays Pending, until the startup timeout fails the job."""
    steps: tuple[str, ...] = ()
    ends_with: int = 0
    """An exit code: 0 from every pod, or 1, which is final, from one."""

    @classmethod
    def draw(cls, name, chance):
        kind, scope = chance.choice(_KINDS), chance.choice(["pod", "job"])
        steps, progress_timeout = chance.choices(STEPS, k=chance.randint(0, 4)), chance.random() < 0.25
        if progress_timeout and chance.random() < 0.5:
            steps.insert(chance.randint(0, len(steps)), "hang")
        if chance.random() < 0.3:
            steps.insert(0, "give_up")
        never_starts = chance.random() < 0.05
        return cls(
            name=name,
            kind=kind,
            size=chance.randint(2, 4),
            scope=scope,
            retries=chance.choice([0, 1, 2, 5]),
            free_disruptions=chance.choice([1, 5, None if scope == "pod" else 0]),
            clean_pod_policy=chance.choice(["None", "Running", "All"]),
            ttl=chance.choice([None, None, None, 0, 2]),
            sidecar=chance.random() < 0.35,
            progress_timeout=progress_timeout,
            never_starts=never_starts,
            steps=() if never_starts else tuple(steps),
            ends_with=int(kind != "TrainJob" and chance.random() < 0.15),
        )

    def manifests(self, namespace):
        """The job comes last."""
        settings = {"restart-scope": self.scope}
        if self.free_disruptions is not None:
            settings["max-disruptions"] = self.free_disruptions
        if self.progress_timeout:
            settings |= {"progress-timeout": f"{TIMEOUT_SECONDS}s", "report-progress": "true", "startup-timeout": "1h"}
        if self.never_starts:
            settings["startup-timeout"] = f"{TIMEOUT_SECONDS}s"
        common = {"namespace": namespace, "settings": settings}
        if self.kind == "TrainJob":
            budget = {"max_restarts" if self.scope == "job" else "backoff_limit": self.retries}
            runtime = jobs.training_runtime(self.name, namespace=namespace, **budget)
            return [
                self._with_pod_settings(runtime),
                jobs.train_job(self.name, nodes=self.size, runtime=self.name, **common),
            ]

        leader = jobs.LEADING_ROLES[self.kind]
        replicas = ({leader: 1} if leader else {}) | {"Worker": self.workers}
        job = jobs.v1_job(
            self.kind,
            self.name,
            replicas,
            restart_policy="ExitCode",
            backoff_limit=self.retries,
            clean_pod_policy=self.clean_pod_policy,
            ttl_seconds_after_finished=self.ttl,
            **common,
        )
        return [self._with_pod_settings(job)]

    def _with_pod_settings(self, body):
        for spec in jobs.pod_specs(body):
            # A pod that is born on a node needs no scheduler, and is deleted gracefully.
            spec["nodeName"] = NODE
            spec["containers"] += [{"name": "istio-proxy", "image": "proxy"}] * self.sidecar
        return body

    @property
    def workers(self):
        return self.size - bool(jobs.LEADING_ROLES[self.kind])

    def scaling(self, workers):
        return {"spec": {jobs.V1_KINDS[self.kind][0]: {"Worker": {"replicas": workers}}}}

    def suspension(self, suspend):
        return {"spec": {"suspend": suspend} if self.kind == "TrainJob" else {"runPolicy": {"suspend": suspend}}}


def bystanders(scripts, namespace, stranger):
    """Objects that look as much like ours as they can without being ours. `stranger` is a ConfigMap that owns some."""
    handed_over = jobs.pytorch_job("handed-over", namespace=namespace, managed_by="kueue.x-k8s.io/multikueue")
    objects = [handed_over]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "controller": True}
    owner |= {key: stranger["metadata"][key] for key in ("name", "uid")}
    for script in [script for script in scripts if script.kind == "PyTorchJob"][:10]:
        labels = {
            "training.kubeflow.org/operator-name": "pytorchjob-controller",
            "training.kubeflow.org/job-name": script.name,
            "training.kubeflow.org/replica-type": "worker",
            "training.kubeflow.org/replica-index": "9",
        }
        pod = {"name": f"{script.name}-worker-9", "labels": labels, "ownerReferences": [owner]}
        pod_spec = {"containers": [{"name": "pytorch", "image": jobs.IMAGE}]}
        service = {"name": f"{script.name}-worker-0"}
        objects += [
            {"apiVersion": "v1", "kind": "Pod", "metadata": pod, "spec": pod_spec},
            {"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"clusterIP": "None"}},
        ]
    for body in objects:
        body["metadata"]["annotations"] = {FOREIGN: "true"}
    return objects
