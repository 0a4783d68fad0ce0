"""CEL conditions under which a field is unchanged although a Go client, such as Kueue, has written it back.

Go's types drop empty values and respell quantities. The API server estimates a rule's cost from the largest object
that the schema allows, so these conditions cannot look at everything; `kinds/trainjob/original_spec.py` does the rest.
"""

from collections.abc import Iterator

from shunter.controller.crds.schema import Schema, present

# Every integer that is compared is a pointer in Go, so a 0 survives and differs from an absent one.
_IF_ABSENT = {"string": "''", "boolean": "false", "integer": "-1"}


def _both(template: str) -> tuple[str, str]:
    return template.format("self"), template.format("oldSelf")


def _or_default(path: str, schema: Schema) -> str:
    return f"({present(path)} ? {path} : {_IF_ABSENT[schema['type']]})"


def _scalars(schema: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    """Give the strings, booleans and integers of an object and of the objects in it, each with its path."""
    if schema.get("type") in _IF_ABSENT:
        yield path, schema
    for name, field in schema.get("properties", {}).items():
        yield from _scalars(field, f"{path}.{name}")


def same_scalar(path: str, schema: Schema) -> str:
    return " == ".join(_both(_or_default(f"{{0}}.{path}", schema)))


def _same_collection(path: str, condition: str) -> str:
    """An empty list or map equals an absent one. Two that have items must meet the condition."""
    new, old = _both(f"{present(f'{{0}}.{path}')} && size({{0}}.{path}) > 0")
    return f"(({new}) ? ({old}) && ({condition}) : !({old}))"


def same_list(path: str) -> str:
    return _same_collection(path, f"self.{path} == oldSelf.{path}")


def same_items(path: str, item: Schema) -> str:
    """Compare the scalars of a list's items."""
    values = (_or_default(*each) for each in _scalars(item, "item"))
    # Two lists are cheap to compare by the server's estimate, where two strings of any length are not.
    columns = " && ".join(" == ".join(_both(f"{{0}}.{path}.map(item, {value})")) for value in values)
    return _same_collection(path, f"self.{path} == oldSelf.{path} || {columns}")


def same_names(path: str) -> str:
    """A cheaper `same_items`, for a list whose items must have a name."""
    names = " == ".join(_both(f"{{0}}.{path}.map(item, item.name)"))
    return _same_collection(path, f"self.{path} == oldSelf.{path} || {names}")


def same_size(field: str) -> str:
    return " == ".join(_both(f"(has({{0}}.{field}) ? size({{0}}.{field}) : 0)"))


def same_keys(path: str) -> str:
    new, old = _both(f"{{0}}.{path}")
    return _same_collection(path, f"size({new}) == size({old}) && {new}.all(key, key in {old})")


def same_quantity(path: str, key: str) -> str:
    """Compare one entry of a map of quantities by its value, if both maps have it."""
    has_it = " && ".join(_both(f"{present(f'{{0}}.{path}')} && '{key}' in {{0}}.{path}"))
    entry = f"{{0}}.{path}['{key}']"
    new, old = _both(f"(type({entry}) == int ? quantity('0').add(int({entry})) : quantity({entry}))")
    return f"(!({has_it}) || {new}.compareTo({old}) == 0)"
