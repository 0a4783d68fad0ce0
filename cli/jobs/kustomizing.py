"""Reading a kustomization's folder as `kubectl apply -k` does, with the sandbox's own kubectl."""

import os
import subprocess
from collections.abc import Iterable

from shunter.cli.local_cluster import download_programs
from shunter.cli.manifests import Manifest, ManifestError, read_manifests
from shunter.cli.manifests.reading import parse_manifests

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def read_or_build(paths: Iterable[str], *, recursive: bool) -> list[Manifest]:
    """Build each folder that has a kustomization, and read any other path as usual."""
    manifests = []
    for path in paths:
        manifests += _build(path) if _is_kustomization(path) else read_manifests([path], recursive=recursive)
    return manifests


def _is_kustomization(path: str) -> bool:
    # Unlike Path.is_file, this does not raise for a name that is too long or a folder that we may not read.
    return path != "-" and any(map(os.path.isfile, (f"{path}/{name}" for name in _FILE_NAMES)))


def _build(folder: str) -> list[Manifest]:
    built = subprocess.run(
        [download_programs()["kubectl"], "kustomize", "--", folder], capture_output=True, check=False
    )
    if built.returncode:
        raise ManifestError(
            folder, None, " ".join(built.stderr.decode(errors="replace").removeprefix("error:").split())
        )
    # The name says that line numbers are those of this output.
    return parse_manifests(built.stdout, f"<kubectl kustomize {folder}>")
