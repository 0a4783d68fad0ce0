"""The public Python names, and the ways in which each may be called."""

import json

MODULES = (
    "shunter.queue",
    "shunter.informers",
    "shunter.metrics",
    "shunter.controller.operator",
    "shunter.controller.config",
    "shunter.controller.api.pod_spec",
    "shunter.controller.api.values",
    "shunter.controller.frameworks.base",
    "shunter.controller.frameworks.registry",
)
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def broken_calls(before, after):
    """Yield what a caller could do with the first list of parameters and cannot do with the second."""
    kinds = {each["kind"] for each in after}
    positions = [each for each in after if each["kind"] in BY_POSITION]
    keywords = {each["name"]: each for each in after if each["kind"] in BY_KEYWORD}
    given = []
    for position, old in enumerate(before):
        name, kind = old["name"], old["kind"]
        new = keywords.get(name) if kind in BY_KEYWORD else None
        if kind.startswith("VAR_"):
            fits = kind in kinds
        elif kind in BY_KEYWORD and new is None:
            fits = "VAR_KEYWORD" in kinds and (kind == "KEYWORD_ONLY" or "VAR_POSITIONAL" in kinds)
        elif kind == "POSITIONAL_ONLY":
            new = positions[position] if position < len(positions) else None
            fits = new is not None or "VAR_POSITIONAL" in kinds
        else:
            fits = kind == "KEYWORD_ONLY" or positions[position : position + 1] == [new]
        if not fits:
            yield f"with {name}"
        if old["required"]:
            given.append(new)
    for new in after:
        if new["required"] and not new["kind"].startswith("VAR_") and new not in given:
            yield f"without {new['name']}"


def broken_uses(before, after):
    if before["parameters"] is not None:
        yield from (
            ["as a callable"]
            if after["parameters"] is None
            else broken_calls(before["parameters"], after["parameters"])
        )
    if after["async"] and not before["async"]:
        yield "without await"
    yield from (f"subclassed without {name}" for name in set(after["abstract"]) - set(before["abstract"]))


def lost_python_names(released, later):
    names = released.probe("public_names.py", *MODULES)
    before, after = (version.probe("signatures.py", input=json.dumps(names)) for version in (released, later))
    assert before.keys() == set(names)
    broken = {f"{name} {use}" for name in after for use in broken_uses(before[name], after[name])}
    return broken | (before.keys() - after.keys())
