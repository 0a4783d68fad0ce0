def pytest_addoption(parser):
    group = parser.getgroup("chaos")
    group.addoption("--chaos-seed", type=int, default=0, help="the real run's seed, and the first on the fake server")
    group.addoption("--chaos-seeds", type=int, default=200, help="how many seeds to run on the fake server")
    group.addoption("--chaos-agent-seeds", type=int, default=60, help="how many seeds to run with agents")
    group.addoption("--chaos-jobs", type=int, default=200, help="jobs in the real run")
    group.addoption("--chaos-seconds", type=float, default=40, help="how long faults go on in the real run")
