"""The chart does not bring the TrainJob CRD to a cluster where that would crash Kueue."""

import pytest

from shunter.controller.kinds.registry import KINDS
from shunter.sandbox.admin import CRDS
from shunter.sandbox.control_plane import ControlPlane
from tests.support.helm import CHART, Helm
from tests.support.other_crds import JOBSET, KUEUE, remove_crd

TRAINJOB_CRD = "trainjobs.trainer.kubeflow.org"
KUEUE_API = "kueue.x-k8s.io/v1beta2/Workload"
TRAINER = "trainer.kubeflow.org/v1alpha1"
REMEDIES = (
    "Install JobSet's real CRD",
    "Remove trainer.kubeflow.org/trainjob",
    "kinds.trainjob=false",
    "crds.allowKueueWithoutJobSet=true",
)


def values(*, trainjob=True, **crds):
    """CRDs are slow to render and to apply, so there are as few as can be."""
    kinds = {kind.lower(): False for kind in KINDS} | {"jaxjob": True, "trainjob": trainjob}
    crds = {"skip": ["jaxjobs", "trainingruntimes", "clustertrainingruntimes"], **crds}
    return {"image": {"repository": "example.com/shunter"}, "kinds": kinds, "crds": crds}


def is_refused(result):
    if result.returncode:
        assert [remedy for remedy in REMEDIES if remedy not in result.stderr] == [], result.stderr
    return bool(result.returncode)


@pytest.mark.parametrize(
    ("served", "chosen", "refused"),
    [
        ([KUEUE_API], {}, True),
        (["kueue.x-k8s.io/v1beta1"], {}, True),
        ([KUEUE_API, TRAINER, f"{TRAINER}/ClusterTrainingRuntime"], {}, True),
        ([KUEUE_API, TRAINER, f"{TRAINER}/TrainJob"], {}, False),
        (["kueue.x-k8s.io/v1beta2", TRAINER], {}, False),
        ([KUEUE_API, "jobset.x-k8s.io/v1alpha2/JobSet"], {}, False),
        ([KUEUE_API], {"allowKueueWithoutJobSet": True}, False),
        ([KUEUE_API], {"install": False}, False),
        ([KUEUE_API], {"skip": ["trainjobs"]}, False),
    ],
)
def test_a_render_as_by_argo_cd_is_refused_only_if_it_would_add_the_crd(helm, served, chosen, refused):
    flags = [f"--api-versions={api}" for api in served]

    assert is_refused(helm.run("template", "shunter", CHART, *flags, values=values(**chosen))) == refused


def test_helm_refuses_the_first_trainjob_crd_and_no_later_upgrade(tmp_path):
    with ControlPlane(tmp_path) as plane:
        helm = Helm(plane.kubeconfig)

        def deploy(**chosen):
            return helm.run("upgrade", "--install", "shunter", CHART, values=values(**chosen))

        plane.install_crds([KUEUE])
        assert is_refused(deploy())
        assert not is_refused(deploy(trainjob=False))
        assert is_refused(deploy())
        assert not plane.api.find(CRDS, None, TRAINJOB_CRD)

        plane.install_crds([JOBSET])
        assert not is_refused(deploy())
        assert plane.api.find(CRDS, None, TRAINJOB_CRD)

        remove_crd(plane.api, JOBSET["metadata"]["name"])
        assert not is_refused(deploy())
