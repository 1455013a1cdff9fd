"""Derives a connection's round-trip time, ping schedule and timeout from acknowledgements. No I/O, no clock."""

import math
from collections import deque

from melwire.streaming.settings import MAX_MESSAGE_MS
from melwire.v1 import speech_pb2 as pb

ACTIVE_PING_SECONDS = 1.0  # while speech is uncommitted
IDLE_PING_SECONDS = 20.0
BASE_TIMEOUT_SECONDS = 3.5
TIMEOUT_ROUND_TRIPS = 2
MAX_ROUND_TRIP_SECONDS = 15.0  # as far as it extends the timeout
ROUND_TRIP_SMOOTHING = 0.5  # the weight of a new sample
MESSAGE_ROUND_TRIPS = 0.4  # the audio in one message on a slow link, as a share of the round-trip time


class KeepaliveMonitor:
    """Times are seconds on one monotonic clock."""

    def __init__(self, now: float, round_trip_seconds: float, timeout_multiplier: float = 1.0) -> None:
        self.round_trip_seconds = round_trip_seconds  # from sending a message to its acknowledgement, smoothed
        self.open_time = now
        self.sent_count = 0
        self.acknowledged_count = 0
        self.last_alive_time = now  # of the last evidence that both directions work
        self._last_send_time = now
        self._last_holding_time = -math.inf
        self._timeout_multiplier = timeout_multiplier
        self._unacknowledged_send_times: deque[float] = deque()

    def record_send(self, now: float) -> None:
        self.sent_count += 1
        self._last_send_time = now
        self._unacknowledged_send_times.append(now)

    def record_progress(self, now: float, progress: pb.Progress) -> None:
        # Receiving a message is not enough: the connection may have failed in the sending direction alone.
        new_count = min(progress.messages_read, self.sent_count) - self.acknowledged_count
        send_times = [self._unacknowledged_send_times.popleft() for _ in range(new_count)]
        self.acknowledged_count += len(send_times)
        if progress.holding:
            self.last_alive_time = now
            self._last_holding_time = now
        elif send_times:
            self.last_alive_time = now
            if send_times[-1] > self._last_holding_time:  # otherwise the sample includes the server's backpressure
                self.round_trip_seconds += ROUND_TRIP_SMOOTHING * (now - send_times[-1] - self.round_trip_seconds)

    @property
    def timeout_seconds(self) -> float:
        round_trip_seconds = min(self.round_trip_seconds, MAX_ROUND_TRIP_SECONDS)
        return (BASE_TIMEOUT_SECONDS + TIMEOUT_ROUND_TRIPS * round_trip_seconds) * self._timeout_multiplier

    @property
    def deadline(self) -> float:
        """The connection has failed if no acknowledgement arrives by this time."""
        if not self._unacknowledged_send_times:
            return math.inf
        return max(self.last_alive_time, self._unacknowledged_send_times[0]) + self.timeout_seconds

    def get_ping_time(self, *, is_active: bool, min_interval_seconds: float = 0.0) -> float:
        """When to send a ping, if nothing else is sent before."""
        interval_seconds = ACTIVE_PING_SECONDS + self.round_trip_seconds / 2 if is_active else IDLE_PING_SECONDS
        return self._last_send_time + max(interval_seconds, min_interval_seconds)

    def choose_message_ms(self, requested_ms: int) -> float:
        """Headers outweigh small payloads, and on a slow link a longer message adds little to the latency."""
        return min(max(requested_ms, MESSAGE_ROUND_TRIPS * self.round_trip_seconds * 1000), MAX_MESSAGE_MS)
