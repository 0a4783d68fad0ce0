"""The commands that docs/tutorial.md gives for a cluster, run as they stand, with a node that loses its power."""

import os
import re
import shlex
import subprocess

import yaml

from shunter.informers.resources import SECRETS
from tests.cli.commands import PROGRAMS
from tests.support.node.host import CHECKOUT
from tests.support.node.resilient import DEFAULT_TOLERATION, PATIENCE_SECONDS
from tests.support.node.workloads import spread_pods
from tests.support.runtimes import chart_runtimes, namespaced, pod_templates
from tests.support.waiting import wait_for

FOLDER = CHECKOUT / "examples" / "tutorial"


def follow(heading, namespace):
    """Run the commands between that heading and the next, and return what `shunter` printed."""
    section = (CHECKOUT / "docs" / "tutorial.md").read_text().partition(f". {heading}\n")[2].partition("\n#")[0]
    commands = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).replace("\\\n", "").splitlines()
    assert commands, f"docs/tutorial.md has no commands under {heading}"
    env, printed = os.environ | {"KUBECONFIG": str(namespace.cluster.kubeconfig)}, ""
    for program, command, *arguments in map(shlex.split, commands):
        if program == "kubectl":
            namespace.kubectl(command, *arguments)
        else:
            line = [PROGRAMS / program, command, "-n", namespace, *arguments]
            printed += subprocess.run(line, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return printed


def test_the_run_survives_a_lost_node(built_in, namespace, spare_node, monkeypatch):
    monkeypatch.chdir(FOLDER)
    runtime = namespaced(chart_runtimes()["torch-distributed"])
    template = built_in.with_python(spread_pods(pod_templates(runtime)["node"], "tutorial"))
    template["spec"]["tolerations"] = [DEFAULT_TOLERATION | {"effect": "NoExecute"}]
    namespace.create(runtime)
    volume = built_in.provide_volume(namespace, yaml.safe_load((FOLDER / "volume.yaml").read_text()))

    def status():
        return namespace.get("TrainJob", "tutorial")["status"]["shunter"]

    def resumed():
        logs = [namespace.kubectl.run("logs", name).stdout for name in namespace.pods()]
        return sum(bool(re.search(r"starts after step [1-9]\d*0\n", log)) for log in logs) == 3

    assert "tutorial" in follow("Run it on a cluster", namespace)
    wait_for((volume / "model.pt").exists, "the first checkpoint", PATIENCE_SECONDS)
    spare_node.kill()
    wait_for(lambda: status().get("attempt"), "the node to be given up", PATIENCE_SECONDS)
    wait_for(resumed, "every rank to resume from the checkpoint", PATIENCE_SECONDS)
    wait_for(lambda: status()["usage"]["bucket"] == "training", "a new step", PATIENCE_SECONDS)

    assert f"node {spare_node.name}) was disrupted (NodeLost)" in follow("Lose a node", namespace)
    assert (status()["restarts"], status().get("retries")) == ({"Disruption": 1}, None)

    follow("Clean up", namespace)
    wait_for(lambda: not built_in.api.list(SECRETS, namespace), "the folder to go with the job")
