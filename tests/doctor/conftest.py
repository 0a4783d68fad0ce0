"""An API server with no controllers and no CRDs. A Deployment there runs nothing, and the test sets its status."""

import json
from contextlib import ExitStack

import pytest

from shunter.cli.doctor.cluster import CRDS
from shunter.sandbox.admin import NAMESPACES
from shunter.sandbox.control_plane import ControlPlane
from shunter.sandbox.credentials import write_kubeconfig
from tests.cli.commands import invoke
from tests.doctor.objects import CLUSTER_ROLE_BINDINGS, DEPLOYMENTS, binding
from tests.support.other_crds import remove_crd

AUDITED = ("administrator", "newcomer", "tenant")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    rule = {"level": "Metadata", "users": AUDITED}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseComplete"], "rules": [rule]}
    (folder / "audit-policy.json").write_text(json.dumps(policy))
    flags = {"audit-policy-file": folder / "audit-policy.json", "audit-log-path": folder / "audit.log"}
    with ControlPlane(folder, api_server_flags=flags, users=AUDITED) as plane:
        plane.api.create(CLUSTER_ROLE_BINDINGS, None, binding("administrator", "cluster-admin"))
        for name in ("ops", "other"):
            plane.api.create(NAMESPACES, None, {"metadata": {"name": name}})
        yield plane


class Stage:
    """What a test adds to the cluster is removed after it."""

    def __init__(self, plane, undo):
        self.plane, self.api, self._undo = plane, plane.api, undo

    def add(self, resource, body, namespace="other"):
        self.api.create(resource, namespace, body)
        self._undo.callback(self.api.delete, resource, namespace, body["metadata"]["name"])

    def deploy(self, deployment, namespace="other", ready=0):
        self.add(DEPLOYMENTS, deployment, namespace)
        status = {"status": {"replicas": ready, "readyReplicas": ready}}
        self.api.patch(DEPLOYMENTS, namespace, deployment["metadata"]["name"], status, "status")

    def install(self, *crds):
        for name in (crd["metadata"]["name"] for crd in crds):
            self._undo.callback(lambda name=name: self.api.find(CRDS, None, name) and remove_crd(self.api, name))
        return self.plane.install_crds(crds)

    def run(self, *words, user="administrator", **options):
        plane = self.plane
        path = write_kubeconfig(plane.folder / user, plane.server, plane.authority.certificate, plane.tokens[user])
        return invoke("doctor", "--kubeconfig", path, *words, **options)

    def findings(self, check, *words, **options):
        """Return one check's findings, after seeing that the exit code fits the whole report."""
        result = self.run("-o", "json", *words, **options)
        report = json.loads(result.stdout)
        assert result.exit_code == {"problem": 6, "unchecked": 7}.get(report["status"], 0)
        findings = next(each for each in report["checks"] if each["name"] == check)["findings"]
        assert all(each["remedy"] for each in findings if each["status"] in ("warning", "unchecked", "problem"))
        return findings

    def verdicts(self, check, *words, **options):
        return [(each["status"], each["reason"]) for each in self.findings(check, *words, **options)]

    def verbs(self):
        """Return the verb of every request that `run` has sent. Each is logged before it is answered."""
        return [json.loads(line)["verb"] for line in (self.plane.folder / "audit.log").read_text().splitlines()]


@pytest.fixture
def stage(plane):
    with ExitStack() as undo:
        stage = Stage(plane, undo)
        yield stage
    assert set(stage.verbs()) <= {"get", "list"}, "the doctor must change nothing"
