"""Kueue evicts a job whose pods do not all start. Its default of 30 minutes is shortened here."""

import pytest

from tests.interop.manifests import KINDS, Manifests
from tests.interop.submitted_job import submit, uids
from tests.support.jobs import outcome


@pytest.fixture(scope="module", autouse=True)
def short_timeout(own_kueue, platform):
    with platform.kueue.configured(waitForPodsReady={"timeout": "15s"}):
        yield


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_whose_pods_do_not_all_start_gives_way_to_one_whose_pods_do(namespace, queue, kind):
    queue.create(pods=4)
    healthy = submit(namespace, Manifests(kind, "healthy", namespace))
    pods = healthy.wait_until_running(2)
    stuck = submit(namespace, Manifests(kind, "stuck", namespace).hold_leader())
    stuck.wait_for_workload("Admitted")
    waiting = submit(namespace, Manifests(kind, "waiting", namespace))

    stuck.wait_for_workload("Evicted", reason="PodsReadyTimeout")

    stuck.wait_until_queued()
    waiting.wait_until_running(2)
    assert outcome(stuck.get()) is None
    # The healthy job was admitted first, so its timeout has passed too.
    assert uids(healthy.wait_until_running(2)) == uids(pods)
