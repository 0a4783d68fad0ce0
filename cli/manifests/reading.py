"""From file names to objects: folders, standard input and Lists."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from shunter.cli.manifests.manifest import MAX_FILE_BYTES, Manifest, ManifestError, ParseError
from shunter.cli.manifests.parsing import ParsedDocument, decode, parse_documents

SUFFIXES = (".json", ".yaml", ".yml")


def read_manifests(paths: Iterable[str], *, recursive: bool = False) -> list[Manifest]:
    """Return the objects, of any kind, in files and folders; `-` is standard input. Raises ManifestError."""
    return [manifest for path in paths for file in files_at(path, recursive) for manifest in read_file(file)]


def files_at(path: str, recursive: bool = False) -> list[str]:
    if path.startswith(("http://", "https://")):
        raise ManifestError(path, None, "only files are read; download it, or pipe it in and give '-'")
    try:
        if path == "-" or not Path(path).is_dir():
            return [path]
        entries = sorted(Path(path).rglob("*") if recursive else Path(path).iterdir())
        files = [str(entry) for entry in entries if entry.name.endswith(SUFFIXES) and not entry.is_dir()]
    except OSError as error:
        raise ManifestError(path, None, str(error.strerror)) from None
    if not files:
        raise ManifestError(path, None, f"this folder has no file that ends in {', '.join(SUFFIXES)}")
    return files


def read_file(path: str) -> list[Manifest]:
    try:
        if path == "-":
            return parse_manifests(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "<stdin>")
        with Path(path).open("rb") as file:
            return parse_manifests(file.read(MAX_FILE_BYTES + 1), path)
    except OSError as error:
        raise ManifestError(path, None, str(error.strerror)) from None


def parse_manifests(data: bytes, file: str) -> list[Manifest]:
    if len(data) > MAX_FILE_BYTES:
        raise ManifestError(file, None, f"larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    try:
        documents = [document for document in parse_documents(decode(data)) if document.value is not None]
        return [manifest for document in documents for manifest in _objects(document, file)]
    except ParseError as error:
        advice = "; pipe in the output of `kubectl kustomize`" if Path(file).stem == "kustomization" else ""
        raise ManifestError(file, error.line, error.cause + advice) from None


def _objects(document: ParsedDocument, file: str) -> Iterator[Manifest]:
    body, place, remarks = document
    if not isinstance(body, dict):
        raise ParseError(place.line, "not a Kubernetes object: expected a mapping with apiVersion and kind")
    for key in ("apiVersion", "kind"):
        if not isinstance(body.get(key), str) or not body[key]:
            raise ParseError(place.find(key), f"{key} is missing, or is not text")
    if "items" not in body:
        yield Manifest(body, file, place, remarks)
        return
    if not isinstance(body["items"], list | None):
        raise ParseError(place.find("items"), "items must be a list of objects")
    for index, item in enumerate(body["items"] or ()):
        if isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion"):
            item = item | {"apiVersion": body["apiVersion"], "kind": body["kind"].removesuffix("List")}
        item_place = place.within["items"].within[str(index)]
        if isinstance(item, dict) and "items" in item:
            raise ParseError(item_place.line, "a List cannot hold another List")
        yield from _objects(ParsedDocument(item, item_place, remarks if index == 0 else []), file)
