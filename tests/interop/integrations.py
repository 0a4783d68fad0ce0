"""Waits for a Kueue that we may not restart to notice our CRDs."""

from shunter.sandbox.admin import NAMESPACES
from tests.interop.manifests import KINDS, OTHER_V1_KINDS, Manifests
from tests.interop.submitted_job import SubmittedJob
from tests.support.node.host import ClusterError
from tests.support.waiting import wait_for

# Kueue looks for a missing CRD every two minutes.
TIMEOUT_SECONDS = 180


def wait_for_integrations(cluster):
    """Call this before the operator starts, so that a job which Kueue passes over gets no pods."""
    namespace = cluster.new_namespace("integrations")
    try:
        for kind in KINDS + OTHER_V1_KINDS:
            _wait_for_a_workload(namespace, Manifests(kind, "probe", namespace))
    except TimeoutError as error:
        raise ClusterError(
            f"Kueue queues no {kind}. Switch that integration on, and restart Kueue. ({error})"
        ) from None
    finally:
        namespace.clear()
        cluster.api.delete(NAMESPACES, None, namespace)


def _wait_for_a_workload(namespace, manifests):
    if manifests.runtime:
        namespace.create(manifests.runtime)
    job = SubmittedJob(namespace, manifests.job)
    wait_for(lambda: job.get() or namespace.kubectl.apply(manifests.job), "Kueue to accept the job", TIMEOUT_SECONDS)
    wait_for(job.workloads, "a Workload", TIMEOUT_SECONDS)
