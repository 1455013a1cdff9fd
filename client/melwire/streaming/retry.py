"""Decides which server to try next, after what delay, with what timeouts, and when to give up. No I/O, no clock."""

import math
import random
from collections import deque
from collections.abc import Sequence

from melwire.errors import StreamError
from melwire.transports.endpoint import Endpoint

INITIAL_CONNECT_TIMEOUT_SECONDS = 20.0  # the TLS handshake alone takes 8 s at 9.6 kbit/s
BASE_CONNECT_TIMEOUT_SECONDS = 4.0
CONNECT_ROUND_TRIPS = 8
MAX_CONNECT_ROUND_TRIP_SECONDS = 5.0
TIMEOUT_BACKOFF = 1.5
MAX_TIMEOUT_MULTIPLIER = 8.0

BASE_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 15.0
MAX_BACKOFF_EXPONENT = 10
JITTER_RANGE = (0.25, 1.0)
INITIAL_RETRY_TIMEOUT_SECONDS = 1.0  # how long to retry servers that have never responded
MAX_INTERNAL_ERRORS = 3  # for each server, without progress between them

FAILOVER_SECONDS = 10.0  # of deferral without a commit; an earlier failover only unbalances servers that are all full
MAX_FAILOVER_EXPONENT = 6


class RetryPolicy:
    """Only progress resets the backoff and the `give_up_after` timer. An acknowledgement is not progress.

    Without `wait_for_server`, the stream fails early if no server ever responds. Times are in seconds.
    """

    def __init__(self, endpoints: Sequence[Endpoint], *, give_up_after: float | None, wait_for_server: bool) -> None:
        self.expects_server = wait_for_server  # set it once a server has responded
        self.round_trip_seconds: float | None = None  # of the last connection
        self.timeout_multiplier = 1.0
        self._endpoints = deque(endpoints)
        self._give_up_after = math.inf if give_up_after is None else give_up_after
        self._failing_since = math.inf  # the start of the `give_up_after` timer; infinite while it is stopped
        self._paused_since: float | None = None
        self._paused_seconds = 0.0  # since `_failing_since`
        self._failure_count = 0
        self._internal_error_count = 0
        self._failover_count = 0

    @property
    def endpoint(self) -> Endpoint:
        """The server to connect to."""
        return self._endpoints[0]

    @property
    def connect_timeout_seconds(self) -> float:
        if self.round_trip_seconds is None:
            return INITIAL_CONNECT_TIMEOUT_SECONDS
        round_trip_seconds = min(self.round_trip_seconds, MAX_CONNECT_ROUND_TRIP_SECONDS)
        return (BASE_CONNECT_TIMEOUT_SECONDS + CONNECT_ROUND_TRIPS * round_trip_seconds) * self.timeout_multiplier

    @property
    def failover_seconds(self) -> float:
        """When all servers are full, a failover only retransmits the same speech, so each one waits twice as long."""
        if len(self._endpoints) == 1:
            return math.inf
        return math.ldexp(FAILOVER_SECONDS, min(self._failover_count, MAX_FAILOVER_EXPONENT))

    def get_give_up_time(self, *, is_capturing: bool) -> float:
        """A live stream never gives up while its source lasts."""
        if is_capturing or self._paused_since is not None:
            return math.inf
        return self._failing_since + self._paused_seconds + self._give_up_after

    def start_timer(self, now: float) -> None:
        """Call before the first attempt, which may take its whole timeout to fail."""
        self._failing_since = now

    def pause_timer(self, now: float) -> None:
        """The time until the next failure or progress does not count toward `give_up_after`."""
        self._paused_since = now

    def _stop_timer(self) -> None:
        self._failing_since = math.inf
        self._paused_since = None
        self._paused_seconds = 0.0

    def record_open(self, *, is_capturing: bool) -> None:
        """A server accepted the stream. A backlog from an outage during capture gets the whole of `give_up_after`."""
        if is_capturing or not self._failure_count:
            self._stop_timer()

    def record_progress(self) -> None:
        """A commit advanced, or a connection stayed up with nothing to commit."""
        self._stop_timer()
        self._failure_count = 0
        self._internal_error_count = 0

    def record_timeout(self, *, was_established: bool) -> None:
        """A connection that timed out before it was established may only have been slow, so the timeouts increase."""
        increased_multiplier = min(TIMEOUT_BACKOFF * self.timeout_multiplier, MAX_TIMEOUT_MULTIPLIER)
        self.timeout_multiplier = 1.0 if was_established else increased_multiplier

    def record_failover(self) -> None:
        """The client left a working server that was at capacity. That is not a failure."""
        self._failover_count += 1
        self._endpoints.rotate(-1)

    def schedule_retry(self, error: StreamError, now: float, *, is_capturing: bool) -> float:
        """Advance `endpoint`, and return the delay before the next attempt. Raise if no attempt should follow."""
        if self._paused_since is not None:
            self._paused_seconds += max(0.0, now - max(self._paused_since, self._failing_since))
            self._paused_since = None
        if not error.is_retryable:
            self._endpoints.popleft()
            if not self._endpoints:
                raise error
            return 0.0
        self._endpoints.rotate(-1)
        self._failure_count += 1
        self._internal_error_count += error.code == StreamError.code
        self._failing_since = min(self._failing_since, now)
        round_count = self._failure_count // len(self._endpoints)
        if not self.expects_server and round_count and now - self._failing_since > INITIAL_RETRY_TIMEOUT_SECONDS:
            raise error
        if self._internal_error_count >= MAX_INTERNAL_ERRORS * len(self._endpoints):
            raise error
        remaining_seconds = self.get_give_up_time(is_capturing=is_capturing) - now
        if remaining_seconds <= 0:
            raise type(error)(f"no speech was committed for {now - self._failing_since:.0f} s: {error}") from error
        backoff_seconds = math.ldexp(BASE_BACKOFF_SECONDS, min(round_count, MAX_BACKOFF_EXPONENT))
        return min(random.uniform(*JITTER_RANGE) * min(backoff_seconds, MAX_BACKOFF_SECONDS), remaining_seconds)
