"""`shunter sandbox`, as a user runs it."""

import os
import signal
import subprocess

import pytest

from tests.support.leftovers import processes_mentioning
from tests.support.operator_process import SHUNTER
from tests.support.waiting import wait_for

STUBBORN_POD = "trap '' TERM INT HUP; setsid sleep 600 & touch started; wait"


@pytest.fixture
def sandbox(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    command = [SHUNTER, "sandbox", "--no-operator"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        yield process
        process.kill()


def test_the_printed_lines_give_a_working_kubectl_and_ctrl_c_leaves_nothing(sandbox, tmp_path):
    exports = sandbox.stdout.readline() + sandbox.stdout.readline()
    script = f'{exports} kubectl get pytorchjobs && kubectl run p --image=ignored --command -- sh -c "$1"'
    subprocess.run(["sh", "-c", script, "sh", STUBBORN_POD], env={"PATH": os.defpath, "HOME": tmp_path}, check=True)
    wait_for((tmp_path / "started").exists, "the pod to start")
    wait_for(lambda: ["sleep", "600"] in processes_mentioning(tmp_path), "the pod to start its child")

    os.killpg(sandbox.pid, signal.SIGINT)

    assert sandbox.wait() == 0
    assert processes_mentioning(tmp_path) == []
    assert list(tmp_path.glob("shunter-sandbox-*")) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_during_start_up_leaves_no_process(sandbox, tmp_path, number):
    def api_server_runs():
        return any(command and command[0].endswith("kube-apiserver") for command in processes_mentioning(tmp_path))

    wait_for(api_server_runs, "the API server to start", timeout=280)

    sandbox.send_signal(number)

    assert sandbox.wait() == (0 if number == signal.SIGTERM else -number)
    wait_for(lambda: not processes_mentioning(tmp_path), "every process to end")


def test_a_folder_that_lacks_programs_is_named_with_what_it_lacks(tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)
    env = os.environ | {"SHUNTER_K8S_BIN": str(tmp_path)}

    result = subprocess.run([SHUNTER, "sandbox"], env=env, capture_output=True, text=True, check=False)

    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: SHUNTER_K8S_BIN names {tmp_path}, which lacks kube-apiserver, ")
