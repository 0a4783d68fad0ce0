"""One distributed training, as a job of any kind, for promises that hold for every kind."""

from shunter.controller.api.restart_request import restart_request
from shunter.controller.api.values import format_time
from tests.support import jobs
from tests.support.invariants import slot_of

MASTER, WORKER_0, WORKER_1 = PODS = ["mnist-master-0", "mnist-worker-0", "mnist-worker-1"]
KILLED = 137
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in step\nValueError: the loss is NaN\n'
LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.7]:41234\n"


class Training:
    name = "mnist"

    def __init__(self, cluster):
        self.cluster = cluster

    async def start(self, controller, **options):
        self.submit(**options)
        await controller.settle()
        await self.start_pods(controller)

    async def start_pods(self, controller):
        """Wait out any back-off, then start each rank on a node of its own."""
        for _ in range(250):
            if len([pod for pod in self.live_pods if "deletionTimestamp" not in pod["metadata"]]) == self.size:
                break
            await controller.settle()
        for rank in range(self.size):
            if self.pod(rank)["status"]["phase"] == "Pending":
                self.cluster.start_pod(self.pod(rank), f"node-{rank}")
        await controller.settle()

    def pod(self, rank):
        (pod,) = (pod for pod in self.cluster.pods(self.name) if self.rank_of(pod) == rank)
        return pod

    def pod_name(self, rank):
        return self.pod(rank)["metadata"]["name"]

    def crash(self, rank, exit_code=KILLED, **details):
        self.cluster.finish_pod(self.pod(rank), exit_code, **details)

    def request_restart(self):
        uid = self.cluster.get("jobs", self.name)["metadata"]["uid"]
        annotations = restart_request(uid, self.ledger.get("attempt", 0))
        self.cluster.patch("jobs", self.name, {"metadata": {"annotations": annotations}})

    def report_progress(self, percent):
        report = {"progressPercentage": percent, "lastUpdatedTime": format_time(self.cluster.now())}
        self.cluster.patch("jobs", self.name, {"status": {"trainerStatus": report}})

    @property
    def uids(self):
        return set(self.cluster.pod_uids(self.name).values())

    @property
    def live_pods(self):
        return self.cluster.live_pods(self.name)

    @property
    def ledger(self):
        return self.cluster.ledger(self.name)

    @property
    def outcome(self):
        return self.cluster.outcome(self.name)

    @property
    def retries(self):
        return sum(self.ledger.get("retries", {}).values())

    @property
    def disruptions(self):
        return self.ledger.get("disruptions", 0)

    @property
    def incident(self):
        return self.ledger["incidents"][-1]

    @property
    def waiting(self):
        return self.ledger.get("waiting", {}).get("message")

    @property
    def failure_message(self):
        return self.cluster.condition(self.name, "Failed")["message"]


def _annotations(settings):
    return {key.replace("_", "-"): value for key, value in settings.items()}


class PyTorchTraining(Training):
    resource = "pytorchjobs"

    def submit(self, *, size=3, retries=3, **settings):
        """`settings` are the shunter.dev/ annotations, with underscores."""
        self.size = size
        if "progress_timeout" in settings:
            settings["report_progress"] = "true"
        policy = "OnFailure" if settings.get("restart_scope") == "job" else "ExitCode"
        self.cluster.create(
            jobs.pytorch_job(
                workers=size - 1, restart_policy=policy, backoff_limit=retries, settings=_annotations(settings)
            )
        )

    def suspend(self, suspend):
        self.cluster.patch("jobs", self.name, {"spec": {"runPolicy": {"suspend": suspend}}})

    def rank_of(self, pod):
        return int(jobs.env(pod)["RANK"])


class TrainJobTraining(Training):
    resource = "trainjobs"

    def submit(self, *, size=3, retries=3, **settings):
        self.size = size
        budget = "max_restarts" if settings.get("restart_scope") == "job" else "backoff_limit"
        self.cluster.create(jobs.training_runtime(**{budget: retries}))
        self.cluster.create(jobs.train_job(nodes=size, settings=_annotations(settings)))

    def suspend(self, suspend):
        self.cluster.patch("jobs", self.name, {"spec": {"suspend": suspend}})

    def rank_of(self, pod):
        return int(pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"])


class TrainingOfAnyKind(Training):
    """Rank 0 is the pod of the leading role. A v1 job's restartPolicy is ExitCode unless the test gives another."""

    def __init__(self, cluster, kind, scope):
        super().__init__(cluster)
        self.kind, self.scope = kind, scope
        self._leader = jobs.LEADING_ROLES.get(kind)

    def manifests(self, *, size=3, retries=3, policy="ExitCode", pod_spec=None, **settings):
        """The job comes last. `pod_spec` holds fields for every pod."""
        self.size = size
        if "progress_timeout" in settings and self.kind != "TrainJob":
            settings["report_progress"] = "true"
        annotations = _annotations(settings | {"restart_scope": self.scope})
        if self.kind == "TrainJob":
            budget = {"max_restarts" if self.scope == "job" else "backoff_limit": 0 if policy == "Never" else retries}
            bodies = [jobs.training_runtime(**budget), jobs.train_job(nodes=size, settings=annotations)]
        else:
            replicas = {self._leader: 1, "Worker": size - 1} if self._leader else {"Worker": size}
            fields = {"restart_policy": policy, "backoff_limit": retries, "settings": annotations}
            bodies = [jobs.v1_job(self.kind, self.name, replicas, **fields)]
        for spec in jobs.pod_specs(bodies[0]):
            spec.update(pod_spec or {})
        return bodies

    def submit(self, **options):
        for body in self.manifests(**options):
            self.cluster.create(body)

    def rank_of(self, pod):
        role, index = slot_of(pod)
        return index + bool(self._leader and role == "worker")

    def annotate(self, **settings):
        annotations = {f"shunter.dev/{key}": value for key, value in _annotations(settings).items()}
        self.cluster.patch("jobs", self.name, {"metadata": {"annotations": annotations}})
