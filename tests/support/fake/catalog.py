"""The resources that the fake server knows."""

from shunter.informers.resources import (
    CONFIG_MAPS,
    EVENTS,
    LEASES,
    NAMESPACES,
    NODES,
    PODS,
    SECRETS,
    SERVICES,
    Resource,
)

V1_JOBS = tuple(
    Resource("kubeflow.org/v1", kind, f"{kind.lower()}s")
    for kind in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")
)
PYTORCH_JOBS = V1_JOBS[0]
TRAIN_JOBS = Resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs")
JOBS = (*V1_JOBS, TRAIN_JOBS)
RUNTIMES = (
    Resource("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes"),
    Resource("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False),
)
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
BUILT_IN = (
    PODS,
    SERVICES,
    CONFIG_MAPS,
    SECRETS,
    EVENTS,
    NAMESPACES,
    NODES,
    LEASES,
    AUTOSCALERS,
    CLAIMS,
    Resource("v1", "ServiceAccount", "serviceaccounts"),
    Resource("rbac.authorization.k8s.io/v1", "Role", "roles"),
    Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False),
)
INSTALLED = (*BUILT_IN, *JOBS, *RUNTIMES)

# Absent until a test installs them.
VOLCANO_POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
COSCHEDULING_POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
KAI_POD_GROUPS = Resource("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")


def is_custom(resource):
    return resource not in BUILT_IN


def has_status(resource):
    return resource in (PODS, SERVICES, NODES, AUTOSCALERS, CLAIMS) or (
        is_custom(resource) and resource not in RUNTIMES
    )


def has_generation(resource):
    return resource == PODS or is_custom(resource)


def group_list(resources):
    groups = {}
    for api_version in dict.fromkeys(resource.api_version for resource in resources if "/" in resource.api_version):
        name, version = api_version.split("/")
        groups.setdefault(name, []).append({"groupVersion": api_version, "version": version})
    return {"kind": "APIGroupList", "groups": [{"name": name, "versions": each} for name, each in groups.items()]}


def discovery_document(api_version, resources):
    entries = []
    for resource in resources:
        entry = {"name": resource.plural, "kind": resource.kind, "namespaced": resource.namespaced}
        entries.append(entry | {"verbs": ["create", "delete", "get", "list", "patch", "update", "watch"]})
        if has_status(resource):
            entries.append(entry | {"name": f"{resource.plural}/status", "verbs": ["get", "patch", "update"]})
    return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": entries}
