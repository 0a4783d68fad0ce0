"""OpenShift admits only the users of a namespace's range, and chooses one for a container that names none."""

import pytest

from shunter.informers.resources import Resource
from tests.frameworks.lifecycle.scene import running
from tests.frameworks.rendering import SMALL
from tests.support.fake.cluster import FakeCluster
from tests.support.jobs import pod_specs, v1_job

CONSTRAINTS = Resource("security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", False)
LOCKED_DOWN = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
NON_ROOT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


@pytest.mark.parametrize(("kind", "pod"), [("PyTorchJob", "j-worker-0"), ("MPIJob", "j-launcher")])
@pytest.mark.parametrize(
    ("openshift", "own", "added"),
    [
        (False, {}, NON_ROOT | {"runAsUser": 65532}),
        (True, {}, {}),
        (True, NON_ROOT, NON_ROOT),
        (True, {"runAsUser": 1000710001, "privileged": True}, {"runAsUser": 1000710001}),
    ],
)
async def test_our_init_container_has_a_fixed_user_only_outside_openshift(kind, pod, openshift, own, added):
    cluster, job = FakeCluster(), v1_job(kind, "j", SMALL[kind])
    if openshift:
        cluster.install(CONSTRAINTS)
    for spec in pod_specs(job):
        spec["containers"][0]["securityContext"] = own

    async with running(job, cluster=cluster):
        [container] = cluster.pod(pod)["spec"]["initContainers"]

    assert container["securityContext"] == LOCKED_DOWN | added
