"""Jobs whose pods really run, until a test tells one to exit."""

import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit

from shunter.informers.resources import CONFIG_MAPS
from tests.support.jobs import env, outcome, owner_name, pytorch_job, role, train_job, training_runtime
from tests.support.waiting import wait_for

PODS_PER_JOB = 2
ERROR = "ValueError: bad sample"

# A pod starts in the cluster's folder, and waits there for a file that is named after its UID and holds an exit code.
_SCRIPT = f"""
until [ -s "exit-$POD_UID" ]; do sleep 0.2; done
read code < "exit-$POD_UID"
[ "$code" = 0 ] || echo "{ERROR}"
exit "$code"
"""


def _run_script(pod_template, **variables):
    [container] = pod_template["spec"]["containers"]
    container["command"] = ["sh", "-c", _SCRIPT]
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    container["env"].append({"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}})


def gang_job(name, *, retries, namespace="default", settings=None):
    """A PyTorchJob whose pods restart together."""
    settings = {"restart-scope": "job", "report-progress": "true", **(settings or {})}
    job = pytorch_job(
        name, workers=1, namespace=namespace, restart_policy="OnFailure", settings=settings, backoff_limit=retries
    )
    for role_name in ("Master", "Worker"):
        _run_script(role(job, role_name)["template"])
    return job


def runtime(*, retries, namespace="default", edition="first"):
    """A runtime whose pods are replaced one by one. Their variable EDITION tells its versions apart."""
    manifest = training_runtime(namespace=namespace, backoff_limit=retries)
    [node] = manifest["spec"]["template"]["spec"]["replicatedJobs"]
    _run_script(node["template"]["spec"]["template"], EDITION=edition)
    return manifest


def runtime_job(name, *, namespace="default"):
    return train_job(name, nodes=PODS_PER_JOB, namespace=namespace)


class Training:
    """Creates a job, and then plays the part of its training code."""

    def __init__(self, namespace, manifest):
        self.namespace = namespace
        self.kind = manifest["kind"]
        self.name = namespace.create(manifest)["metadata"]["name"]

    def get(self):
        return self.namespace.get(self.kind, self.name)

    def ledger(self):
        return self.get()["status"]["shunter"]

    def pods(self):
        return [pod for _, pod in sorted(self.namespace.pods().items()) if owner_name(pod) == self.name]

    def wait_until_running(self, without=None):
        """`without` is a pod that must have gone first."""

        def is_running():
            pods = self.pods()
            assert not without or without["metadata"]["uid"] not in [pod["metadata"]["uid"] for pod in pods]
            assert [pod["status"]["phase"] for pod in pods] == ["Running"] * PODS_PER_JOB, self.get().get("status")
            assert not any("deletionTimestamp" in pod["metadata"] for pod in pods)
            return self.get().get("status", {}).get("shunter", {}).get("phase") == "Running"

        wait_for(is_running, f"{self.name} to run")

    def wait_for_outcome(self):
        return wait_for(lambda: outcome(self.get()), f"{self.name} to end")

    def exit(self, pod, code):
        (self.namespace.cluster.control_plane.folder / f"exit-{pod['metadata']['uid']}").write_text(f"{code}\n")

    def crash(self, code=1):
        """Make the last pod fail, and return it."""
        pod = self.pods()[-1]
        self.exit(pod, code)
        return pod

    def finish(self):
        for pod in self.pods():
            self.exit(pod, 0)

    def report(self, percent, ca=None):
        """Report progress as the first pod would, and wait until it is stored. `ca` replaces the CA that it mounts."""
        pod = self.pods()[0]
        volumes = (volume["projected"]["sources"] for volume in pod["spec"]["volumes"] if "projected" in volume)
        mounted = next(
            sources
            for sources in ({kind: source for each in volume for kind, source in each.items()} for volume in volumes)
            if "audience" in sources.get("serviceAccountToken", {})
        )
        ca = ca or self.namespace.get(CONFIG_MAPS, mounted["configMap"]["name"])["data"]["ca.crt"]
        token = self._token(pod, mounted["serviceAccountToken"]["audience"])
        url = urlsplit(env(pod)["KUBEFLOW_TRAINER_SERVER_URL"])
        progress = {
            "lastUpdatedTime": "2030-01-02T03:04:05Z",
            "progressPercentage": percent,
            "estimatedRemainingSeconds": 600,
            "metrics": [{"name": "loss", "value": "0.5"}],
        }
        trust = ssl.create_default_context(cadata=ca)
        with closing(HTTPSConnection(url.netloc, context=trust, timeout=60)) as connection:
            body = json.dumps({"trainerStatus": progress})
            connection.request("POST", url.path, body, {"Authorization": f"Bearer {token}"})
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
        self.namespace.wait_for_status(
            self.kind, self.name, lambda status: status["trainerStatus"] == progress, f"{percent}%"
        )

    def _token(self, pod, audience):
        """The sandbox's node mounts nothing, so ask for the token as a kubelet does."""
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        request = {"spec": {"audiences": [audience], "boundObjectRef": bound}}
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/default/token"
        return self.namespace.cluster.api.request("POST", path, request)["status"]["token"]
