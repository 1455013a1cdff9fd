"""Limits the uncommitted frames in flight on a link that drops connections before a commit arrives. No I/O, no clock.

A link may drop each connection after some number of bytes. A backlog sent at full speed then never gets a commit, so
the client must send one segment and wait. It knows neither the link's capacity, nor the segment's length, nor the
server's latency, so it searches:

- There is no limit until a connection ends without a commit. Each such connection shrinks the window.
- A full window may hold less than a segment. So it grows by a step when the commit timeout expires.
- If a connection fails after the window grew, the growth may have been premature. So the commit timeout increases.
- A link may instead limit a connection's duration, and then waiting is harmful. So some connections probe with a window
  that holds any segment.
- Each window of committed frames doubles the window, until the limit is removed.
"""

import math
import random
from collections import deque

from melwire.arrays import FRAMES_PER_SECOND

MAX_WINDOW_FRAMES = 36 * FRAMES_PER_SECOND  # the longest segment, with the context and the silence before it
MIN_WINDOW_FRAMES = 2 * FRAMES_PER_SECOND
MIN_GROWTH_FRAMES = FRAMES_PER_SECOND // 2
GROWTH_RATIO = 1 / 8
COARSE_SHRINK_FACTOR = 0.5
# Used near a size that the link has delivered. Random, so that the search cannot cycle past a narrow range of sizes.
FINE_SHRINK_RANGE = (0.87, 1.0)
MAX_FINE_SHRINK_STEPS = 3
PROBE_INTERVAL = 3  # in consecutive connections without a commit

MIN_COMMIT_TIMEOUT_SECONDS = 1.0
MAX_COMMIT_TIMEOUT_SECONDS = 48.0
COMMIT_TIMEOUT_BACKOFF = 4
MEASURED_COMMIT_TIMEOUT_BACKOFF = 2  # once the timeout derives from a measured latency
COMMIT_LATENCY_MARGIN = 1.5
PINGS_PER_COMMIT_TIMEOUT = 3


class SendWindow:
    """One for each stream. Call `start_connection` for each new connection."""

    def __init__(self) -> None:
        self.has_limited_commit = False  # a commit has arrived under the limit, so the link can carry a segment
        # The next connection starts with these two.
        self._initial_limit_frames = math.inf
        self._initial_timeout_seconds = MIN_COMMIT_TIMEOUT_SECONDS
        self._timeout_backoff = COMMIT_TIMEOUT_BACKOFF
        self._failure_count = 0
        self._remaining_fine_steps = 0
        self.start_connection()

    def start_connection(self) -> None:
        self._is_probe = self._failure_count > 1 and self._failure_count % PROBE_INTERVAL == 1
        self.limit_frames = MAX_WINDOW_FRAMES if self._is_probe else self._initial_limit_frames
        self.growth_time = math.inf
        self._timeout_seconds = self._initial_timeout_seconds
        self._limit_before_growth: float | None = None
        self._committed_frames = 0  # since the window last doubled
        self._has_commit = False
        self._send_times: deque[tuple[int, float]] = deque()  # each message's first frame, and when it was sent

    @property
    def min_ping_interval_seconds(self) -> float:
        """Pings count toward the link's capacity too, so a long wait must not send many."""
        if self.limit_frames == math.inf:
            return 0.0
        return self._initial_timeout_seconds / PINGS_PER_COMMIT_TIMEOUT

    def record_send(self, first_frame: int, now: float) -> None:
        if self.limit_frames < math.inf:
            self._send_times.append((first_frame, now))

    def record_delivery(self, now: float) -> None:
        """The window is full, and the server has acknowledged all of it."""
        self._remaining_fine_steps = MAX_FINE_SHRINK_STEPS
        holds_any_segment = self.limit_frames >= MAX_WINDOW_FRAMES  # unless another backend has longer ones
        self.growth_time = now + (MAX_COMMIT_TIMEOUT_SECONDS if holds_any_segment else self._timeout_seconds)

    def increase_limit(self) -> None:
        """Call at `growth_time`. The timeout halves, which bounds the total delay on a link that has recovered."""
        self._limit_before_growth = self.limit_frames
        self.limit_frames += max(MIN_GROWTH_FRAMES, GROWTH_RATIO * self.limit_frames)
        if self._limit_before_growth < MAX_WINDOW_FRAMES:
            self.limit_frames = min(self.limit_frames, MAX_WINDOW_FRAMES)
        self._timeout_seconds = max(MIN_COMMIT_TIMEOUT_SECONDS, self._timeout_seconds / 2)
        self.growth_time = math.inf

    def record_commit(self, *, done_until: int, released_frames: int, now: float) -> None:
        """Call only for a commit that advanced."""
        self._failure_count = 0
        if self.limit_frames == math.inf:
            return
        self.has_limited_commit = True
        send_time = now
        while self._send_times and self._send_times[0][0] <= done_until:
            send_time = self._send_times.popleft()[1]
        self._set_timeout(COMMIT_LATENCY_MARGIN * (now - send_time))
        self._timeout_backoff = MEASURED_COMMIT_TIMEOUT_BACKOFF
        self._remaining_fine_steps = MAX_FINE_SHRINK_STEPS
        self.growth_time = math.inf
        if not self._has_commit:
            self._has_commit = True
            self._initial_limit_frames = self.limit_frames
        self._committed_frames += released_frames
        if self._committed_frames >= self.limit_frames:
            self._committed_frames = 0
            self.limit_frames *= 2
            if self.limit_frames >= 2 * MAX_WINDOW_FRAMES:
                self._remove_limit()

    def record_failure(self, *, is_server_error: bool) -> None:
        """The connection ended with frames in flight, and without a commit that advanced."""
        self.has_limited_commit &= not is_server_error
        if is_server_error or self._initial_limit_frames == math.inf:
            # A failing server says nothing about the link, but frames beyond one segment would be wasted on it.
            self._initial_limit_frames = min(self._initial_limit_frames, MAX_WINDOW_FRAMES)
            self._failure_count = 1
            return
        self._failure_count += 1
        if self._is_probe:
            return
        if self._limit_before_growth is not None:
            # The link's capacity lies within the last step, and the commit and the pings need some of it.
            self._initial_limit_frames = random.uniform(self._limit_before_growth, self.limit_frames)
            self._scale_initial_limit(random.uniform(*FINE_SHRINK_RANGE))
            self._set_timeout(self._timeout_backoff * self._initial_timeout_seconds)
        elif self._remaining_fine_steps:
            self._remaining_fine_steps -= 1
            self._scale_initial_limit(random.uniform(*FINE_SHRINK_RANGE))
        else:
            self._scale_initial_limit(COARSE_SHRINK_FACTOR)
            self._set_timeout(MIN_COMMIT_TIMEOUT_SECONDS)  # the window may now need many steps to hold a segment
            self._timeout_backoff = COMMIT_TIMEOUT_BACKOFF

    def _scale_initial_limit(self, factor: float) -> None:
        self._initial_limit_frames = max(MIN_WINDOW_FRAMES, factor * self._initial_limit_frames)

    def _remove_limit(self) -> None:
        self.has_limited_commit = False
        self.limit_frames = math.inf
        self._initial_limit_frames = math.inf
        self._remaining_fine_steps = 0
        self._timeout_backoff = COMMIT_TIMEOUT_BACKOFF
        self._send_times.clear()

    def _set_timeout(self, seconds: float) -> None:
        self._timeout_seconds = min(max(seconds, MIN_COMMIT_TIMEOUT_SECONDS), MAX_COMMIT_TIMEOUT_SECONDS)
        self._initial_timeout_seconds = self._timeout_seconds
