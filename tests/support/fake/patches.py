"""JSON merge patch (RFC 7386) and the add, replace, remove and test operations of JSON patch (RFC 6902)."""

from shunter.controller.api.values import deep_copy
from tests.support.fake.errors import StatusError


def merge_patch(target, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def json_patch(target, operations):
    target = deep_copy(target)
    try:
        for operation in operations:
            _apply(target, operation)
    except (LookupError, TypeError, ValueError) as error:
        raise StatusError(422, "Invalid", "the server rejected our request due to an error in our request") from error
    return target


def _apply(parent, operation):
    *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
    for step in steps:
        parent = parent[int(step) if isinstance(parent, list) else step]
    if isinstance(parent, list):
        last = len(parent) if last == "-" else int(last)
    match operation["op"]:
        case "add" if isinstance(parent, list):
            parent.insert(last, operation["value"])
        case "add" | "replace":
            parent[last] = operation["value"]
        case "remove":
            del parent[last]
        case "test" if (parent.get(last) if isinstance(parent, dict) else parent[last]) == operation["value"]:
            pass
        case _:
            raise ValueError(operation)
