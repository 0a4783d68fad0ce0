"""Manifest files, read as `kubectl apply -f` reads them, with the line of every field."""

from shunter.cli.manifests.manifest import Manifest, ManifestError
from shunter.cli.manifests.reading import read_manifests

__all__ = ["Manifest", "ManifestError", "read_manifests"]
