"""Settings that the operator never sees: under a misspelt prefix, as a label, or on a template."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from shunter.controller.api.settings import PARSERS, PREFIX
from shunter.controller.api.values import JsonObject, Problem

_LONGEST_KEY = 100


def misplaced_settings(body: JsonObject) -> Iterator[Problem]:
    """`body` is a job or a runtime that conforms to its schema."""
    yield from misspelt_settings(body["metadata"])
    for path, metadata in _templates(body["spec"], "spec"):
        for section in ("annotations", "labels"):
            for key in metadata.get(section, ()):
                if name := _setting_meant_by(key):
                    message = f"has no effect on a template; put {PREFIX}{name} in the {body['kind']}'s own annotations"
                    yield Problem(f"{path}.{section}[{key}]", message)


def misspelt_settings(metadata: JsonObject) -> Iterator[Problem]:
    """An annotation that has our prefix is left to the operator's own checks."""
    for key in metadata.get("annotations") or ():
        if not key.startswith(PREFIX) and (name := _setting_meant_by(key)):
            yield Problem(f"metadata.annotations[{key}]", f"has no effect; did you mean {PREFIX}{name}?")
    for key in metadata.get("labels") or ():
        if name := _setting_meant_by(key):
            yield Problem(f"metadata.labels[{key}]", f"has no effect as a label; make {PREFIX}{name} an annotation")


def _setting_meant_by(key: str) -> str | None:
    # Words such as `profile` and `sidecars` are anybody's, so without a prefix only the longer names count.
    if key in PARSERS and "-" in key:
        return key
    words = key[:_LONGEST_KEY].lower()
    prefix, slash, name = words.rpartition("/")
    if not slash:
        prefix, name = "shunter", re.sub(r"^shunter[-_.]((dev|io)[-_.])?", "", words)
        if name == words:
            return None
    if not get_close_matches("shunter", prefix.split("."), cutoff=0.85):
        return None
    return next(iter(get_close_matches(name, PARSERS, n=1, cutoff=0.8)), None)


def _templates(value: object, path: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield the metadata of every template within a spec."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _templates(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key == "metadata" and isinstance(inner, dict):
                yield f"{path}.metadata", inner
            else:
                yield from _templates(inner, f"{path}[{key}]" if path.endswith("ReplicaSpecs") else f"{path}.{key}")
