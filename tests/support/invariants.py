"""What must hold whatever goes wrong, judged from nothing but a watch on jobs, pods and Services."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from shunter.controller.api.ledger import parse_indexes
from shunter.controller.api.values import parse_time
from shunter.informers.resources import PODS, SERVICES
from tests.support import jobs
from tests.support.fake.catalog import JOBS, TRAIN_JOBS
from tests.support.fake.pod_status import has_ended

FOREIGN = "example.com/foreign"
"""The annotation by which a test marks an object that the operator must leave alone."""
OUR_INIT_CONTAINERS = ("init-pytorch", "kubectl-delivery", "wait-for-dns")


class Invariant(Enum):
    ONE_LIVE_POD = "never two live pods for a replica, nor live pods of two attempts"
    NO_OVERLAP = "no rank starts beside a process of another attempt, unless that one's pod was forced out"
    NO_RERUN = "no stored success is rerun"
    FINAL_STATE = "a final state never changes"
    RETRIES = "no retry is counted twice or lost"
    NO_FALSE_SUCCESS = "no job succeeds because a pod exited 0 after it was told to stop"
    NO_UNFAIR_RETRY = "no retry is spent on our init container, nor on a pod that never ran while disruptions are free"
    FOREIGN = "nothing foreign is touched"
    NO_LEAK = "nothing is left in the cluster"
    NO_MEMORY_LEAK = "nothing is left in memory"
    USAGE = "every second of a job falls in one bucket, and no stored total ever falls"
    RIGHT_END = "every job reaches its right end"


class Violation(NamedTuple):
    invariant: Invariant
    detail: str

    def __str__(self):
        return f"{self.invariant.value}: {self.detail}"


def slot_of(pod):
    """The role, in lower case, and the index."""
    labels = pod["metadata"].get("labels", {})
    if role := labels.get("jobset.sigs.k8s.io/replicatedjob-name"):
        group = f"{role}-{labels['jobset.sigs.k8s.io/job-index']}"
        return group, int(labels["batch.kubernetes.io/job-completion-index"])
    return labels["training.kubeflow.org/replica-type"], int(labels.get("training.kubeflow.org/replica-index", 0))


def ledger_of(job):
    return job.get("status", {}).get("shunter", {})


def stored_slots(job, which):
    """The replicas that the job's status lists as `launched` or as `succeeded`."""
    groups = ledger_of(job).get("groups", {})
    return {(name.lower(), index) for name, group in groups.items() for index in parse_indexes(group.get(which, ""))}


def spending(job):
    """Retries charged, free disruptions used, and recoveries of either sort."""
    ledger = ledger_of(job)
    return (
        sum(ledger.get("retries", {}).values()),
        ledger.get("disruptions", 0),
        sum(ledger.get("restarts", {}).values()),
    )


def _final_state(job):
    return {key: value for key, value in job.get("status", {}).items() if key in ("conditions", "completionTime")}


def _name(body):
    return body["metadata"]["name"]


def _is_interrupted(pod):
    """Whether this version of the pod shows that it was told to stop before its training had ended."""
    if pod["metadata"].get("annotations", {}).get("shunter.dev/agent") == "in-place":
        return False  # Its container outlives its training, so its status cannot tell.
    target, main = jobs.condition(pod, "DisruptionTarget"), pod["spec"]["containers"][0]["name"]
    statuses = pod["status"].get("containerStatuses", ())
    ended = any(each["name"] == main and "terminated" in each["state"] for each in statuses)
    told = pod["metadata"].get("deletionGracePeriodSeconds") or target
    return bool((told and not ended) or (target and target["reason"] == "TerminationByKubelet"))


def _states(pod, *, ours):
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    chosen = (each for each in statuses if (each["name"] in OUR_INIT_CONTAINERS) == ours)
    return [each[key] for each in chosen for key in ("state", "lastState") if each.get(key)]


def _free_disruptions(job):
    settings = ledger_of(job).get("settings", {})
    return int(settings.get("max-disruptions", 100 if settings.get("restart-scope") in ("job", "in-place") else 0))


@dataclass
class _JobHistory:
    body: dict
    deleted: bool = False
    succeeded: set = field(default_factory=set)
    live_pods: dict = field(default_factory=dict)
    last_pods: dict = field(default_factory=dict)
    """The latest version of the latest pod in each slot, even if it has gone."""
    credited: set = field(default_factory=set)
    """The UIDs of the pods whose success was stored."""
    interrupted: set = field(default_factory=set)


class Invariants:
    def __init__(self):
        self.violations = []
        self._jobs = {}
        self._children = {}

    def observe(self, type_, resource, body):
        """Take watch events in the order in which they happened."""
        metadata = body["metadata"]
        if FOREIGN in metadata.get("annotations", {}):
            self.require(type_ == "ADDED", Invariant.FOREIGN, f"{resource.kind} {_name(body)} was {type_.lower()}")
        elif resource in JOBS:
            self._observe_job(type_, resource, body)
        elif resource in (PODS, SERVICES):
            self._children[metadata["uid"]] = resource, body
            if type_ == "DELETED":
                del self._children[metadata["uid"]]
            if resource == PODS and (job := self._owner_of(body)):
                self._observe_pod(type_, job, body)

    def require(self, holds, invariant, detail):
        if not holds:
            self.violations.append(Violation(invariant, detail))

    def _owner_of(self, child):
        return self._jobs.get((jobs.owner(child) or {}).get("uid"))

    def _observe_job(self, type_, resource, body):
        job = self._jobs.setdefault(body["metadata"]["uid"], _JobHistory(body))
        before, job.body, job.deleted = job.body, body, type_ == "DELETED"
        if jobs.outcome(before):
            change = f"{_name(body)} went from {_final_state(before)} to {_final_state(body)}"
            self.require(_final_state(before).items() <= _final_state(body).items(), Invariant.FINAL_STATE, change)
        old, new = spending(before)[2], spending(body)[2]
        self.require(new >= old, Invariant.RETRIES, f"{_name(body)} forgot retries: {old}, then {new}")

        ledger = ledger_of(body)
        restarted = ledger.get("attempt") != ledger_of(before).get("attempt")
        if restarted or (ledger.get("phase") == "Suspended" and resource != TRAIN_JOBS):
            job.succeeded.clear()
        sizes = {name.lower(): group.get("size", 0) for name, group in ledger.get("groups", {}).items()}
        job.succeeded = {(role, index) for role, index in job.succeeded if index < sizes.get(role, index + 1)}
        job.succeeded |= stored_slots(body, "succeeded")
        for slot in (stored_slots(body, "succeeded") - stored_slots(before, "succeeded")) & job.last_pods.keys():
            job.credited.add(job.last_pods[slot]["metadata"]["uid"])
            self._check_success(job, job.last_pods[slot])
        self._check_charge(job, before)
        if (usage := ledger.get("usage")) and usage != (old_usage := ledger_of(before).get("usage")):
            self._check_usage(body, old_usage or {}, usage)

    def _check_usage(self, job, old, new):
        lifetime = (parse_time(new["countedUntil"]) - parse_time(new["countedFrom"])).total_seconds()
        adds_up = abs(sum(new.get("seconds", {}).values()) - lifetime) < 0.25
        pairs = [(old.get(unit, {}), new.get(unit, {})) for unit in ("seconds", "gpuSeconds")]
        grows = all(after.get(bucket, 0) >= amount for before, after in pairs for bucket, amount in before.items())
        self.require(adds_up and grows, Invariant.USAGE, f"{_name(job)} went from {old} to {new}")

    def _check_success(self, job, pod):
        """The kubelet may say that it stopped the pod only after the success is stored, so both events lead here."""
        uid = pod["metadata"]["uid"]
        false_success = uid in job.credited and uid in job.interrupted
        self.require(not false_success, Invariant.NO_FALSE_SUCCESS, f"{_name(pod)} counted as a success")

    def _check_charge(self, job, before):
        ledger, old, new = ledger_of(job.body), spending(before), spending(job.body)
        failed_now = ledger.get("failedByIncident") and not jobs.outcome(before)
        blamed = ledger["incidents"][-1]["first"].get("pod") if new[0] > old[0] or failed_now else None
        pod = next((pod for pod in job.last_pods.values() if _name(pod) == blamed), None)
        if pod is None or any("waiting" not in state for state in _states(pod, ours=False)):
            return
        gave_up = any(state.get("terminated", {}).get("exitCode") for state in _states(pod, ours=True))
        stopped = pod["metadata"]["uid"] in job.interrupted or pod["status"].get("reason")
        was_free = new[1] == old[1] < _free_disruptions(job.body)
        unfair = was_free or (gave_up and not stopped)
        self.require(not unfair, Invariant.NO_UNFAIR_RETRY, f"{blamed} never ran, and its job paid for it")

    def _observe_pod(self, type_, job, pod):
        uid = pod["metadata"]["uid"]
        with suppress(KeyError, ValueError):  # A test may have spoilt the pod's labels.
            job.last_pods[slot_of(pod)] = pod
        if _is_interrupted(pod):
            job.interrupted.add(uid)
            self._check_success(job, pod)
        if type_ == "ADDED":
            rerun = jobs.outcome(job.body) or slot_of(pod) in job.succeeded
            self.require(not rerun, Invariant.NO_RERUN, f"{_name(pod)} was created after its work was over")
            attempt = jobs.env(pod).get("SHUNTER_ATTEMPT")
            # Pods that restart in place outlive their first attempt, so the fake ranks check their processes instead.
            joins_in_place = "inPlace" in ledger_of(job.body)
            for other in job.live_pods.values():
                same_attempt = joins_in_place or jobs.env(other).get("SHUNTER_ATTEMPT") == attempt
                apart = slot_of(other) != slot_of(pod) and same_attempt
                self.require(apart, Invariant.ONE_LIVE_POD, f"{_name(pod)} was created while {_name(other)} lived")
            job.live_pods[uid] = pod
        elif type_ == "DELETED" or has_ended(pod):
            job.live_pods.pop(uid, None)

    def check_end(self, uid, outcome, spent):
        """Compare a job's last state with what the test did to it."""
        job = self._jobs[uid].body
        status = f"{job['kind']} {_name(job)} has {job.get('status')}"
        self.require(jobs.outcome(job) == outcome, Invariant.RIGHT_END, f"expected {outcome}, but {status}")
        self.require(spending(job) == spent, Invariant.RETRIES, f"expected {spent}, not {spending(job)}: {status}")

    def leftovers(self):
        """What should be gone once the operator has caught up."""
        left = [
            f"{resource.kind} {_name(child)}"
            for resource, child in self._children.values()
            if not _may_stay(resource, child, self._owner_of(child))
        ]
        for job in self._jobs.values():
            ttl = job.body["spec"].get("runPolicy", {}).get("ttlSecondsAfterFinished")
            if ttl is not None and jobs.outcome(job.body) and not job.deleted:
                left.append(f"{job.body['kind']} {_name(job.body)}")
        return left


def _may_stay(resource, child, job):
    if job is None or job.deleted:
        return False
    if not jobs.outcome(job.body):
        return True
    default = "Running" if job.body["kind"] == TRAIN_JOBS.kind else "None"
    policy = job.body["spec"].get("runPolicy", {}).get("cleanPodPolicy", default)
    return policy == "None" or (policy == "Running" and (resource != PODS or has_ended(child)))
