"""The CRDs' rules for a TrainJob or a runtime alone, where the operator checks only the two together."""

import re
from collections.abc import Iterator

from shunter.controller.api.values import JsonObject, Problem
from shunter.controller.crds.definition import DNS_LABEL, NOT_A_HOST_NAME
from shunter.controller.crds.runtime import NODE_NEEDS_NO_INJECTION
from shunter.controller.crds.trainjob import ENV_NOT_PATCHABLE, MAX_NAME_LENGTH, NAME_TOO_LONG, NOT_A_URI, URI_PATTERN
from shunter.controller.kinds.trainjob.runtime_spec import CONTAINER_OF_STEP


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
