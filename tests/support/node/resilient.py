"""The resilient example in a `restricted` namespace, with one rank on each node and faults on demand."""

from contextlib import contextmanager

import yaml

from shunter.informers.resources import PODS
from tests.support.jobs import outcome
from tests.support.node.cluster import RESTRICTED
from tests.support.node.device_plugin import GPU
from tests.support.node.host import CHECKOUT
from tests.support.node.shared_folder import FAULTY_TRAIN, SharedFolder
from tests.support.node.workloads import spread_pods, templates
from tests.support.runtimes import chart_runtimes, namespaced, pod_templates
from tests.support.waiting import wait_for

EXAMPLE = CHECKOUT / "examples/pytorch/resilient"
COMMAND = ["torchrun", f"/example/{FAULTY_TRAIN.name}"]
RANKS = range(3)
STEPS = 400
PACE_SECONDS = 0.3
PATIENCE_SECONDS = 300
# The built-in cluster evicts a dead node's pods within seconds. With Kubernetes' default, only `node-timeout` does.
DEFAULT_TOLERATION = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 300}


@contextmanager
def resilient_job(built_in, hint, kind="PyTorchJob", **options):
    """Give a job that is yet to be created, in a namespace of its own."""
    namespace = built_in.new_namespace(hint, labels=RESTRICTED)
    try:
        yield ResilientJob(namespace, kind, **options)
    finally:
        built_in.settle(namespace)


class ResilientJob(SharedFolder):
    """`manifest` and `templates` can be edited until `create`. With the default `pace`, there is time for faults."""

    def __init__(self, namespace, kind, *, pace=PACE_SECONDS, gpus=0, checkpoint_every=5, **variables):
        self.namespace, self.kind, built_in = namespace, kind, namespace.cluster
        rendered = list(yaml.safe_load_all(namespace.kubectl("kustomize", EXAMPLE)))
        own = {each["kind"]: each for each in rendered if each["metadata"]["name"] == "resilient-example"}
        own["ConfigMap"]["data"][FAULTY_TRAIN.name] = FAULTY_TRAIN.read_text()
        super().__init__(built_in.provide_volume(namespace, own["PersistentVolumeClaim"]), pace)
        self._needs = [each for each in rendered if each["kind"] != "PyTorchJob"]
        if kind == "TrainJob":
            runtime = namespaced(chart_runtimes()["torch-distributed"])
            self._needs.append(runtime)
            self.manifest = yaml.safe_load((EXAMPLE / "trainjob.yaml").read_text())
            self.manifest["spec"]["runtimeRef"]["kind"] = runtime["kind"]
            self.manifest["spec"]["trainer"]["command"] = COMMAND
            self.templates = list(pod_templates(runtime).values())
        else:
            self.manifest = own[kind]
            self.templates = templates(self.manifest)
        self.name = self.manifest["metadata"]["name"]
        variables = {"STEPS": STEPS, "STEP_SECONDS": 0, "CHECKPOINT_EVERY": checkpoint_every} | variables
        for template in self.templates:
            container = template["spec"]["containers"][0]
            container["command"] = COMMAND
            container["env"] = [{"name": name, "value": str(value)} for name, value in variables.items()]
            if gpus:
                container["resources"] = {"limits": {GPU: gpus}}
            template["spec"]["tolerations"] = [DEFAULT_TOLERATION | {"effect": "NoExecute"}]
            built_in.claim_host_paths(namespace, built_in.with_python(spread_pods(template, self.name)))

    def create(self):
        self.namespace.kubectl.apply({"apiVersion": "v1", "kind": "List", "items": [*self._needs, self.manifest]})
        return self

    def create_again(self):
        """Delete the job, and submit one that resumes from its checkpoint."""
        self.namespace.kubectl("delete", self.kind, self.name, "--cascade=foreground")
        self.create()

    def get(self):
        return self.namespace.get(self.kind, self.name)

    def ledger(self):
        return self.get().get("status", {}).get("shunter", {})

    def attempt(self):
        return self.ledger().get("attempt", 0)

    def reported_step(self):
        report = self.get().get("status", {}).get("trainerStatus", {})
        return next((int(metric["value"]) for metric in report.get("metrics", ()) if metric["name"] == "step"), 0)

    def pod_name(self, rank):
        if self.kind == "TrainJob":
            host = f"{self.name}-node-0-{rank}"
            return next(name for name, pod in self.namespace.pods().items() if pod["spec"]["hostname"] == host)
        return f"{self.name}-worker-{rank - 1}" if rank else f"{self.name}-master-0"

    def pod(self, rank):
        return self.namespace.get(PODS, self.pod_name(rank))

    def rank_on(self, node):
        return next(rank for rank in RANKS if self.pod(rank)["spec"]["nodeName"] == node.name)

    def containers(self):
        """For each rank, what tells its pod and its container from any replacement."""
        pods = map(self.pod, RANKS)
        return [(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]) for pod in pods]

    def configure(self, settings):
        """Edit `shunter.dev/` annotations of the running job. None removes one."""
        annotations = {f"shunter.dev/{name}": value for name, value in settings.items()}
        self.namespace.patch(self.kind, self.name, {"metadata": {"annotations": annotations}})

    def patch_run_policy(self, **fields):
        spec = fields if self.kind == "TrainJob" else {"runPolicy": fields}
        self.namespace.patch(self.kind, self.name, {"spec": spec})

    def evict(self, rank, *, grace_seconds):
        name, options = self.pod_name(rank), {"gracePeriodSeconds": grace_seconds}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        self.namespace.cluster.api.request("POST", PODS.path(self.namespace, name, "eviction"), eviction)

    def inject(self, fault, rank):
        """Return the fault's entry in the journal, once the rank has had it."""
        before = len(self.journal(fault))
        self.order(fault, rank)
        return self.wait_for(lambda: self.journal(fault)[before:], f"rank {rank} to {fault}")[0]

    def wait_for(self, condition, what):
        """The job must not end meanwhile."""

        def reached():
            job = self.get()
            if seen := condition():
                return seen
            if outcome(job):
                raise RuntimeError(f"the job ended while we waited for {what}: {job['status']}")
            raise AssertionError(job.get("status"))

        return wait_for(reached, what, PATIENCE_SECONDS)

    def wait_for_new_steps(self):
        """Wait until the status shows a step that no attempt has taken yet."""
        furthest = self.furthest_step()
        self.wait_for(lambda: self.reported_step() > furthest, f"a report of a step after {furthest}")

    def wait_for_incident(self, attempt):
        """Return the incident that ended this attempt."""
        self.wait_for(lambda: self.attempt() > attempt, f"attempt {attempt} to end")
        return next(each for each in self.ledger()["incidents"] if each.get("attempt", 0) == attempt)

    def time_out_hang(self, attempt):
        """Return the hang's incident. The timeout is short only meanwhile, since PyTorch is silent while it loads."""
        self.configure({"silence-timeout": "3s"})
        self.wait_for(lambda: "pendingStop" in self.ledger() or self.attempt() > attempt, "the hang to be noticed")
        self.configure({"silence-timeout": None})
        return self.wait_for_incident(attempt)

    def wait_for_end(self):
        wait_for(lambda: outcome(self.get()), "the job to end", PATIENCE_SECONDS)
        return self.get()

    def final_weights(self):
        """Let the job run to its end at full speed, and return each rank's last weights."""
        self.set_pace(0)
        job = self.wait_for_end()
        assert outcome(job) == "Succeeded", job["status"]
        return [self.journal("step", step=STEPS, rank=rank)[-1]["weights"] for rank in RANKS]
