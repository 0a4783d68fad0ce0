"""Where what the operator adds to a pod meets what the user wrote: the pod is refused, or the user's entry is lost."""

import re
from collections.abc import Iterator
from typing import Any

from shunter.cli.checks.pod_validation import pod_refusals
from shunter.cli.checks.pods import RolePod, containers_by_path
from shunter.controller.api.values import JsonObject, Problem

_REFUSED = "the API server will refuse the pod"
_STEP = re.compile(r"\[([^]]*)]|([^.[]+)")


def collision_errors(pod: RolePod) -> Iterator[Problem]:
    """Say what is refused only because of the operator's additions."""
    own = set(pod_refusals(pod.written))
    for refusal in pod_refusals(pod.rendered):
        if refusal not in own:
            path = next((path for path in refusal.paths if _has(pod.written, path)), refusal.paths[0])
            yield pod.locate(Problem(path, f"with what the operator adds, {_REFUSED}: {refusal.message}"))
    replaced = {volume["name"] for _, volume in _replaced_volumes(pod)}
    for path, container in containers_by_path(pod.written["spec"]).items():
        for index, device in enumerate(container.get("volumeDevices", ())):
            if device["name"] in replaced:
                message = f"with what the operator adds, {_REFUSED}: {device['name']} is the operator's; rename yours"
                yield pod.locate(Problem(f"{path}.volumeDevices[{index}]", message))


def template_refusals(pod: RolePod) -> Iterator[Problem]:
    """Say what is refused in the template itself, unless the operator's additions mend it."""
    remaining = set(pod_refusals(pod.rendered))
    for refusal in pod_refusals(pod.written):
        if refusal in remaining:
            yield pod.locate(Problem(refusal.paths[-1], f"{_REFUSED}: {refusal.message}"))


def replacement_warnings(pod: RolePod) -> Iterator[Problem]:
    written, rendered = pod.written["spec"], pod.rendered["spec"]
    for index, volume in _replaced_volumes(pod):
        message = f"the operator replaces {volume['name']} with a volume of its own; rename yours"
        yield pod.locate(Problem(f"spec.volumes[{index}]", message))
    created = containers_by_path(rendered)
    for path, container in containers_by_path(written).items():
        name = container["name"]
        if name in pod.group.added_init_containers and "initContainers" in path:
            if created[path].get("command") != container.get("command"):
                yield pod.locate(
                    Problem(path, f"the operator replaces {name} with a container of its own; rename yours")
                )
            continue
        for index, mount in enumerate(container.get("volumeMounts", ())):
            if mount != created[path]["volumeMounts"][index]:
                message = f"the operator mounts a volume of its own at {mount['mountPath']} instead; move yours"
                yield pod.locate(Problem(f"{path}.volumeMounts[{index}]", message))


def _replaced_volumes(pod: RolePod) -> Iterator[tuple[int, JsonObject]]:
    """The operator adds its volumes after the user's, or in the place of one that has the same name."""
    for index, volume in enumerate(pod.written["spec"].get("volumes", ())):
        if volume != pod.rendered["spec"]["volumes"][index]:
            yield index, volume


def _has(value: Any, path: str) -> bool:
    try:
        for bracketed, name in _STEP.findall(path):
            value = value[int(bracketed)] if isinstance(value, list) else value[name or bracketed]
    except LookupError:
        return False
    return True
