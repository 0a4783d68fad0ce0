"""The public attributes of one of Shunter's classes, including those that only its instances have."""

import ast
import inspect

# These decide how callers may use an instance, so they are public despite their underscores.
PROTOCOLS = {
    *("__call__", "__len__", "__contains__", "__getitem__", "__iter__", "__aiter__"),
    *("__enter__", "__exit__", "__aenter__", "__aexit__"),
}


def attributes_of(cls):
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("shunter."):
            names |= {*vars(base), *inspect.get_annotations(base), *_set_on_self(base)}
    return {name for name in names if not name.startswith("_") or name in PROTOCOLS}


def _set_on_self(cls):
    try:
        source = inspect.getsource(cls)
    except OSError:
        # A class that a function built, as `namedtuple` does, has no source.
        return
    # The `if` lets the source of an indented class be parsed too.
    for node in ast.walk(ast.parse(f"if True:\n{source}" if source[0] == " " else source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name
