"""Kueue's objects: one test's queue, with its flavors and priorities."""

from shunter.informers.resources import Resource
from tests.support.jobs import condition
from tests.support.node.cluster import TEST_LABEL
from tests.support.waiting import wait_for

API = "kueue.x-k8s.io/v1beta2"
WORKLOADS = Resource(API, "Workload", "workloads")
LOCAL_QUEUES = Resource(API, "LocalQueue", "localqueues")
CLUSTER_QUEUES = Resource(API, "ClusterQueue", "clusterqueues", namespaced=False)
FLAVORS = Resource(API, "ResourceFlavor", "resourceflavors", namespaced=False)
TOPOLOGIES = Resource(API, "Topology", "topologies", namespaced=False)
PRIORITY_CLASSES = Resource(API, "WorkloadPriorityClass", "workloadpriorityclasses", namespaced=False)

QUEUE = "training"
GPU = "nvidia.com/gpu"
# Every pod asks for this much, so a quota can be given as a number of pods.
POD_MILLICPUS = 10


class Queue:
    """A LocalQueue and its ClusterQueue. What is cluster-scoped is named after the namespace."""

    def __init__(self, namespace):
        self.namespace = namespace
        self._api = namespace.cluster.api
        self._created = []

    def create(self, *, pods, flavors=None, name=QUEUE, **spec):
        """Each flavor gets quota for `pods` pods, and no GPU. `spec` adds to the ClusterQueue's."""
        self._flavors = flavors or [self.flavor("default")]
        selector = {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}
        spec = {"namespaceSelector": selector, "resourceGroups": self._resource_groups(pods), **spec}
        self._name = self._create(CLUSTER_QUEUES, "queue", {"spec": spec})
        self.namespace.create({"metadata": {"name": name}, "spec": {"clusterQueue": self._name}}, LOCAL_QUEUES)
        self.namespace.wait_for_condition(LOCAL_QUEUES, name, "Active")

    def set_quota(self, *, pods):
        self._api.patch(CLUSTER_QUEUES, None, self._name, {"spec": {"resourceGroups": self._resource_groups(pods)}})

    def flavor(self, name, **spec):
        return self._create(FLAVORS, name, {"spec": spec})

    def topology(self, *node_labels):
        return self._create(TOPOLOGIES, "topology", {"spec": {"levels": [{"nodeLabel": each} for each in node_labels]}})

    def priority_class(self, value):
        return self._create(PRIORITY_CLASSES, f"priority-{value}", {"value": value})

    def wait_until_unused(self):
        def unused():
            found = self._api.get(CLUSTER_QUEUES, None, self._name)
            assert condition(found, "Active"), found
            assert found["status"].get("reservingWorkloads", 0) == 0, found["status"]
            return True

        wait_for(unused, "the quota to be free")

    def delete(self):
        for resource, name in reversed(self._created):
            self._api.delete(resource, None, name)

    def _resource_groups(self, pods):
        quota = [{"name": "cpu", "nominalQuota": f"{pods * POD_MILLICPUS}m"}, {"name": GPU, "nominalQuota": "0"}]
        flavors = [{"name": flavor, "resources": quota} for flavor in self._flavors]
        return [{"coveredResources": ["cpu", GPU], "flavors": flavors}]

    def _create(self, resource, suffix, body):
        name = f"{self.namespace}-{suffix}"
        self._api.create(resource, None, {"metadata": {"name": name, "labels": {TEST_LABEL: "true"}}, **body})
        self._created.append((resource, name))
        return name
