"""How `spec.trainer` reaches the ranks of an MPI job, and the warning for what does not."""

import os
import shutil
import subprocess

import pytest

from tests.trainjob.manifests import container_of, describe, mpi_runtime, role, runtime, variables

# Like sshd, this starts the remote command without the caller's variables. The command runs on this machine.
REMOTE_SHELL = """\
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$HOME/remote" OMPI_MCA_plm_rsh_agent="$0" /bin/sh -c "$*"
"""
MINE = [{"name": "MINE", "value": "1"}]
UNLABELLED = runtime(role("node"), role("launcher"), policy={"mpi": {}})


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI's mpirun is not on the PATH")
def test_open_mpi_hands_the_jobs_variables_to_a_remote_rank_beside_those_of_its_own_option(tmp_path):
    env = [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "token", "optional": True}}},
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "WORDS", "value": "a b;c"},
        {"name": "LEVEL", "value": "from the job"},
    ]
    launcher = container_of(describe(mpi_runtime(), trainer={"env": env}), "launcher-0")
    given = {
        name: value.replace("/etc/mpi", str(tmp_path)) for name, value in variables(launcher) if isinstance(value, str)
    }
    (tmp_path / "remote").mkdir()
    (tmp_path / "hostfile").write_text("worker.invalid slots=1\n")
    (tmp_path / "ssh").write_text(REMOTE_SHELL)
    (tmp_path / "ssh").chmod(0o755)
    here = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "OMPI_MCA_plm_rsh_agent": str(tmp_path / "ssh"),
        "OMPI_MCA_plm_rsh_args": "-q",
        "PRTE_MCA_plm_ssh_agent": str(tmp_path / "ssh"),
        "PRTE_MCA_plm_ssh_args": "-q",
        "POD_IP": "the launcher's",
        "OTHER": "other",
    }
    options = ["--allow-run-as-root", "-x", "OTHER", "-x", "LEVEL=from the option"]
    command = ["mpirun", *options, "sh", "-c", 'echo "$WORDS|$LEVEL|$OTHER|$POD_IP"']

    result = subprocess.run(command, env=given | here, capture_output=True, text=True, timeout=60, check=False)

    assert result.stdout == "a b;c|from the option|other|\n", result.stderr


@pytest.mark.parametrize("base", [mpi_runtime(), UNLABELLED], ids=["labelled", "unlabelled"])
def test_the_launcher_and_the_workers_get_the_jobs_variables(base):
    job = describe(base, trainer={"env": MINE})
    assert variables(container_of(job)) == [("MINE", "1")]
    assert {("MINE", "1"), ("OMPI_MCA_mca_base_env_list_internal", "MINE")} <= set(
        variables(container_of(job, "launcher-0"))
    )


SIZES = {"numNodes": 2, "numProcPerNode": 2}
WARNINGS = {
    "mpi uses the sizes and the variables": (UNLABELLED, SIZES | {"env": MINE}, None),
    "but not the command": (UNLABELLED, SIZES | {"command": ["mpirun"]}, "spec.trainer.command has"),
    "workers that train beside the launcher get the resources": (
        runtime(role("node"), role("launcher"), policy={"mpi": {"runLauncherAsNode": True}}),
        {"resourcesPerNode": {"limits": {"cpu": 1}}},
        None,
    ),
    "torch uses nothing": (
        runtime(role("node"), policy={"torch": {}}),
        {"numNodes": 2, "env": MINE},
        "spec.trainer.env, spec.trainer.numNodes have",
    ),
}


@pytest.mark.parametrize(("base", "asked", "named"), WARNINGS.values(), ids=WARNINGS)
def test_without_a_trainer_role_the_warning_names_only_the_fields_that_have_no_effect(base, asked, named):
    endings = [event.message.partition(", so ")[2] for event in describe(base, trainer=asked).warnings]
    assert endings == ([f"{named} no effect"] if named else [])
