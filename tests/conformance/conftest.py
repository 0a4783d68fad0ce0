"""These tests run on real containers, with Shunter installed from its chart. docs/testing.md has the details."""

from tests.conformance.resilience import before, node_to_break, undisturbed  # noqa: F401
from tests.support.node.fixtures import *  # noqa: F403
