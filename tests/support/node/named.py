"""A cluster that the user names, such as kind."""

import base64
import json
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

from shunter.informers.resources import PODS
from shunter.sandbox.credentials import write_kubeconfig
from shunter.sandbox.programs import ensure_programs
from tests.support.node.cluster import CLIENTS, TEST_LABEL, ContainerCluster
from tests.support.node.host import ClusterError, run

TESTER = "shunter-e2e-tester"


class NamedCluster(ContainerCluster):
    # Not kubeflow-system, which may hold someone's work.
    release_namespace = "shunter-e2e"

    def __init__(self, kubeconfig, operator_image, training_image, users_kubeconfig):
        super().__init__(kubeconfig, operator_image, kubeconfig.with_name("report"))
        self._training_image = training_image
        self._users_kubeconfig = users_kubeconfig

    def outside(self):
        return nullcontext()

    def kill(self, pod):
        """The nearest thing that the API offers: the pod and its token go at once, and SIGKILL follows SIGTERM."""
        self.api.delete(PODS, pod["metadata"]["namespace"], pod["metadata"]["name"], gracePeriodSeconds="0")

    def with_python(self, template):
        for container in template["spec"]["containers"]:
            container["image"] = self._training_image
        return template

    def how_to_look(self):
        kubectl = f"kubectl --kubeconfig {self._users_kubeconfig}"
        return [
            f"look:    {kubectl} get pytorchjobs,trainjobs,events --all-namespaces",
            f"logs:    {self.report}",
            f"remove:  {kubectl} delete namespaces,crds,clusterroles,clusterrolebindings --selector {TEST_LABEL}",
        ]

    def label_for_removal(self, release):
        """Label what the release has outside its namespace, so that one command removes it all."""
        selector = f"--selector=app.kubernetes.io/instance={release.name},app.kubernetes.io/name=shunter"
        self.kubectl("label", "--overwrite", "crds,clusterroles,clusterrolebindings", selector, f"{TEST_LABEL}=true")


@contextmanager
def named_cluster(kubeconfig, operator_image, training_image):
    """The tests' clients take a token, which a user's kubeconfig may lack, so a service account stands in."""
    program = ensure_programs(*CLIENTS)["kubectl"]

    def kubectl(*arguments):
        return run(program, f"--kubeconfig={kubeconfig}", "--namespace=default", *arguments, timeout=120)

    server = json.loads(kubectl("config", "view", "--minify", "--flatten", "--output=json"))["clusters"][0]["cluster"]
    if "certificate-authority-data" not in server:
        raise ClusterError(f"{kubeconfig} names no certificate authority for its cluster, and the tests need one.")
    folder = Path(tempfile.mkdtemp(prefix="shunter-e2e-"))
    (folder / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    remove_tester = ("delete", "serviceaccount,clusterrolebinding", TESTER, "--ignore-not-found")
    kubectl(*remove_tester)
    try:
        kubectl("create", "serviceaccount", TESTER)
        kubectl(
            "create", "clusterrolebinding", TESTER, "--clusterrole=cluster-admin", f"--serviceaccount=default:{TESTER}"
        )
        token = kubectl("create", "token", TESTER, "--duration=1h").strip()
        ours = write_kubeconfig(folder / "kubeconfig", server["server"], folder / "ca.crt", token)
        yield NamedCluster(ours, operator_image, training_image, kubeconfig)
    finally:
        kubectl(*remove_tester)
