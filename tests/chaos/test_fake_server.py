import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.chaos.agent_storm import quiet_agent_storm
from tests.chaos.fake_world import quiet_fake_storm


def seeds_of(config, count):
    first = config.getoption("chaos_seed")
    return range(first, first + config.getoption(count))


def pytest_generate_tests(metafunc):
    count = "chaos_agent_seeds" if "agent_storms" in metafunc.fixturenames else "chaos_seeds"
    metafunc.parametrize("seed", seeds_of(metafunc.config, count))


def _on_all_cores(storm, seeds):
    """Seeds share nothing, so they run side by side."""
    pool = ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn"))
    yield {seed: pool.submit(storm, seed) for seed in seeds}
    pool.shutdown(cancel_futures=True)


@pytest.fixture(scope="module")
def storms(request):
    yield from _on_all_cores(quiet_fake_storm, seeds_of(request.config, "chaos_seeds"))


@pytest.fixture(scope="module")
def agent_storms(request):
    yield from _on_all_cores(quiet_agent_storm, seeds_of(request.config, "chaos_agent_seeds"))


def test_the_invariants_hold_on_the_fake_api_server(storms, seed):
    storms.pop(seed).result().assert_clean(f"-k fake_api --chaos-seed={seed} --chaos-seeds=1")


def test_the_invariants_hold_with_agents(agent_storms, seed):
    agent_storms.pop(seed).result().assert_clean(f"-k agents --chaos-seed={seed} --chaos-agent-seeds=1")
