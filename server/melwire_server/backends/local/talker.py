"""Whether the speech of one live stream gets live priority, is deferred, or is a backlog."""

from collections.abc import Callable

from melwire_server import metrics
from melwire_server.backends.local.admission import AdmissionController
from melwire_server.backends.local.jobs import MIN_JOB_COST_FRAMES, ClientKey
from melwire_server.backends.local.rate_limiter import RateLimiter, RateLimiterPool


class Talker:
    """A session's side of admission. `report_waiting` is `Results.waiting`."""

    def __init__(
        self,
        *,
        client: ClientKey,
        admission: AdmissionController,
        rate_limiters: RateLimiterPool,
        clock: Callable[[], float],
        report_waiting: Callable[[bool], None],
    ) -> None:
        self.is_admitted = False
        self._client = client
        self._admission = admission
        self._rate_limiters = rate_limiters
        self._clock = clock
        self._report_waiting = report_waiting
        self._rate_limiter: RateLimiter | None = None
        self._is_waiting = False

    def charge_frames(self, frame_count: int) -> None:
        # Acquired on first use, so that opening streams in advance does not collect full buckets.
        self._rate_limiter = self._rate_limiter or self._rate_limiters.acquire_limiter(self._client, self._clock())
        self._rate_limiter.consume_tokens(frame_count, self._clock())

    def charge_final(self, charged_frame_count: int) -> None:
        """Charge the rest of a job's minimum cost, for a final that commits `charged_frame_count` received frames."""
        self.charge_frames(max(0, MIN_JOB_COST_FRAMES - charged_frame_count))

    def update_admission(self, *, has_final: bool, has_deferred_final: bool) -> None:
        """Call while speech arrives, and before each final is submitted."""
        if self._rate_limiter and self._rate_limiter.is_exceeded:  # the stream is late, not the server
            self.release_slot()
            self.set_waiting(False)
            return
        # Commits are ordered, so a slot is of no use behind speech that was deferred.
        is_behind = has_deferred_final or (has_final and self._is_waiting)
        self.is_admitted = self._admission.acquire_slot(self, self._client, renew_only=is_behind)
        self.set_waiting(not self.is_admitted)

    def set_waiting(self, is_waiting: bool) -> None:
        if is_waiting and not self._is_waiting:
            metrics.DEFERRALS.inc()
        self._is_waiting = is_waiting
        self._report_waiting(is_waiting)

    def release_slot(self) -> None:
        self._admission.release_slot(self)
        self.is_admitted = False

    def close(self) -> None:
        self.release_slot()
        if self._rate_limiter:
            self._rate_limiters.release_limiter(self._client, self._rate_limiter, self._clock())
            self._rate_limiter = None
