"""What the API server would refuse beyond the schema: bad metadata, and what the CRDs' own rules forbid."""

import re
from collections.abc import Iterator

from shunter.controller.api.values import JsonObject, Problem, is_dns_label
from shunter.controller.crds.runtime import NODE_NEEDS_NO_INJECTION
from shunter.controller.crds.schema import DNS_LABEL, NOT_A_HOST_NAME
from shunter.controller.crds.trainjob import ENV_NOT_PATCHABLE, MAX_NAME_LENGTH, NAME_TOO_LONG, NOT_A_URI, URI_PATTERN
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP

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


def lone_trainjob_problems(body: JsonObject) -> Iterator[Problem]:
    """`body` conforms to its schema."""
    name, spec = body["metadata"]["name"], body["spec"]
    if not re.fullmatch(DNS_LABEL, name):
        yield Problem("metadata.name", NOT_A_HOST_NAME)
    if len(name) > MAX_NAME_LENGTH:
        yield Problem("metadata.name", NAME_TOO_LONG)
    for section, initializer in spec.get("initializer", {}).items():
        if (uri := initializer.get("storageUri")) and not re.fullmatch(URI_PATTERN, uri):
            yield Problem(f"spec.initializer.{section}.storageUri", NOT_A_URI)
    pods = "spec.runtimePatches.trainingRuntimeSpec.template.spec.replicatedJobs.template.spec.template.spec"
    for section in ("containers", "initContainers"):
        for path, container in _along(body, f"{pods}.{section}".split("."), ""):
            if "env" in container and container["name"] in CONTAINER_OF_STEP.values():
                yield Problem(f"{path}.env", ENV_NOT_PATCHABLE)


def lone_runtime_problems(body: JsonObject) -> Iterator[Problem]:
    """`body` conforms to its schema."""
    for path, target in _along(body, ["spec", "mlPolicy", "torch", "envInjection", "targets"], ""):
        if "node" in target["containerNames"]:
            yield Problem(f"{path}.containerNames", NODE_NEEDS_NO_INJECTION)


def _along(value: JsonObject | list[JsonObject], steps: list[str], path: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield what lies at the end of the steps, through every item of every list on the way."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _along(item, steps, f"{path}[{index}]")
    elif not steps:
        yield path.removeprefix("."), value
    elif steps[0] in value:
        yield from _along(value[steps[0]], steps[1:], f"{path}.{steps[0]}")
