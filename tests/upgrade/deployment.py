"""One namespace's operator and the cluster's CRDs, switched between versions as a roll-out would."""

from prometheus_client.parser import text_string_to_metric_families

from shunter.sandbox.admin import CRDS
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.support.operator_process import OperatorProcess
from tests.support.waiting import wait_for

JOB_KINDS = ("PyTorchJob", "TrainJob")


def apply_crds(cluster, crds):
    for crd in crds:
        name = crd["metadata"]["name"]
        if stored := cluster.api.find(CRDS, None, name):
            cluster.api.patch(CRDS, None, name, {"spec": dict.fromkeys(stored["spec"]) | crd["spec"]})
        else:
            cluster.control_plane.install_crds([crd])


class Deployment:
    def __init__(self, namespace, folder):
        self.namespace = namespace
        self.operator = None
        self._log = folder / "operator.log"
        # Pods keep the URL that they were started with, so every version must listen at the same address.
        address = f"{LOOPBACK}:{free_port()}"
        self._flags = [
            "--status-server=true",
            f"--status-server-bind-address={address}",
            f"--status-server-url=https://{address}",
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.operator:
            self.operator.kill()
            # pytest shows this only when a test fails.
            print(*self._log.read_text().splitlines()[-60:], sep="\n")

    def roll_out(self, version):
        """Apply a version's CRDs and replace the operator."""
        apply_crds(self.namespace.cluster, version.crds)
        self.replace_operator(version)

    def replace_operator(self, version):
        """Return once the new operator has looked at the jobs."""
        cluster, env = self.namespace.cluster, {"MY_POD_NAMESPACE": self.namespace}
        if self.operator:
            assert self.operator.stop() == 0
        self.operator = OperatorProcess(
            cluster.operator_kubeconfig, self._log, [self.namespace], self._flags, env, program=version.shunter
        )
        self.operator.start()
        self.wait_until_idle()

    def wait_until_idle(self):
        jobs = sum(len(self.namespace.objects(kind)) for kind in JOB_KINDS)

        def is_idle():
            families = text_string_to_metric_families(self.operator.metrics())
            values = {sample.name: sample.value for family in families for sample in family.samples}
            done, added = values["workqueue_work_duration_seconds_count"], values["workqueue_adds_total"]
            return done == added >= jobs

        wait_for(is_idle, "the operator to empty its queue")
