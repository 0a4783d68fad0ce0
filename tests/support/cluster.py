"""The real cluster that tests share, and one test's view of it."""

import json
import os
import subprocess
from collections import Counter
from datetime import UTC, datetime

from shunter.informers.resources import EVENTS, PODS, SERVICES
from shunter.sandbox.admin import NAMESPACES, SERVICE_ACCOUNTS
from shunter.sandbox.credentials import write_kubeconfig
from shunter.sandbox.node.capabilities import MANUAL_ANNOTATION, NODE_NAME
from tests.support.waiting import wait_for

OPERATOR_USER = "operator"


class Kubectl:
    """The real kubectl. A call returns its output, and fails the test if kubectl fails."""

    def __init__(self, program, kubeconfig, namespace="default"):
        self.command = [
            str(program),
            f"--kubeconfig={kubeconfig}",
            f"--cache-dir={kubeconfig.parent / 'kubectl-cache'}",
            f"--namespace={namespace}",
        ]

    def __call__(self, *arguments, input=None):  # noqa: A002
        result = self.run(*arguments, input=input)
        assert result.returncode == 0, f"kubectl {' '.join(map(str, arguments))}: {result.stderr}"
        return result.stdout

    def run(self, *arguments, input=None):  # noqa: A002
        """Return the CompletedProcess, whatever the exit code. A dict as `input` is sent as JSON."""
        text = json.dumps(input) if isinstance(input, dict) else input or ""
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=120, check=False)

    def apply(self, manifest):
        return self("apply", "-f", "-", input=manifest)


def audit_flags(folder):
    """API server flags that record the operator's writes, for `Namespace.operator_writes`."""
    rule = {"level": "Metadata", "users": [OPERATOR_USER], "verbs": ["create", "update", "patch", "delete"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    (folder / "audit-policy.json").write_text(json.dumps(policy))
    return {"audit-policy-file": folder / "audit-policy.json", "audit-log-path": folder / "audit.log"}


class Cluster:
    def __init__(self, sandbox):
        self.control_plane = plane = sandbox.control_plane
        self.api = plane.api
        self.kubeconfig = plane.kubeconfig
        self.kubectl_path = sandbox.kubectl
        self.kubectl = Kubectl(sandbox.kubectl, plane.kubeconfig)
        self.resources = {resource.kind: resource for resource in sandbox.custom_resources}
        self.operator_kubeconfig = self.kubeconfig_for(plane.tokens[OPERATOR_USER])
        binding = {
            "metadata": {"name": OPERATOR_USER},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": OPERATOR_USER}],
        }
        self.api.request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)

    def kubeconfig_for(self, token, namespace="default"):
        plane = self.control_plane
        path = plane.folder / f"kubeconfig-{os.urandom(4).hex()}"
        return write_kubeconfig(path, plane.server, plane.authority.certificate, token, namespace)

    def new_namespace(self, *, manual=False, name=""):
        metadata = {"name": name, "generateName": "test-", "annotations": {MANUAL_ANNOTATION: str(manual).lower()}}
        name = self.api.create(NAMESPACES, None, {"metadata": metadata})["metadata"]["name"]
        wait_for(lambda: self.api.find(SERVICE_ACCOUNTS, name, "default"), "the namespace's service account")
        return Namespace(self, name)


class Namespace(str):
    """A namespace's name, with shortcuts to what is in it. `kind` is a Resource or the name of a custom kind."""

    def __new__(cls, cluster, name):
        self = super().__new__(cls, name)
        self.cluster = cluster
        self.kubectl = Kubectl(cluster.kubectl_path, cluster.kubeconfig, name)
        return self

    def __reduce__(self):
        return str, (str(self),)

    def _resource(self, kind):
        return {"Pod": PODS, "Service": SERVICES, **self.cluster.resources}.get(kind, kind)

    def create(self, manifest, kind=None):
        return self.cluster.api.create(self._resource(kind or manifest["kind"]), self, manifest)

    def get(self, kind, name):
        """Return the object, or None."""
        return self.cluster.api.find(self._resource(kind), self, name)

    def objects(self, kind, **query):
        """Return the objects by name."""
        return {item["metadata"]["name"]: item for item in self.cluster.api.list(self._resource(kind), self, **query)}

    def patch(self, kind, name, body, subresource=None):
        return self.cluster.api.patch(self._resource(kind), self, name, body, subresource)

    def delete(self, kind, name=None, **query):
        self.cluster.api.delete(self._resource(kind), self, name, **query)

    def pods(self, **query):
        return self.objects(PODS, **query)

    def services(self, **query):
        return self.objects(SERVICES, **query)

    def events(self, name):
        return list(self.objects(EVENTS, fieldSelector=f"involvedObject.name={name}").values())

    def logs(self, pod, **query):
        return self.cluster.api.request("GET", PODS.path(self, pod, "log"), **query)

    def wait_for_status(self, kind, name, condition, what):
        """Return the object once `condition(status)` holds. A status that lacks what it reads has not got there."""

        def reached():
            found = self.get(kind, name)
            assert found, f"no {kind} {name}"
            try:
                holds = condition(found.get("status", {}))
            except LookupError:
                holds = False
            assert holds, json.dumps(found.get("status"))
            return found

        return wait_for(reached, f"{name}: {what}")

    def wait_for_condition(self, kind, name, condition_type):
        """Return the object once that condition is True."""

        def is_true(status):
            return any(each["type"] == condition_type and each["status"] == "True" for each in status["conditions"])

        return self.wait_for_status(kind, name, is_true, condition_type)

    def wait_for_phase(self, pod, phase):
        return self.wait_for_status(PODS, pod, lambda status: status["phase"] == phase, phase)

    def set_pod_status(self, name, exit_code=None):
        """Play the node for a manual pod: its containers run, or have all exited with `exit_code`."""

        def scheduled():
            pod = self.get(PODS, name)
            return pod if pod and pod["spec"].get("nodeName") == NODE_NAME else None

        pod = wait_for(scheduled, f"pod {name} to be scheduled")
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        running = exit_code is None
        ended = {"terminated": {"exitCode": exit_code, "startedAt": now, "finishedAt": now}}
        state = {"state": {"running": {"startedAt": now}} if running else ended, "ready": running, "restartCount": 0}
        status = {
            "phase": "Running" if running else "Failed" if exit_code else "Succeeded",
            "startTime": now,
            "conditions": [{"type": "Ready", "status": str(running)}],
            "containerStatuses": [
                {"name": container["name"], "image": container["image"], "imageID": "", **state}
                for container in pod["spec"]["containers"]
            ],
        }
        return self.patch(PODS, name, {"status": status}, "status")

    def operator_writes(self, prefix=""):
        """Count the writes that operators have sent to names that start with `prefix`, from the audit log.

        Keys look like ("delete", "pods") or ("update", "pytorchjobs/status"). Refused requests count too.
        """
        *lines, _unfinished = (self.cluster.control_plane.folder / "audit.log").read_text().split("\n")
        writes = Counter()
        for entry in map(json.loads, lines):
            target = entry.get("objectRef", {})
            if target.get("namespace") == self and target.get("name", "").startswith(prefix):
                writes[entry["verb"], "/".join(filter(None, [target["resource"], target.get("subresource")]))] += 1
        return writes

    def clear(self):
        """Remove jobs, pods and Services at once. Deleting the namespace itself would cost a hundred requests."""
        for resource in (*self.cluster.resources.values(), SERVICES, PODS):
            if resource.namespaced:
                self.delete(resource, gracePeriodSeconds="0")
