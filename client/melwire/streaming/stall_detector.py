"""Distinguishes a stalled audio source from one that delivers large chunks or has jitter. No I/O, no clock."""

import math

STALL_GRACE_SECONDS = 2.0
# A source that delivers N seconds at once is next due N seconds later. These bound N, for a backlog that then stalls.
MAX_BURST_SECONDS = 10.0  # in several chunks
MAX_CHUNK_SECONDS = 60.0  # in one


class StallDetector:
    """A source has stalled once the audio that it delivered would have played out, plus a grace period."""

    def __init__(self) -> None:
        self.deadline = math.inf  # finite only while waiting for the source, after it has delivered audio
        self._playout_end_time = -math.inf
        self._has_new_audio = False

    def record_audio(self, seconds: float, now: float) -> None:
        max_lead_seconds = max(MAX_BURST_SECONDS, min(seconds, MAX_CHUNK_SECONDS))
        playout_end_time = min(max(self._playout_end_time, now) + seconds, now + max_lead_seconds)
        self._playout_end_time = max(self._playout_end_time, playout_end_time)
        self._has_new_audio = True
        self.deadline = math.inf

    def record_read_start(self, now: float) -> None:
        """The deadline starts here and not in `record_audio`, so that backpressure does not count as a stall."""
        if self._has_new_audio:
            self._has_new_audio = False
            self.deadline = max(self._playout_end_time, now) + STALL_GRACE_SECONDS

    def record_flush(self) -> None:
        self._has_new_audio = False
        self.deadline = math.inf
