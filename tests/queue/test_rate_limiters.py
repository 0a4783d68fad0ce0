from types import SimpleNamespace

import pytest

from shunter.queue.rate_limiters import ExponentialBackoff, SharedBucket, default_limiter


def clock_at(seconds):
    clock = SimpleNamespace(seconds=seconds)
    clock.now = lambda: clock.seconds
    return clock


def test_backoff_doubles_for_each_key_separately():
    backoff = ExponentialBackoff(1, 5)
    assert [backoff.next_delay(key) for key in "aabaab"] == [1, 2, 1, 4, 5, 2]


def test_backoff_survives_thousands_of_failures():
    backoff = ExponentialBackoff(0.005, 1000)
    assert [backoff.next_delay("a") for _ in range(2000)][-1] == 1000


def test_the_bucket_spaces_out_what_exceeds_its_burst_and_refills_only_to_the_brim():
    clock = clock_at(0)
    bucket = SharedBucket(2, 3, clock=clock)
    assert [bucket.next_delay(key) for key in range(5)] == [0, 0, 0, 0.5, 1]
    clock.seconds = 1000
    assert [bucket.next_delay(key) for key in range(5)] == [0, 0, 0, 0.5, 1]


def test_the_default_is_the_longer_of_backoff_and_bucket():
    limiter = default_limiter(clock=clock_at(0))
    delays = [limiter.next_delay(key) for key in range(110)]
    assert delays[:100] == [0.005] * 100
    assert delays[-1] == pytest.approx(1)
