"""What a rollback does to a job that inherits its settings and runs under the agent. docs/install.md promises this."""

from tests.support.jobs import pod_specs, pytorch_job
from tests.support.waiting import wait_for
from tests.upgrade.deployment import Deployment
from tests.upgrade.releases import PRESENT, RELEASES
from tests.upgrade.training import Training

# A restart in place keeps the pod's UID, so the file that orders an exit has to go once it has been obeyed.
SCRIPT = """
echo "attempt ${SHUNTER_ATTEMPT:-unknown}"
until [ -s "exit-$POD_UID" ]; do sleep 0.2; done
rm "exit-$POD_UID"
exit 1
"""


def test_a_job_that_has_restarted_in_place_runs_on_after_a_rollback(install_release, namespace, tmp_path):
    manifest = pytorch_job(workers=1, namespace=namespace)
    for spec in pod_specs(manifest):
        uid = {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}
        spec["containers"][0] |= {"command": ["sh", "-c", SCRIPT], "env": [uid]}
    namespace.kubectl("annotate", "namespace", namespace, "shunter.dev/profile=resilient")

    def logs():
        return [namespace.logs(name).splitlines() for name in ("mnist-master-0", "mnist-worker-0")]

    def wait_for_attempt(number):
        wait_for(lambda: all(f"attempt {number}" in log for log in logs()), f"attempt {number} in both pods")
        job.wait_until_running()

    with Deployment(namespace, tmp_path) as deployment:
        deployment.roll_out(PRESENT)
        job = Training(namespace, manifest)
        job.wait_until_running()
        wait_for_attempt(0)
        job.crash()
        wait_for_attempt(1)
        (master, worker), before = job.pods(), job.ledger()
        assert {"inPlace", "inheritedSettings"} <= before.keys()

        deployment.roll_out(install_release(RELEASES[0]))
        assert [pod["metadata"]["uid"] for pod in job.pods()] == [pod["metadata"]["uid"] for pod in (master, worker)]
        namespace.delete("Pod", "mnist-worker-0")
        job.wait_until_running(without=worker)

        # The job is still managed, with its counters, but under scope pod and without an agent in its new pod.
        after = job.ledger()
        assert (after["attempt"], after["restarts"]["Crash"], len(after["incidents"])) == (1, 1, 2)
        assert not {"inPlace", "inheritedSettings"} & after.keys()
        assert job.pods()[1]["spec"]["containers"][0]["command"] == ["sh", "-c", SCRIPT]

        deployment.roll_out(PRESENT)
        job.wait_until_running()
        assert "inheritedSettings" not in job.ledger()
        assert job.pods()[0]["metadata"]["uid"] == master["metadata"]["uid"]
        assert [line for line in logs()[0] if line.startswith("attempt")] == ["attempt 0", "attempt 1"]
