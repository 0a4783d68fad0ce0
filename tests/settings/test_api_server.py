"""A namespace's profile, from its annotation to the pods that the real API server admits."""

from base64 import b64decode

from shunter.controller.kinds.agent_archive import agent_archive
from shunter.informers.resources import CONFIG_MAPS
from shunter.sandbox.processes import LOOPBACK, free_port
from tests.settings.described import job_of
from tests.support.jobs import IMAGE, pod_specs, training_runtime
from tests.support.waiting import wait_for

RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
PLAIN_POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "plain"}}


def restricted(body):
    for spec in pod_specs(body):
        spec["containers"][0]["securityContext"] = RESTRICTED
    return body


def test_jobs_in_a_restricted_namespace_inherit_its_profile_and_get_the_agent(manual_namespace, start_operator):
    namespace, address = manual_namespace, f"{LOOPBACK}:{free_port()}"
    namespace.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    namespace.kubectl("annotate", "namespace", namespace, "shunter.dev/profile=resilient")
    plain = PLAIN_POD | {"spec": {"containers": [{"name": "a", "image": IMAGE}]}}
    dry_run = ("create", "--dry-run=server", "--filename=-")
    wait_for(lambda: "PodSecurity" in namespace.kubectl.run(*dry_run, input=plain).stderr, "the level to be enforced")
    flags = ("--status-server=true", f"--status-server-bind-address={address}", "--job-default=checkpoint-signal=USR1")
    start_operator(namespace, *flags, env={"MY_POD_NAMESPACE": namespace})

    namespace.create(restricted(training_runtime(namespace=namespace)))
    namespace.create(job_of("TrainJob", name="v2", namespace=namespace))
    namespace.create(restricted(job_of(namespace=namespace)))

    wait_for(lambda: len(namespace.pods()) == 6, "the pods of both jobs")
    assert {pod["metadata"]["annotations"]["shunter.dev/agent"] for pod in namespace.pods().values()} == {"in-place"}
    for kind, name in (("TrainJob", "v2"), ("PyTorchJob", "mnist")):
        assert b64decode(namespace.get(CONFIG_MAPS, f"{name}-agent")["binaryData"]["agent.pyz"]) == agent_archive()
        assert namespace.get(kind, name)["status"]["shunter"]["inheritedSettings"] == [
            {"source": f"namespace {namespace}", "settings": {"profile": "resilient"}},
            {"source": "the operator", "settings": {"checkpoint-signal": "USR1"}},
        ]

    namespace.patch("TrainJob", "v2", {"spec": {"suspend": True}})
    wait_for(lambda: namespace.get(CONFIG_MAPS, "v2-agent") is None, "a suspended job to give its agent up")
