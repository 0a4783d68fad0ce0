"""These tests run the whole operator against the fake API server, on virtual time."""

from tests.support.virtual_time import pytest_asyncio_loop_factories  # noqa: F401
