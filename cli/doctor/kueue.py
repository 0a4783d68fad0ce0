"""What Shunter's CRDs do to Kueue, which starts an integration as soon as its kind is served."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import yaml

from shunter.cli.doctor.cluster import CRDS, Cluster, NotCheckedError
from shunter.cli.doctor.deployments import NAME_LABEL
from shunter.cli.doctor.findings import Finding, Status, listed
from shunter.controller.api.values import JsonObject
from shunter.controller.api.well_known import QUEUE_LABEL
from shunter.controller.frameworks.mpi_v2beta1 import MpiV2beta1
from shunter.controller.kinds.registry import KINDS
from shunter.controller.kinds.v1.status import has_ended
from shunter.informers.errors import ForbiddenError
from shunter.informers.resources import CONFIG_MAPS, Resource

JOBSETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
_KUEUE = "kueue.x-k8s.io"
_TRAINJOB_INTEGRATION = "trainer.kubeflow.org/trainjob"
_MPIJOB_INTEGRATION = "kubeflow.org/mpijob"
_CRASH = "exits every two minutes, and the cluster refuses new pods while it is down"


@dataclass(frozen=True, slots=True)
class _Configuration:
    source: str
    integrations: list[object]
    manages_jobs_without_queue_name: bool


async def check_kueue(cluster: Cluster) -> AsyncIterator[Finding]:
    if not await cluster.has_group(_KUEUE):
        yield Finding(Status.OK, "Passed", "Kueue is not installed")
        return
    if await cluster.serves(JOBSETS):
        if (crd := await cluster.find(CRDS, None, "jobsets.jobset.x-k8s.io")) and _is_stub(crd):
            yield Finding(
                Status.WARNING,
                "JobSetStub",
                "The JobSet CRD is a stub. It keeps Kueue running, but JobSet's chart would not replace it, and "
                "JobSets would not work",
                "Apply JobSet's real CRD over it, with `kubectl apply --server-side --force-conflicts`.",
            )
        return
    has_crd = await cluster.serves(KINDS["TrainJob"].resource)
    if not has_crd and "TrainJob" not in await cluster.kinds():
        return
    remedy = (
        f"Install JobSet's real CRD, or remove {_TRAINJOB_INTEGRATION} from integrations.frameworks in Kueue's "
        "configuration and restart Kueue." + ("" if has_crd else " Or install Shunter with kinds.trainjob=false.")
    )
    try:
        configuration = await _configuration(cluster)
    except (ForbiddenError, NotCheckedError) as error:
        risk = f"There is no JobSet CRD. Beside the TrainJob CRD, Kueue in its default configuration {_CRASH}"
        raise NotCheckedError(f"{risk}. Its configuration could not be read: {error}", remedy) from None
    if _TRAINJOB_INTEGRATION in configuration.integrations:
        when = "Beside the TrainJob CRD" if has_crd else "Once the TrainJob CRD is installed"
        message = f"{configuration.source} turns Kueue's TrainJob integration on, and there is no JobSet CRD"
        yield Finding(Status.PROBLEM, "KueueWithoutJobSet", f"{message}. {when}, Kueue {_CRASH}", remedy)
    else:
        yield Finding(
            Status.NOTE,
            "KueueTrainJobOff",
            f"There is no JobSet CRD, which is safe while {configuration.source} keeps the TrainJob integration off",
            "" if has_crd else "The chart cannot see that, so install it with crds.allowKueueWithoutJobSet=true.",
        )


def _is_stub(crd: JsonObject) -> bool:
    schemas = (version["schema"]["openAPIV3Schema"] for version in crd["spec"]["versions"])
    return not any(
        "replicatedJobs" in each.get("properties", {}).get("spec", {}).get("properties", {}) for each in schemas
    )


async def check_mpijob_v2beta1(cluster: Cluster) -> AsyncIterator[Finding]:
    v1, v2beta1 = KINDS["MPIJob"].resource, MpiV2beta1.resource()
    if "MPIJob" not in await cluster.kinds() or not await cluster.serves(v1) or await cluster.serves(v2beta1):
        return
    yield Finding(
        Status.NOTE,
        "V2beta1NotServed",
        "MPIJob is served as v1 only, so manifests for MPI Operator are refused, and Kueue queues no MPIJob",
        "To serve v2beta1 too, set crds.mpijobV2beta1=true.",
    )
    if not await cluster.has_group(_KUEUE):
        return
    try:
        configuration, unread = await _configuration(cluster), None
    except (ForbiddenError, NotCheckedError) as error:
        configuration, unread = _Configuration("", [_MPIJOB_INTEGRATION], manages_jobs_without_queue_name=False), error
    if _MPIJOB_INTEGRATION not in configuration.integrations:
        return
    takes_all = configuration.manages_jobs_without_queue_name
    jobs = await cluster.list(v1, None if takes_all else QUEUE_LABEL)
    if names := [f"{job['metadata']['namespace']}/{job['metadata']['name']}" for job in jobs if not has_ended(job)]:
        which = (
            "with manageJobsWithoutQueueName, even those with no queue label" if takes_all else "by their queue label"
        )
        yield Finding(
            Status.WARNING,
            "KueueWouldStopMPIJobs",
            f"Once v2beta1 is served, Kueue takes these unfinished MPIJobs ({which}) and stops them: {listed(names)}",
            "Keep crds.mpijobV2beta1=false until they have ended.",
        )
    if unread:
        raise unread


async def _configuration(cluster: Cluster) -> _Configuration:
    """Read the ConfigMap that Kueue's Deployment mounts, whose name depends on how Kueue was installed."""
    for deployment in await cluster.visible_deployments():
        if deployment.has_image("kueue") or deployment.has_labels({NAME_LABEL: "kueue"}):
            volumes = deployment.pod_spec.get("volumes", ())
            for name in filter(None, (volume.get("configMap", {}).get("name") for volume in volumes)):
                config_map = await cluster.find(CONFIG_MAPS, deployment.namespace, name) or {}
                for text in config_map.get("data", {}).values():
                    if found := _parse(text, f"ConfigMap {deployment.namespace}/{name}"):
                        return found
    await cluster.require_all_deployments()
    raise NotCheckedError(
        "no Deployment of Kueue mounts a readable Configuration", "Look at integrations.frameworks in it yourself."
    )


def _parse(text: str, source: str) -> _Configuration | None:
    try:
        document = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return None
    if not isinstance(document, dict) or not str(document.get("apiVersion")).startswith(f"config.{_KUEUE}/"):
        return None
    integrations = document.get("integrations") or {}
    # With no list, Kueue runs only its integration for batch Jobs.
    if not isinstance(integrations, dict) or not isinstance(frameworks := integrations.get("frameworks") or [], list):
        return None
    return _Configuration(source, frameworks, document.get("manageJobsWithoutQueueName") is True)
