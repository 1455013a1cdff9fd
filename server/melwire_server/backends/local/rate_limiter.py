"""Distinguishes live speech from a backlog, which arrives faster than real time, and throttles unpaced silence."""

import math
from collections import OrderedDict

from melwire.arrays import FRAMES_PER_SECOND
from melwire_server.backends.local.jobs import ClientKey

REFILL_FRAMES_PER_SECOND = 1.25 * FRAMES_PER_SECOND
MAX_BURST_FRAMES = 1000
MAX_DEBT_FRAMES = 100  # so that a stream is live again soon after it has caught up
FULL_REFILL_SECONDS = (MAX_BURST_FRAMES + MAX_DEBT_FRAMES) / REFILL_FRAMES_PER_SECOND
MAX_SILENCE_FRAMES_PER_SECOND = 200 * FRAMES_PER_SECOND
SILENCE_BURST_SECONDS = 1.0  # at that rate. The server polls `Session.full` once a second.


class RateLimiter:
    """A token bucket for one live stream. A token is a frame."""

    def __init__(self, now: float) -> None:
        self._token_count = float(MAX_BURST_FRAMES)
        self._update_time = now

    @property
    def is_exceeded(self) -> bool:
        return self._token_count < 0

    def consume_tokens(self, frame_count: int, now: float) -> None:
        refilled = min(self._token_count + (now - self._update_time) * REFILL_FRAMES_PER_SECOND, MAX_BURST_FRAMES)
        self._token_count = max(refilled - frame_count, -MAX_DEBT_FRAMES)
        self._update_time = now


class SilenceThrottle:
    """Silence creates no job, so no queue holds it back, but decoding it takes the event loop and the GIL."""

    def __init__(self) -> None:
        self._drain_time = -math.inf  # when the frames so far would have been read at the maximum rate

    def is_exceeded(self, now: float) -> bool:
        return self._drain_time > now + SILENCE_BURST_SECONDS

    def record_frames(self, frame_count: int, now: float) -> None:
        self._drain_time = max(self._drain_time, now) + frame_count / MAX_SILENCE_FRAMES_PER_SECOND


class RateLimiterPool:
    """Passes the bucket of a closed stream on to the client's next one, so that reconnecting does not refill it."""

    def __init__(self) -> None:
        # By client, least recently released first: the time of that release, and the buckets.
        self._released: OrderedDict[ClientKey, tuple[float, list[RateLimiter]]] = OrderedDict()

    def acquire_limiter(self, client: ClientKey, now: float) -> RateLimiter:
        _, rate_limiters = self._released.get(client, (now, []))
        return rate_limiters.pop() if rate_limiters else RateLimiter(now)

    def release_limiter(self, client: ClientKey, rate_limiter: RateLimiter, now: float) -> None:
        _, rate_limiters = self._released.pop(client, (now, []))
        rate_limiters.append(rate_limiter)
        self._released[client] = (now, rate_limiters)
        while next(iter(self._released.values()))[0] < now - FULL_REFILL_SECONDS:
            self._released.popitem(last=False)
