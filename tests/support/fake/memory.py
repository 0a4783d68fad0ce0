"""What a running operator keeps alive."""

import asyncio
import gc
import types

from structlog.testing import LogCapture

from tests.support.fake.server import FakeTransport

_NOT_THE_OPERATORS = (type, types.ModuleType, asyncio.AbstractEventLoop, asyncio.Future, FakeTransport, LogCapture)


def held_by(*roots, passing_over=()):
    """Give each object that the roots refer to, however indirectly, but not through one of those types."""
    seen, unvisited = {}, list(roots)
    while unvisited:
        value = unvisited.pop()
        if id(value) not in seen and not isinstance(value, (*_NOT_THE_OPERATORS, *passing_over)):
            seen[id(value)] = value
            yield value
            if isinstance(value, types.FunctionType):
                unvisited += value.__closure__ or ()
            else:
                # A dict does not report keys that are all strings.
                unvisited += [*gc.get_referents(value), *(value if isinstance(value, dict) else ())]
