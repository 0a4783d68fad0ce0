"""Pods that look as if they had succeeded, although the kubelet stopped them for going over a storage limit.

If such a pod exits 0 on SIGTERM, its status shows nothing of the eviction. Only an Event does. Events can be lost, so
finding none proves nothing; but one that names the pod's UID is proof.
"""

from dataclasses import replace as evolve

from msgspec.structs import replace

from shunter.controller.api.owned_objects import Pod
from shunter.controller.planning.pod_status import EVICTED
from shunter.controller.planning.snapshot import ReadEvictions, Snapshot


def eviction_reads(snapshot: Snapshot) -> tuple[ReadEvictions, ...]:
    """One read covers all the pods with a storage limit whose success the ledger has yet to record."""

    def is_unrecorded(pod: Pod) -> bool:
        if (place := snapshot.job.locate(pod.labels)) is None:
            return False
        record = snapshot.state.ledger.group(place.group)
        recorded = place.position in record.succeeded or place.position in record.abandoned
        return not recorded and pod.generation >= record.generation_of(place.position)

    pods = (*snapshot.pods, *snapshot.deleted_pods.values()) if snapshot.state.active else ()
    uids = frozenset(pod.uid for pod in pods if pod.has_storage_limit and is_unrecorded(pod))
    return (ReadEvictions(uids),) if uids else ()


def with_evictions(snapshot: Snapshot, reads: tuple[ReadEvictions, ...]) -> Snapshot:
    """Give each evicted pod the status that the kubelet writes when such a pod exits with an error."""
    messages = {uid: message for read in reads for uid, message in snapshot.result_of(read, dict[str, str]()).items()}
    if not messages:
        return snapshot

    def amended(pod: Pod) -> Pod:
        return replace(pod, phase="Failed", reason=EVICTED, message=messages[pod.uid]) if pod.uid in messages else pod

    deleted = {uid: amended(pod) for uid, pod in snapshot.deleted_pods.items()}
    return evolve(snapshot, pods=list(map(amended, snapshot.pods)), deleted_pods=deleted)
