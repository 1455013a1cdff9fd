"""Which priority runs next: the most urgent, unless it has exceeded its share of the workers' time.

Background work is all but the live finals: partials and file jobs.
"""

from collections import deque
from collections.abc import Collection, Iterable

from melwire_server.backends.local.jobs import LIVE_FINAL_PRIORITIES, PARTIAL_PRIORITIES, ClientKey, Priority

PARTIAL_TIME_WEIGHT = 3  # while file jobs wait, partials get a quarter of the time
MAX_PARTIAL_EXCESS_SECONDS = 2.0

# After a burst of live finals, waiting background work gets the share of one more live client, and at least the tenth
# of the time that admission never gives out.
FINAL_BURST_SECONDS_PER_WORKER = 2.0
MAX_BACKGROUND_TIME_WEIGHT = 9
RECENT_FINAL_COUNT = 32  # the live clients are counted among so many jobs


class PriorityPolicy:
    """Not thread-safe: the dispatcher calls it under its lock."""

    def __init__(self, worker_count: int) -> None:
        self._partial_excess_seconds = 0.0  # weighted time of partials minus that of file jobs
        self._final_excess_seconds = 0.0  # time of live finals minus the weighted time of background work
        self._final_burst_seconds = FINAL_BURST_SECONDS_PER_WORKER * worker_count
        self._recent_final_clients: deque[ClientKey] = deque(maxlen=RECENT_FINAL_COUNT)
        self._background_time_weight = 1

    @property
    def is_background_starved(self) -> bool:
        return self._final_excess_seconds > self._final_burst_seconds

    def select_priority(self, queued: Collection[Priority], running: Priority | None = None) -> Priority | None:
        """The priority to take a batch from, or None if nothing is `queued` that outranks the `running` batch."""
        candidates = [priority for priority in Priority if priority in queued or priority is running]
        if self.is_background_starved and running not in LIVE_FINAL_PRIORITIES:
            candidates = [other for other in candidates if other not in LIVE_FINAL_PRIORITIES] or candidates
        if Priority.FILE in candidates and self._partial_excess_seconds > 0:
            candidates = [other for other in candidates if other not in PARTIAL_PRIORITIES or other is running]
        return candidates[0] if candidates and candidates[0] is not running else None

    def record_dispatch(self, priority: Priority, clients: Iterable[ClientKey]) -> None:
        if priority in LIVE_FINAL_PRIORITIES:
            self._recent_final_clients.extend(clients)
            self._background_time_weight = min(len(set(self._recent_final_clients)), MAX_BACKGROUND_TIME_WEIGHT)

    def record_time(self, priority: Priority, seconds: float, *, has_background_work: bool) -> None:
        if priority in LIVE_FINAL_PRIORITIES:
            if has_background_work:
                self._final_excess_seconds = min(self._final_excess_seconds + seconds, 2 * self._final_burst_seconds)
            return
        self._final_excess_seconds = max(self._final_excess_seconds - self._background_time_weight * seconds, 0)
        excess = self._partial_excess_seconds + (
            -seconds if priority is Priority.FILE else PARTIAL_TIME_WEIGHT * seconds
        )
        self._partial_excess_seconds = min(max(excess, -MAX_PARTIAL_EXCESS_SECONDS), MAX_PARTIAL_EXCESS_SECONDS)
