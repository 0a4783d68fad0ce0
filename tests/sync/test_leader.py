import asyncio
import itertools
import random
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from shunter.controller.sync.leader import (
    LeaderElection,
    LeaderElector,
    LeadershipLostError,
    LeaseTimings,
    new_identity,
)
from shunter.informers.client import ApiClient
from shunter.informers.connection import connect
from shunter.informers.resources import LEASES
from tests.support.fake import faults
from tests.support.fake.cluster import FakeCluster
from tests.support.virtual_time import now, on_virtual_time


class Candidate:
    """A replica that leads until it is stopped or loses the Lease."""

    def __init__(self, cluster, identity, *, wall_clock=now, clean_up_seconds=0):
        self.transport = cluster.transport(identity)
        self.elector = LeaderElector(
            ApiClient(self.transport), LeaderElection("default", "lock", identity=identity), wall_clock
        )
        self.started = self.ended = self.loss = None
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(clean_up_seconds))

    async def _run(self, clean_up_seconds):
        try:
            with self._scope:
                async with self.elector.leading():
                    self.started = anyio.current_time()
                    try:
                        await anyio.sleep_forever()
                    finally:
                        with anyio.CancelScope(shield=True):
                            await anyio.sleep(clean_up_seconds)
                        self.ended = anyio.current_time()
        except LeadershipLostError as error:
            self.loss = str(error)

    def stop(self):
        self._scope.cancel()


async def leader_and_standby(cluster, **options):
    leader = Candidate(cluster, "first", **options)
    await asyncio.sleep(1)
    standby = Candidate(cluster, "second")
    await asyncio.sleep(30)
    return leader, standby


def lease(cluster):
    return cluster.get("leases", "lock")["spec"]


@on_virtual_time
async def test_a_leader_keeps_the_lease_with_one_request_each_period_even_if_its_clock_is_wrong():
    cluster = FakeCluster()
    leader, standby = await leader_and_standby(cluster, wall_clock=lambda: now() - timedelta(days=1))
    cluster.forget_requests()
    await asyncio.sleep(60)

    assert [call.verb for call in cluster.requests() if call.client == "first"] == ["update"] * 30
    assert {call.verb for call in cluster.requests() if call.client == "second"} == {"get"}
    leader.elector.check()
    with pytest.raises(LeadershipLostError):
        standby.elector.check()


@pytest.mark.parametrize("stop", [Candidate.stop, lambda candidate: candidate.task.cancel()], ids=["scope", "task"])
@on_virtual_time
async def test_a_stopped_leader_hands_over_within_a_second_of_finishing_its_work(stop):
    cluster = FakeCluster()
    leader, standby = await leader_and_standby(cluster, clean_up_seconds=40)
    stop(leader)
    await asyncio.sleep(42)

    assert 0 < standby.started - leader.ended < 1
    assert (lease(cluster)["holderIdentity"], lease(cluster)["leaseTransitions"]) == ("second", 1)
    assert (leader.elector.is_leader, leader.loss) == (False, None)


@on_virtual_time
async def test_an_error_in_the_block_comes_out_unwrapped_and_releases_the_lease():
    cluster = FakeCluster()
    client = ApiClient(cluster.transport())
    elector = LeaderElector(client, LeaderElection("default", "lock", identity="a"), now)
    with pytest.raises(KeyError):
        async with elector.leading():
            raise KeyError
    assert not lease(cluster).get("holderIdentity")


@on_virtual_time
async def test_a_leader_that_is_cut_off_stops_well_before_the_standby_starts():
    leader, standby = await leader_and_standby(FakeCluster())
    leader.transport.reachable = False
    cut_at = anyio.current_time()
    await asyncio.sleep(20)

    assert "not renewed within 10s: the connection was refused" in leader.loss
    assert leader.ended <= cut_at + 10
    assert leader.ended + 5 <= standby.started <= cut_at + 16


@on_virtual_time
async def test_the_deadline_cuts_short_a_renewal_that_hangs():
    cluster = FakeCluster()
    leader = Candidate(cluster, "first")
    await asyncio.sleep(1)
    with cluster.failing(faults.Fault(delay=1000, lands=False)):
        await asyncio.sleep(20)
    assert leader.ended == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("fault", [faults.LOST_REPLY, faults.SERVER_ERROR, faults.Fault(delay=1000, lands=False)])
@on_virtual_time
async def test_one_failed_renewal_does_not_cost_the_lease(fault):
    cluster = FakeCluster()
    leader, standby = await leader_and_standby(cluster)
    cluster.inject(fault, "update")
    await asyncio.sleep(60)
    assert (leader.ended, standby.started) == (None, None)


@on_virtual_time
async def test_a_leader_steps_down_at_its_next_renewal_if_the_lease_names_another():
    cluster = FakeCluster()
    leader, _ = await leader_and_standby(cluster)
    cluster.patch("leases", "lock", {"spec": {"holderIdentity": "usurper"}})
    await asyncio.sleep(2.1)
    assert leader.loss == "the Lease was taken by usurper"
    assert lease(cluster)["holderIdentity"] == "usurper"


@on_virtual_time
async def test_deleting_the_lease_does_not_make_two_leaders():
    cluster = FakeCluster()
    leader, standby = await leader_and_standby(cluster)
    cluster.delete("leases", "lock")
    await asyncio.sleep(60)
    assert (leader.ended, standby.started, lease(cluster)["holderIdentity"]) == (None, None, "first")


@on_virtual_time
async def test_a_paused_leader_writes_nothing_on_waking():
    cluster = FakeCluster()
    leader = Candidate(cluster, "first")
    await asyncio.sleep(1)
    cluster.forget_requests()

    # Time passes and no timer runs, as under SIGSTOP.
    asyncio.get_running_loop()._now += 60
    with pytest.raises(LeadershipLostError):
        leader.elector.check()
    await asyncio.sleep(1)
    assert leader.loss
    assert cluster.requests() == []


@on_virtual_time
async def test_writes_stop_when_only_the_wall_clock_shows_a_pause():
    suspended_for = timedelta()
    leader = Candidate(FakeCluster(), "first", wall_clock=lambda: now() + suspended_for)
    await asyncio.sleep(1)
    suspended_for = timedelta(minutes=1)
    with pytest.raises(LeadershipLostError):
        leader.elector.check()


@on_virtual_time
async def test_a_candidate_stopped_while_its_bid_is_in_flight_leaves_the_lease_free():
    cluster = FakeCluster()
    candidate = Candidate(cluster, "first")
    await asyncio.sleep(0.0025)
    candidate.stop()
    await asyncio.sleep(1)
    assert candidate.started is None
    assert not lease(cluster).get("holderIdentity")


@pytest.mark.parametrize("seed", range(15))
@on_virtual_time
async def test_terms_never_overlap_whatever_happens_to_requests(seed):
    chance, cluster = random.Random(seed), FakeCluster()
    spoilers = [faults.LOST_REPLY, faults.LOST_REQUEST, faults.THROTTLED, faults.Fault(delay=4), faults.Fault(delay=20)]
    cluster.server.fault_sources.append(lambda _: chance.choice(spoilers) if chance.random() < 0.3 else None)
    candidates = []
    for number in range(25):
        candidates.append(Candidate(cluster, f"replica-{number}"))
        await asyncio.sleep(chance.uniform(0, 30))
        for candidate in candidates:
            if candidate.elector.is_leader and chance.random() < 0.7:
                candidate.transport.reachable = chance.random() < 0.5
                candidate.stop()

    terms = sorted((each.started, each.ended or anyio.current_time()) for each in candidates if each.started)
    assert len(terms) > 3
    assert all(ended <= started for (_, ended), (started, _) in itertools.pairwise(terms))


@pytest.mark.parametrize(
    ("timings", "cause"),
    [({"lease": 10}, "lease duration"), ({"retry": 9}, "renew deadline"), ({"retry": 0}, "retry period")],
)
def test_unsafe_timings_are_refused_by_name(timings, cause):
    with pytest.raises(ValueError, match=f"^the {cause}"):
        LeaseTimings(**timings)


async def test_the_real_server_accepts_taking_releasing_and_taking_over(cluster, manual_namespace):
    async with connect(kubeconfig=str(cluster.kubeconfig)) as connection:
        # So long that only a release can let the second candidate in.
        for transitions, identity in enumerate([new_identity(), new_identity()]):
            election = LeaderElection(str(manual_namespace), "lock", LeaseTimings(3600, 60, 2), identity)
            elector = LeaderElector(ApiClient(connection), election, lambda: datetime.now(UTC))
            with anyio.fail_after(60):
                async with elector.leading():
                    spec = manual_namespace.get(LEASES, "lock")["spec"]
            assert (spec["holderIdentity"], spec["leaseTransitions"]) == (identity, transitions)
