from contextlib import ExitStack

import pytest

from tests.agent.harness import Operator, Pod


@pytest.fixture
def operator(tmp_path):
    operator = Operator(tmp_path)
    yield operator
    operator.close()


@pytest.fixture
def start(operator, tmp_path):
    """`start(command, *flags)` runs an agent that reports to `operator`."""
    with ExitStack() as stack:

        def start(command, *flags, url=operator.url, **options):
            pod = Pod(tmp_path, url, command, flags, **options)
            stack.callback(pod.kill)
            return pod

        yield start
