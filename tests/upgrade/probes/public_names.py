"""Print the public names that some modules and packages define, as `module:Class.member`.

Usage: public_names.py MODULE...
"""

import ast
import importlib
import inspect
import json
import pkgutil
import sys
from typing import TypeVar

from attributes import attributes_of


def modules_in(name):
    module = importlib.import_module(name)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not found.name.startswith("_"):
            yield from modules_in(f"{name}.{found.name}")


def defined_in(module):
    """Yield what the module defines or exports on purpose, and not what it imports for its own use."""
    yield from getattr(module, "__all__", ())
    for node in ast.parse(inspect.getsource(module)).body if module.__file__ else ():
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name


def public_names(module):
    for name in defined_in(module):
        value = getattr(module, name)
        # A module's logger and its type variables are of no use to anyone else.
        if name.startswith("_") or name == "log" or isinstance(value, TypeVar):
            continue
        yield f"{module.__name__}:{name}"
        if inspect.isclass(value):
            yield from (f"{module.__name__}:{name}.{member}" for member in attributes_of(value))


if __name__ == "__main__":
    print(json.dumps([name for root in sys.argv[1:] for module in modules_in(root) for name in public_names(module)]))
