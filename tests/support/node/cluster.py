"""A cluster that runs real containers: the built-in one, or one that the user names."""

import base64
import json
import re
from contextlib import suppress

from shunter.controller.crds import all_crds
from shunter.informers.resources import PODS, Resource
from shunter.sandbox.admin import NAMESPACES, SERVICE_ACCOUNTS, AdminClient, RefusedError
from shunter.sandbox.programs import ensure_programs
from tests.support.cluster import Kubectl, Namespace
from tests.support.helm import Helm
from tests.support.jobs import outcome, owner
from tests.support.waiting import wait_for

CLIENTS = ("kubectl", "helm", "prometheus")
# On every namespace that the tests make.
TEST_LABEL = "shunter.dev/e2e"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


class ContainerCluster:
    """`kubeconfig` is one that `write_kubeconfig` made. `report` is the folder for logs that should outlive pods."""

    def __init__(self, kubeconfig, operator_image, report):
        config = json.loads(kubeconfig.read_text())
        server = config["clusters"][0]["cluster"]
        self.server = server["server"]
        self.token = config["users"][0]["user"]["token"]
        self.authority = kubeconfig.with_name("ca.crt")
        self.authority.write_bytes(base64.b64decode(server["certificate-authority-data"]))
        self.api = AdminClient(self.server, self.authority, self.token)
        self.kubeconfig = kubeconfig
        self.kubectl_path = ensure_programs("kubectl")["kubectl"]
        self.kubectl = Kubectl(self.kubectl_path, kubeconfig)
        self.helm = Helm(kubeconfig)
        self.operator_image = operator_image
        self.report = report
        self.resources = {resource.kind: resource for resource in map(_resource_of, all_crds())}
        self._settled = []

    def new_namespace(self, hint="test", *, labels=None):
        prefix = re.sub("[^a-z0-9]+", "-", hint.lower())[:24].strip("-")
        metadata = {"generateName": f"{prefix}-", "labels": {TEST_LABEL: "true", **(labels or {})}}
        return self._usable(self.api.create(NAMESPACES, None, {"metadata": metadata})["metadata"]["name"])

    def ensure_namespace(self, name, *, labels=None):
        if not self.api.find(NAMESPACES, None, name):
            metadata = {"name": name, "labels": {TEST_LABEL: "true", **(labels or {})}}
            self.api.create(NAMESPACES, None, {"metadata": metadata})
        return self._usable(name)

    def save_logs(self, namespace):
        """Keep each container's log in the report, and return them by `pod.container`."""
        logs = {}
        for name, pod in namespace.pods().items():
            for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
                # A container that never started has no log.
                with suppress(RefusedError):
                    logs[f"{name}.{container['name']}"] = namespace.logs(name, container=container["name"])
        (self.report / namespace).mkdir(parents=True, exist_ok=True)
        for name, text in logs.items():
            (self.report / namespace / f"{name}.log").write_text(text)
        return logs

    def settle(self, namespace):
        """Leave the jobs, their events and their logs, but no pod. The operator must stop those of suspended jobs."""
        self.save_logs(namespace)
        suspended = set()
        for kind in (kind for kind in self.resources if kind.endswith("Job")):
            suspend = {"suspend": True} if kind == "TrainJob" else {"runPolicy": {"suspend": True}}
            for name, job in namespace.objects(kind).items():
                if not outcome(job):
                    suspended.add(namespace.patch(kind, name, {"spec": suspend})["metadata"]["uid"])

        def stopped():
            for name, pod in namespace.pods().items():
                if (owner(pod) or {}).get("uid") in suspended and pod["status"]["phase"] in ("Pending", "Running"):
                    assert "deletionTimestamp" in pod["metadata"], f"{name} runs on"
            return True

        wait_for(stopped, "the pods of suspended jobs to be deleted")
        namespace.delete(PODS, gracePeriodSeconds="1")
        self._settled.append(namespace)

    def check_pods_are_gone(self):
        """Once for all settled namespaces, so that no test waits for the one before it."""

        def gone():
            assert not [f"{namespace}/{pod}" for namespace in self._settled for pod in namespace.pods()]
            return True

        wait_for(gone, "the tests' pods to be gone")

    def _usable(self, name):
        wait_for(lambda: self.api.find(SERVICE_ACCOUNTS, name, "default"), "the namespace's service account")
        return Namespace(self, name)


def _resource_of(crd):
    spec, names = crd["spec"], crd["spec"]["names"]
    version = f"{spec['group']}/{spec['versions'][0]['name']}"
    return Resource(version, names["kind"], names["plural"], spec["scope"] == "Namespaced")
