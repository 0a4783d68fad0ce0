"""Where a v2beta1 job's description differs from a v1 job's.

MPI Operator runs the launcher as a batch Job, so `runPolicy` applies to the launcher alone, with a batch Job's meaning.
We create the launcher's pod ourselves, and keep that meaning.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from shunter.controller.api.description import (
    JOB_BUDGET,
    Dependency,
    Group,
    Job,
    PodFailureAction,
    PodFailureDecision,
    PodRevision,
    ReplicaId,
)
from shunter.controller.api.kind import Context
from shunter.controller.api.ledger import Cause, Failure
from shunter.controller.api.owned_objects import POSITION_LABEL, ObjectKey, Pod
from shunter.controller.api.settings import RestartScope
from shunter.controller.api.values import JsonObject, parse_count
from shunter.controller.frameworks.mpi_v2beta1 import LAUNCHER, OPERATOR_NAME, WORKER, MpiV2beta1
from shunter.controller.kinds.v1 import kind as v1
from shunter.controller.kinds.v1 import labels
from shunter.informers.resources import Resource

BATCH_JOBS = Resource("batch/v1", "Job", "jobs")
EVICTED = "MPIJobEvicted"
_DEFAULT_BACKOFF_LIMIT = 6


def describe(body: JsonObject, context: Context) -> Job:
    mpi, job = v1.describe_within_limits(MpiV2beta1, body, context)
    # A batch Job's deadline runs from its creation. A restart of the whole job would set a group's clock back.
    late_deadline = mpi.launcher_waits and job.settings.restart_scope is RestartScope.POD

    def amended(group: Group) -> Group:
        group = replace(group, render_pod=partial(_render_pod, mpi, group.name, group.render_pod))
        if group.name == WORKER:
            return replace(group, budget=WORKER, pod_failure_policy=partial(_worker_failure_policy, mpi))
        return replace(
            group,
            pod_failure_policy=lambda failure, pod: PodFailureDecision(PodFailureAction.COUNT),
            after=[Dependency(WORKER, complete=False)] if mpi.launcher_waits else (),
            deadline=job.deadline if late_deadline else None,
            exempt_from_clean_up=True,
        )

    return replace(
        job,
        groups=list(map(amended, job.groups)),
        locate=partial(_locate, mpi),
        selector=_job_labels(mpi),
        former_owner=ObjectKey(BATCH_JOBS, mpi.launcher),
        running_awaits_all=True,
        budgets={JOB_BUDGET: _DEFAULT_BACKOFF_LIMIT, **job.budgets},
        deadline=None if late_deadline else job.deadline,
        ttl_deletes_job=False,
    )


def _worker_failure_policy(mpi: MpiV2beta1, failure: Failure, pod: Pod | None) -> PodFailureDecision:
    if mpi.workload.settings.restart_scope is not RestartScope.POD:
        return PodFailureDecision(PodFailureAction.COUNT)
    if pod and pod.reason == "Evicted":
        return PodFailureDecision(PodFailureAction.FAIL_GROUP, EVICTED, "The kubelet evicted a worker")
    # It is for the launcher to decide whether training can go on without a worker that has crashed.
    crashed = failure.cause is Cause.CRASH
    return PodFailureDecision(PodFailureAction.FAIL_INDEX if crashed else PodFailureAction.IGNORE)


def _job_labels(mpi: MpiV2beta1) -> dict[str, str]:
    return {labels.OPERATOR: OPERATOR_NAME, labels.JOB: mpi.workload.ref.name}


def _render_pod(
    mpi: MpiV2beta1, role: str, render: Callable[[int, PodRevision], JsonObject], index: int, revision: PodRevision
) -> JsonObject:
    pod = render(index, revision)
    pod_labels = pod["metadata"]["labels"]
    del pod_labels[labels.ROLE]
    pod_labels |= _job_labels(mpi) | {labels.JOB_ROLE: role.lower()}
    # Kueue places pods by this index. A launcher that trains takes the first, and the workers move up by one.
    if role == WORKER:
        pod_labels |= {labels.INDEX: str(index + mpi.launcher_trains), POSITION_LABEL: str(index)}
    elif mpi.launcher_trains:
        pod_labels[labels.INDEX] = "0"
    if role == LAUNCHER:
        # Scripts find the launcher by the labels that its batch Job would give it.
        pod_labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), mpi.launcher)
    return pod


def _locate(mpi: MpiV2beta1, pod_labels: Mapping[str, str]) -> ReplicaId | None:
    role, index = pod_labels.get(labels.JOB_ROLE), parse_count(pod_labels.get(labels.INDEX))
    if role == LAUNCHER.lower():
        return ReplicaId(LAUNCHER, 0)
    # Our own label still holds after an edit to runLauncherAsWorker. The pods of MPI Operator lack it.
    position = parse_count(pod_labels.get(POSITION_LABEL))
    if position is None and index is not None and index >= mpi.launcher_trains:
        position = index - mpi.launcher_trains
    return ReplicaId(WORKER, position) if role == WORKER.lower() and position is not None else None
