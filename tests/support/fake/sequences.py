"""The writes by which a kubelet ends a pod, in order. A test compares them with those recorded from a real one.

A real kubelet merges writes that follow each other closely, as the two of an eviction or a shutdown usually do. These
keep them apart, since that is the harder case: the exits show before anything says what caused them.
"""

from functools import partial

from tests.support.fake import pod_status

GAP_SECONDS = 0.3
"""Between two writes. It is long enough for the operator to sync the job in between."""
LOW_MEMORY = "The node was low on resource: memory."
SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
OVER_STORAGE_LIMIT = "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi."
PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"


def container_exit(container, exit_code, **details):
    return [
        partial(pod_status.exited, container=container, exit_code=exit_code, settle=False, **details),
        pod_status.settled,
    ]


def _stop(exit_code, reason=None, message="", *, disruption=False):
    def end(pod, now):
        # If the containers exit 0, the pod has Succeeded, and the kubelet leaves its reason out.
        status = pod_status.ended(pod, now, reason=reason if exit_code else None, message=message)
        return (
            pod_status.disrupted(pod | {"status": status}, now, "TerminationByKubelet", message)
            if disruption
            else status
        )

    return [partial(pod_status.stopped, exit_code=exit_code), end]


def eviction_by_pressure(exit_code):
    return _stop(exit_code, "Evicted", LOW_MEMORY, disruption=True)


def eviction_by_storage_limit(exit_code):
    return _stop(exit_code, "Evicted", OVER_STORAGE_LIMIT)


def shutdown(exit_code):
    return _stop(exit_code, "Terminated", SHUTDOWN, disruption=True)


def deletion(exit_code):
    """What follows a delete, or an eviction by API. The kubelet then removes the pod."""
    return _stop(exit_code)


def deadline(exit_code):
    failed = partial(pod_status.ended, reason="DeadlineExceeded", message=PAST_DEADLINE)
    return [partial(pod_status.stopped, exit_code=exit_code), failed]


def rejection(reason="UnexpectedAdmissionError"):
    return [partial(pod_status.rejected, reason=reason)]
