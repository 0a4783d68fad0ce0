import pytest

from tests.chaos.real_world import real_world, two_api_servers
from tests.chaos.storm import MISHAPS, REQUEST_FAULTS, draw_scripts, run_storm


# Every wait in a storm is bounded, and its length is an option.
@pytest.mark.timeout(0)
async def test_the_invariants_hold_on_a_real_api_server(request, tmp_path, capsys):
    seed, jobs, seconds = (request.config.getoption(f"chaos_{name}") for name in ("seed", "jobs", "seconds"))
    print(f"The logs are in {tmp_path}")
    with two_api_servers(tmp_path) as servers:
        async with real_world(*servers, seed) as world:
            result = await run_storm(world, seed, draw_scripts(seed, jobs), seconds=seconds, fault_rate=0.05)
    with capsys.disabled():
        print(f"\nSeed {seed}: {result}; {len(world.operators)} operator processes")
    result.assert_clean(f"-k real --chaos-seed={seed} --chaos-jobs={jobs} --chaos-seconds={seconds:g}")
    assert set(result.struck) == {*MISHAPS, *REQUEST_FAULTS}
    assert [operator.log for operator in world.operators if "Traceback" in operator.log.read_text()] == []
