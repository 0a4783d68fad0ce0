from tests.chaos.fake_world import fake_storm


def pytest_generate_tests(metafunc):
    first, count = (metafunc.config.getoption(name) for name in ("chaos_seed", "chaos_seeds"))
    metafunc.parametrize("seed", range(first, first + count))


def test_the_invariants_hold_on_the_fake_api_server(seed):
    fake_storm(seed).assert_clean(f"-k fake --chaos-seed={seed} --chaos-seeds=1")
