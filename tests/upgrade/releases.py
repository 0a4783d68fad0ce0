"""The releases that the present code must stay compatible with, and how one is installed from git history."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

# The full hash of each release's commit, oldest first.
RELEASES = [
    "b0f1bad983a0b3d5f2fd024fbbf64af8abc8c7b3",  # 0.1.0
]

CHECKOUT = Path(__file__).resolve().parents[2]
PROBES = Path(__file__).with_name("probes")


class MissingHistoryError(Exception):
    """This copy of the project does not hold a release's commit."""


@dataclass(frozen=True)
class Install:
    """One version of Shunter: its files, and the `bin` folder of the virtual environment that holds it."""

    source: Path
    programs: Path

    @property
    def shunter(self):
        return self.programs / "shunter"

    @cached_property
    def crds(self):
        return list(yaml.load_all(output_of(self.shunter, "crds"), yaml.CSafeLoader))

    def probe(self, script, *arguments, input=""):  # noqa: A002
        """Run a script from probes/ with this version's Python, and return the JSON that it prints."""
        # With -E, a PYTHONPATH cannot put another version's code first.
        return json.loads(output_of(self.programs / "python", "-E", PROBES / script, *arguments, input=input))


PRESENT = Install(CHECKOUT, Path(sys.executable).parent)


def output_of(*command, input=""):  # noqa: A002
    result = subprocess.run(command, input=input, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{' '.join(map(str, command))}: {result.stdout}{result.stderr}"
    return result.stdout


def require_history(commit, repository=CHECKOUT):
    try:
        subprocess.run(["git", "cat-file", "-e", f"{commit}^{{tree}}"], cwd=repository, capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = error.stderr.decode().strip() if hasattr(error, "stderr") else "git is not installed"
        raise MissingHistoryError(
            f"The upgrade tests install commit {commit} from git history, and cannot read it here ({cause}). "
            "In a shallow clone, run `git fetch --unshallow`. In place of a source archive, use a full `git clone`."
        ) from None


def export_commit(commit, folder):
    """Write a commit's files into `folder`, and return it."""
    archive = folder.with_suffix(".tar")
    folder.mkdir()
    output_of("git", "-C", CHECKOUT, "archive", "--output", archive, commit)
    output_of("tar", "--extract", "--file", archive, "--directory", folder)
    return folder


def install(source, venv):
    """Install with the version's own pins, because the present code may have dropped a library that it needs."""
    uv = (sys.executable, "-m", "uv", "--quiet")
    pins = source / "requirements"
    output_of(*uv, "venv", "--python", sys.executable, venv)
    requirements = ("--requirements", pins / "runtime.txt", "--build-constraints", pins / "dev.txt")
    output_of(*uv, "pip", "install", "--python", venv, *requirements, source)
    return Install(source, venv / "bin")
