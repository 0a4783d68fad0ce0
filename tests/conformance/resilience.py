"""What the tests of the resilient example share.

Each start of three PyTorch pods is dear, so the tests of a module take turns with one job, its fixture `job`.
Each leaves it training, and the last one lets it finish.
"""

from contextlib import contextmanager

import pytest

from tests.support.node.resilient import RANKS, STEPS, resilient_job
from tests.support.node.shared_folder import FAULTY_TRAIN

IN_PLACE, ONE_NEW_POD = "Restarted the job in place", "Restarted the job in place, and replaced 1 pod"
SAVED = "All ranks got SIGUSR1 for a checkpoint, and exited cleanly"
NODE_TIMEOUT_SECONDS = 20


def place_of(code, function):
    """How a hang's message names this line of the script that has the faults."""
    number = [line.strip() for line in FAULTY_TRAIN.read_text().splitlines()].index(code) + 1
    return f"{FAULTY_TRAIN.name}:{number} in {function}: {code}"


DEADLOCK = place_of("lock.acquire(blocking=True)", "deadlock")


@pytest.fixture(scope="session")
def undisturbed(built_in, shunter):
    """The same training with no setting, and so with no agent."""
    with resilient_job(built_in, "undisturbed", pace=0) as job:
        del job.manifest["metadata"]["annotations"]
        yield job.create()


def assert_as_if_undisturbed(job, undisturbed):
    undisturbed.final_weights()
    expected = undisturbed.weights()
    assert len(expected) == len({weights for _, weights in expected}) == STEPS, "equal weights would hide a lost step"
    assert job.weights() <= expected, min(job.weights() - expected)


class Before:
    """The job as it was before a test's fault."""

    def __init__(self, job, undisturbed):
        job.wait_for_new_steps()
        self._job, self._undisturbed = job, undisturbed
        self.attempt, self.containers, self.steps_redone = job.attempt(), job.containers(), job.steps_redone()
        self.pods = [job.pod_name(rank) for rank in RANKS]

    def assert_recovered(self, *, replaced=(), restarts=1):
        """All ranks train on with the right weights, and only the `replaced` have left their containers."""
        job = self._job
        job.wait_for_new_steps()
        assert job.attempt() == self.attempt + restarts, job.ledger()
        attempts = {job.journal("step", rank=rank)[-1]["attempt"] for rank in RANKS}
        assert attempts == {job.attempt()}, attempts
        containers = job.containers()
        assert [rank for rank in RANKS if containers[rank] != self.containers[rank]] == list(replaced), job.ledger()
        assert_as_if_undisturbed(job, self._undisturbed)

    def assert_blamed(self, incident, rank, **first):
        assert (first | {"rank": rank, "pod": self.pods[rank]}).items() <= incident["first"].items(), incident


@pytest.fixture
def before(job, undisturbed):
    return Before(job, undisturbed)


@pytest.fixture
def node_to_break(built_in, shunter, job):
    """A node that runs none of the operator's pods, and one of the job's."""
    shunter.wait_until_ready()
    node = built_in.spare_node()
    yield node
    node.bring_back()


@contextmanager
def configured(job, settings):
    job.configure(settings)
    try:
        yield
    finally:
        job.configure(dict.fromkeys(settings))
