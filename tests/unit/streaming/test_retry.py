import math

import pytest

from melwire.errors import StreamError, UnauthorisedError, UnavailableError
from melwire.streaming.retry import RetryPolicy

REFUSED = UnavailableError("connection refused")


def create_policy(endpoints="a", *, wait_for_server=True):
    policy = RetryPolicy(endpoints, give_up_after=120, wait_for_server=wait_for_server)
    policy.start_timer(0)
    return policy


def test_the_backoff_doubles_to_its_limit_and_only_progress_resets_it():
    policy = create_policy()
    for attempt in range(1, 12):
        policy.record_open(is_capturing=True)
        max_delay = min(0.1 * 2**attempt, 15)
        assert max_delay / 4 <= policy.schedule_retry(REFUSED, 1000 * attempt, is_capturing=True) <= max_delay
    policy.record_progress()
    assert policy.schedule_retry(REFUSED, 20_000, is_capturing=True) <= 0.2


def test_it_gives_up_after_the_timeout_although_connections_open():
    policy = create_policy()
    policy.record_open(is_capturing=False)
    policy.schedule_retry(REFUSED, 500, is_capturing=False)  # the timer starts at the first failure
    policy.record_open(is_capturing=False)
    assert policy.schedule_retry(REFUSED, 619.99, is_capturing=False) == pytest.approx(0.01)
    policy.record_open(is_capturing=False)
    with pytest.raises(UnavailableError, match=r"^no speech was committed for 120 s: connection refused$"):
        policy.schedule_retry(REFUSED, 620, is_capturing=False)


def test_servers_that_never_responded_fail_the_stream_once_each_was_tried():
    policy = create_policy("ab", wait_for_server=False)
    policy.schedule_retry(REFUSED, 20, is_capturing=True)
    assert policy.endpoint == "b"
    with pytest.raises(UnavailableError, match=r"^connection refused$"):
        policy.schedule_retry(REFUSED, 40, is_capturing=True)


def test_a_non_retryable_error_removes_its_server():
    policy = create_policy("ab")
    assert policy.schedule_retry(UnauthorisedError(), 0, is_capturing=True) == 0
    policy.schedule_retry(REFUSED, 0, is_capturing=True)
    assert policy.endpoint == "b"
    with pytest.raises(UnauthorisedError):
        policy.schedule_retry(UnauthorisedError(), 0, is_capturing=True)


def test_the_third_internal_error_is_raised():
    policy = create_policy()
    for _ in range(2):
        policy.schedule_retry(StreamError("failed"), 0, is_capturing=True)
    with pytest.raises(StreamError, match=r"^failed$"):
        policy.schedule_retry(StreamError("failed"), 0, is_capturing=True)


def test_each_failover_waits_twice_as_long():
    policy = create_policy("ab")
    assert (policy.endpoint, policy.failover_seconds) == ("a", 10)
    policy.record_failover()
    assert (policy.endpoint, policy.failover_seconds) == ("b", 20)
    assert create_policy("a").failover_seconds == math.inf


def test_timeouts_increase_until_a_connection_is_established():
    policy = create_policy()
    assert policy.connect_timeout_seconds == 20
    policy.round_trip_seconds = 0.5
    policy.record_timeout(was_established=False)
    assert policy.connect_timeout_seconds == 12
    policy.record_timeout(was_established=True)
    assert policy.connect_timeout_seconds == 8
