"""What users install is whole, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from shunter.controller.kinds.agent_archive import agent_archive
from shunter.sandbox.processes import Process
from tests.support.operator_process import OperatorProcess

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
SOURCE = ("agent", "cli", "controller", "informers", "metrics", "queue", "sandbox")

JOB = """
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: installed}
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: pytorch
              image: ignored
              command: [python, -c, "import shunter.queue; print(*shunter.queue.__path__)"]
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def source_files(root):
    files = (path for folder in SOURCE for path in (root / folder).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in files if "__pycache__" not in path.parts and path.name[0] != "."}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that git would take from the working tree, committed elsewhere, so that builds leave no trace here."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    env = {"PATH": os.environ["PATH"], "EMAIL": "tests@example.com"}
    for command in (["init"], ["add", "."], ["-c", "user.name=tests", "commit", "--message=Snapshot"]):
        run("git", *command, cwd=folder, env=env)
    return folder


def install(requirement, venv):
    """Install into a new environment that borrows this one's dependencies. Return the installed package's folder."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    # Python reads no .pth file in a folder that is added this way, so the checkout stays out of reach.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile")
    run(venv / "bin" / "python", "-m", "pip", "install", *offline, requirement, cwd=venv)
    return site / "shunter"


def test_pyproject_lists_every_package():
    folders = {path.parent for path in source_files(CHECKOUT)}

    assert sorted(PACKAGES) == sorted(".".join(("shunter", *folder.parts)) for folder in folders)


def test_a_wheel_built_from_the_source_archive_runs_a_job_in_its_own_sandbox(repository, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository, cwd=tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    package = install(wheel, tmp_path / "venv")
    assert source_files(package) == source_files(repository)

    command = [tmp_path / "venv" / "bin" / "shunter", "sandbox"]
    with Process("the sandbox", command, tmp_path / "log", cwd=tmp_path) as sandbox:
        sandbox.wait_until(lambda: "Ctrl-C" in sandbox.log.read_text(), "the sandbox to be ready")
        script = [line for line in sandbox.log.read_text().splitlines() if line.startswith("export ")]
        script += [
            "kubectl apply -f - >&2",
            "kubectl wait --for=condition=Succeeded pytorchjob/installed --timeout=120s >&2",
            "kubectl logs installed-master-0",
        ]
        output = run("sh", "-ec", "\n".join(script), input=JOB, env={"PATH": os.defpath, "HOME": tmp_path})

        assert output == f"{package / 'queue'}\n"
        assert sandbox.stop() == 0


def test_a_git_install_runs_a_job(repository, cluster, namespace, tmp_path):
    package = install(f"git+{repository.as_uri()}", tmp_path / "venv")
    assert source_files(package) == source_files(repository)
    zip_the_agent = "from shunter.controller.kinds.agent_archive import agent_archive; print(agent_archive().hex())"
    assert (
        bytes.fromhex(run(tmp_path / "venv" / "bin" / "python", "-c", zip_the_agent, cwd=tmp_path)) == agent_archive()
    )

    program = tmp_path / "venv" / "bin" / "shunter"
    operator = OperatorProcess(cluster.operator_kubeconfig, tmp_path / "log", [namespace], program=program)
    with operator.start().process:
        namespace.kubectl.apply(JOB)
        namespace.wait_for_condition("PyTorchJob", "installed", "Succeeded")
