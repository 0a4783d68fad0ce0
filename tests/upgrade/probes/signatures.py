"""Look up the names on standard input, and print how each one that exists can be used.

Names are imported as a user would import them, so an alias, a re-export or a module's `__getattr__` will do.
"""

import importlib
import inspect
import json
import sys
from contextlib import suppress

from attributes import attributes_of


def describe(name):
    """Raise ImportError or AttributeError if the name is gone."""
    module, _, path = name.partition(":")
    top, _, member = path.partition(".")
    owner = getattr(importlib.import_module(module), top)
    if not member:
        return usage(owner)
    if not hasattr(owner, member) and member in attributes_of(owner):
        return usage(None)
    return usage(getattr(owner, member), takes_self=inspect.isfunction(inspect.getattr_static(owner, member, None)))


def usage(value, *, takes_self=False):
    parameters = None
    if callable(value):
        # Exceptions that keep the built-in constructor have no signature.
        with suppress(ValueError, TypeError):
            parameters = [
                {"name": each.name, "kind": each.kind.name, "required": each.default is each.empty}
                for each in inspect.signature(value).parameters.values()
            ][takes_self:]
    return {
        "parameters": parameters,
        "async": inspect.iscoroutinefunction(value),
        "abstract": sorted(getattr(value, "__abstractmethods__", ())),
    }


if __name__ == "__main__":
    found = {}
    for wanted in json.load(sys.stdin):
        with suppress(ImportError, AttributeError):
            found[wanted] = describe(wanted)
    print(json.dumps(found))
