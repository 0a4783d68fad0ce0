"""What the API server does with an object and its CRD's schema: drop nulls, add defaults, and refuse."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import re2

from shunter.controller.api.values import JsonObject, Problem, counted, deep_copy, parse_time, shorten, suggestion
from shunter.controller.crds.core import QUANTITY_PATTERN
from shunter.controller.crds.schema import Schema, refusal

_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}
_BITS = {"int32": 32, "int64": 64}
_MOVED_TO_RUN_POLICY = {
    "activeDeadlineSeconds",
    "backoffLimit",
    "cleanPodPolicy",
    "schedulingPolicy",
    "ttlSecondsAfterFinished",
}


def conform(value: Any, schema: Schema, path: str = "") -> Iterator[Problem]:
    """Yield what the schema refuses, and meanwhile make `value` what the server would store."""
    if message := refusal(schema) or _wrong_type(value, schema):
        yield Problem(path, message)
    elif isinstance(value, dict):
        yield from _conform_object(value, schema, path)
    elif isinstance(value, list):
        yield from _conform_list(value, schema, path)
    elif message := _wrong_value(value, schema):
        yield Problem(path, message)


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else shorten(json.dumps(value, ensure_ascii=False), 60)


def _wrong_type(value: object, schema: Schema) -> str | None:
    if schema.get("x-kubernetes-int-or-string"):
        fits, wanted, takes_text = type(value) in (int, str), "a whole number or text", True
    else:
        type_, wanted = _TYPES[schema["type"]]
        fits, takes_text = type(value) is type_, type_ is str
    if fits:
        return None
    advice = ""
    if takes_text and isinstance(value, int | float):
        advice = "; put it in quotes"
    elif isinstance(value, str) and (value.isdigit() or value in ("true", "false")):
        advice = "; remove the quotes"
    return f"must be {wanted}, and is {_shown(value)}{advice}"


def _wrong_value(value: str | int, schema: Schema) -> str | None:
    if "enum" in schema and value not in schema["enum"]:
        allowed = [word for word in schema["enum"] if word]
        return f"{_shown(value)} is not one of {', '.join(allowed)}{_guess(str(value), allowed)}"
    if isinstance(value, int):
        limit = 1 << _BITS.get(schema.get("format", ""), 64) - 1
        least, most = schema.get("minimum", -limit), schema.get("maximum", limit - 1)
        return f"must be at least {least}" if value < least else f"must be at most {most}" if value > most else None
    if "pattern" in schema and not re2.search(schema["pattern"], value):
        if schema["pattern"] == QUANTITY_PATTERN:
            return f"{_shown(value)} is not a quantity; write it like 2, 500m, 4G or 4Gi"
        return f"{_shown(value)} must match {schema['pattern']}"
    if schema.get("format") == "date-time" and not isinstance(parse_time(value), datetime):
        return f"{_shown(value)} is not a time; write it like 2026-01-31T12:00:00Z"
    return _wrong_size(len(value), schema, "Length", "character")


def _wrong_size(size: int, schema: Schema, keyword: str, noun: str) -> str | None:
    if size < (least := schema.get(f"min{keyword}", 0)):
        return f"needs at least {counted(least, noun)}"
    if size > (most := schema.get(f"max{keyword}", size)):
        return f"has {counted(size, noun)}, and may have at most {most}"
    return None


def _conform_list(items: list[Any], schema: Schema, path: str) -> Iterator[Problem]:
    if message := _wrong_size(len(items), schema, "Items", "item"):
        yield Problem(path, message)
    keys, seen = schema.get("x-kubernetes-list-map-keys"), set()
    for index, item in enumerate(items):
        yield from conform(item, schema["items"], f"{path}[{index}]")
        if keys and isinstance(item, dict) and all(key in item for key in keys):
            identity = " and ".join(f"{key} {json.dumps(item[key], ensure_ascii=False)}" for key in keys)
        elif schema.get("x-kubernetes-list-type") == "set":
            identity = f"value {json.dumps(item, ensure_ascii=False)}"
        else:
            continue
        if identity in seen:
            yield Problem(f"{path}[{index}]", f"an earlier item has {shorten(identity, 120)} too; keep one")
        seen.add(identity)


def _conform_object(fields: JsonObject, schema: Schema, path: str) -> Iterator[Problem]:
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        return
    known, any_key = schema.get("properties", {}), schema.get("additionalProperties")
    for name in [name for name, value in fields.items() if value is None and (any_key or name in known)]:
        del fields[name]
    for name, field in known.items():
        if "default" in field:
            fields.setdefault(name, deep_copy(field["default"]))
    if message := _wrong_size(len(fields), schema, "Properties", "field"):
        yield Problem(path, message)
    for name in schema.get("required", ()):
        if name not in fields:
            yield Problem(f"{path}.{name}", "is required")
    for name, value in fields.items():
        inner_path = f"{path}[{name}]" if any_key else f"{path}.{name}".removeprefix(".")
        if inner := any_key or known.get(name):
            yield from conform(value, inner, inner_path)
        else:
            yield Problem(inner_path, _unknown(name, known))


def _unknown(name: str, known: dict[str, Schema]) -> str:
    if name in _MOVED_TO_RUN_POLICY and "runPolicy" in known:
        return f"moved to spec.runPolicy.{name} in Training Operator 1.3"
    # An unknown field may be a line that is indented too little, so look for it one level down.
    parent = next((key for key, field in known.items() if name in field.get("properties", ())), None)
    same_but_for_case = any(key.lower() == name.lower() for key in known)
    if parent and not same_but_for_case:
        return f"unknown field; does it belong under {parent}?"
    return f"unknown field{_guess(name, [key for key, field in known.items() if not refusal(field)])}"


def _guess(word: str, known: list[str]) -> str:
    return suggestion(next((each for each in known if each.lower() == word.lower()), word), known)
