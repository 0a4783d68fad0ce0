import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.chaos.fake_world import quiet_fake_storm


def seeds_of(config):
    first = config.getoption("chaos_seed")
    return range(first, first + config.getoption("chaos_seeds"))


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", seeds_of(metafunc.config))


@pytest.fixture(scope="module")
def storms(request):
    """Seeds share nothing, so they run on all cores."""
    pool = ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn"))
    yield {seed: pool.submit(quiet_fake_storm, seed) for seed in seeds_of(request.config)}
    pool.shutdown(cancel_futures=True)


def test_the_invariants_hold_on_the_fake_api_server(storms, seed):
    storms.pop(seed).result().assert_clean(f"-k fake --chaos-seed={seed} --chaos-seeds=1")
