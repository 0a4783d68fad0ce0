"""Kubernetes' own rules for names, labels and annotations, which no schema states."""

import re
from collections.abc import Iterator

from shunter.controller.api.values import JsonObject, Problem, is_dns_label

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_WORD_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_MAX_ANNOTATION_BYTES = 256 << 10


def metadata_problems(metadata: JsonObject) -> Iterator[Problem]:
    """`metadata` already conforms to its schema."""
    name, namespace = metadata.get("name"), metadata.get("namespace")
    if not name:
        yield Problem("metadata.name", "is required")
    elif len(name) > 253 or not re.fullmatch(_DNS_NAME, name):
        yield Problem("metadata.name", "use only a-z, 0-9 and '-', with a letter or digit at each end")
    if namespace and not is_dns_label(namespace):
        yield Problem("metadata.namespace", "use at most 63 of a-z, 0-9 and '-', with a letter or digit at each end")
    yield from label_problems(metadata, "metadata")


def label_problems(metadata: JsonObject, path: str) -> Iterator[Problem]:
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    for section, entries in (("labels", labels), ("annotations", annotations)):
        for key in entries:
            if not _is_key(key.lower() if section == "annotations" else key):
                yield Problem(f"{path}.{section}[{key}]", f"a key is an optional DNS name and '/', then {_WORD_RULE}")
    for key, value in labels.items():
        if value and not re.fullmatch(_WORD, value):
            yield Problem(f"{path}.labels[{key}]", f"a label's value is {_WORD_RULE}")
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield Problem(f"{path}.annotations", f"may hold at most {_MAX_ANNOTATION_BYTES >> 10} KiB")


def _is_key(key: str) -> bool:
    prefix, slash, word = key.rpartition("/")
    return bool(re.fullmatch(_WORD, word) and (not slash or (len(prefix) <= 253 and re.fullmatch(_DNS_NAME, prefix))))
