"""The real Kueue, installed from its released manifests, with its manager as a process on this machine."""

import base64
import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from shunter.informers.resources import CONFIG_MAPS, SECRETS
from shunter.sandbox.admin import CRDS
from shunter.sandbox.processes import LOOPBACK, Process, free_port, http_status
from tests.interop.service_accounts import kubeconfig_of
from tests.support.cluster import Kubectl, Namespace
from tests.support.node.host import ClusterError
from tests.support.waiting import wait_for

NAMESPACE = "kueue-system"
CONFIG_MAP, CONFIG_KEY = "kueue-manager-config", "controller_manager_config.yaml"
V1_INTEGRATIONS = [f"kubeflow.org/{kind}" for kind in ("pytorchjob", "tfjob", "xgboostjob", "paddlejob", "jaxjob")]


@dataclass(frozen=True)
class KueueFolder:
    """The files that the user brings. docs/testing.md says where each comes from."""

    program: Path
    manifests: Path
    jobset_manifests: Path

    @classmethod
    def at(cls, folder):
        files = [folder.absolute() / name for name in ("manager", "manifests.yaml", "jobset-manifests.yaml")]
        if missing := [file.name for file in files if not file.is_file()]:
            raise ClusterError(f"{folder} lacks {', '.join(missing)}. docs/testing.md says what belongs there.")
        return cls(*files)

    def jobset_crds(self):
        return [each for each in _read(self.jobset_manifests) if each["kind"] == "CustomResourceDefinition"]


class Kueue:
    """It runs with its own service account, makes its own certificates, and serves on loopback only."""

    def __init__(self, cluster, files, folder):
        self.namespace = Namespace(cluster, NAMESPACE)
        self.process = None
        self._cluster = cluster
        self._files = files
        self._folder = folder
        self._webhook_port = free_port()
        self._health_address = f"{LOOPBACK}:{free_port()}"
        self._certificates = folder / "kueue-certificates"
        self._objects = _read(files.manifests)
        [config_map] = (each for each in self._objects if each["metadata"]["name"] == CONFIG_MAP)
        self.default_config = yaml.safe_load(config_map["data"][CONFIG_KEY])
        self.default_frameworks = self.default_config["integrations"]["frameworks"]
        self._settings = {}

    def install(self):
        # An APIService that nothing serves would break discovery for every client.
        objects = [self._for_this_machine(each) for each in self._objects if each["kind"] != "APIService"]
        # The objects are in several namespaces, so kubectl must not be given one.
        kubectl = Kubectl(self._cluster.kubectl_path, self._cluster.kubeconfig, namespace="")
        kubectl("create", "--validate=false", "-f", "-", input={"apiVersion": "v1", "kind": "List", "items": objects})

    def start(self, **settings):
        """Start it, or start it again. `settings` replace top-level keys of its default configuration."""
        self.stop()
        self._settings = settings
        _wait_for_crds(self._cluster)
        config = self.default_config | settings
        # The chart and `shunter doctor` read the configuration where a cluster keeps it.
        self.namespace.patch(CONFIG_MAPS, CONFIG_MAP, {"data": {CONFIG_KEY: yaml.safe_dump(config)}})
        path = self._folder / "kueue-config.json"
        path.write_text(json.dumps(config | self._settings_outside_a_pod()))
        kubeconfig = kubeconfig_of(self.namespace, "kueue-controller-manager", self._folder)
        command = [self._files.program, f"--config={path}", f"--kubeconfig={kubeconfig}", "--zap-log-level=2"]
        self.process = Process("Kueue", command, self._folder / "kueue.log", env={}, cwd=self._folder)
        self.process.wait_until(self._mount_certificates, "Kueue to make its certificates")
        self.process.wait_until(self.is_ready, "Kueue to be ready")

    def stop(self):
        # After SIGTERM it gives up its Lease, so the next start need not wait for that to expire.
        if self.process:
            self.process.stop()

    @contextmanager
    def configured(self, **settings):
        """Run with more settings for a while."""
        before = self._settings
        try:
            self.start(**before | settings)
            yield self
        finally:
            self.start(**before)

    def is_ready(self):
        return http_status(self._health_address, "/readyz") == 200

    def wait_for_log(self, *words):
        """Wait for one line with all these words. Kueue may take two minutes to notice a new CRD."""

        def logged():
            return any(all(word in line for word in words) for line in self.process.log.read_text().splitlines())

        self.process.wait_until(logged, f"Kueue to log {words}")

    def _settings_outside_a_pod(self):
        return {
            "health": {"healthProbeBindAddress": self._health_address},
            "metrics": {"bindAddress": f"{LOOPBACK}:{free_port()}"},
            "webhook": {"host": LOOPBACK, "port": self._webhook_port, "certDir": str(self._certificates)},
            "leaderElection": self.default_config["leaderElection"] | {"resourceNamespace": NAMESPACE},
            # The visibility server would write its certificate into /visibility, which no setting changes.
            "featureGates": {"VisibilityOnDemand": False},
        }

    def _mount_certificates(self):
        """Do what the kubelet would: Kueue writes its certificates into a Secret, and waits to see them as files."""
        data = self.namespace.get(SECRETS, "kueue-webhook-server-cert").get("data", {})
        self._certificates.mkdir(mode=0o700, exist_ok=True)
        # Kueue goes on as soon as tls.crt exists, so that file comes last.
        for name in ("tls.key", "tls.crt") if data else ():
            (self._certificates / name).write_bytes(base64.b64decode(data[name]))
        return bool(data)

    def _for_this_machine(self, body):
        """Send webhook calls to our process, and start no pod in its place."""
        clients = [webhook["clientConfig"] for webhook in body.get("webhooks", ())]
        if conversion := body.get("spec", {}).get("conversion", {}).get("webhook"):
            clients.append(conversion["clientConfig"])
        for client in clients:
            client["service"]["port"] = self._webhook_port
        if body["kind"] == "Service" and body["metadata"]["name"] == "kueue-webhook-service":
            body["spec"] = {"type": "ExternalName", "externalName": LOOPBACK}
        if body["kind"] == "Deployment":
            body["spec"]["replicas"] = 0
        return body


def _wait_for_crds(cluster):
    def established():
        conditions = (crd["status"]["conditions"] or () for crd in cluster.api.list(CRDS))
        return all(("Established", "True") in ((one["type"], one["status"]) for one in each) for each in conditions)

    wait_for(established, "every CRD to be established")


def _read(path):
    return [each for each in yaml.load_all(path.read_text(), yaml.CSafeLoader) if each]
