"""Admits speech, not connections: only as many streams may talk at once as the model can answer promptly."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic

from melwire.arrays import FRAMES_PER_SECOND
from melwire_server import metrics
from melwire_server.backends.local.jobs import ClientKey, Priority
from melwire_server.backends.local.scheduler import Scheduler

# Finals come in bursts, and only spare capacity clears a burst. The amount needed depends little on the server's size.
RESERVED_RTFX = 17
MAX_UTILIZATION = 0.9
# A slow server cannot reserve that much. It accepts a short peak, and is strict only while it defers speech.
PEAK_UTILIZATION = 0.6
SATURATED_UTILIZATION = 1 / 3
SLOT_TIMEOUT_SECONDS = 2.0  # a talker keeps its slot through this much silence
MAX_QUEUE_DELAY_SECONDS = 0.5  # no talker is admitted whose final would wait longer for those in the queue


@dataclass(frozen=True, slots=True, kw_only=True)
class Slot:
    client: ClientKey
    renewal_time: float


class AdmissionController:
    """Hands out admission slots. A talker is a live session that is receiving speech."""

    def __init__(self, scheduler: Scheduler, max_talkers: int | None, clock: Callable[[], float] = monotonic) -> None:
        self._scheduler = scheduler
        self._max_talkers = max_talkers
        self._clock = clock
        self._slots: OrderedDict[Hashable, Slot] = OrderedDict()  # by talker, least recently renewed first
        self._last_rejection_time = -math.inf
        metrics.TALKERS.set_function(self.count_talkers)
        metrics.TALKER_CAPACITY.set_function(self.compute_capacity)

    def compute_capacity(self) -> int:
        if self._max_talkers:
            return self._max_talkers
        rtfx = self._scheduler.rtfx
        min_utilization = SATURATED_UTILIZATION if self._is_saturated else PEAK_UTILIZATION
        return max(1, int(min(max(rtfx - RESERVED_RTFX, rtfx * min_utilization), rtfx * MAX_UTILIZATION)))

    def count_talkers(self) -> int:
        """Also releases the slots that have timed out."""
        expiry_time = self._clock() - SLOT_TIMEOUT_SECONDS
        while self._slots and next(iter(self._slots.values())).renewal_time < expiry_time:
            self._slots.popitem(last=False)
        return len(self._slots)

    @property
    def _is_saturated(self) -> bool:
        return self._clock() < self._last_rejection_time + SLOT_TIMEOUT_SECONDS

    @property
    def is_overloaded(self) -> bool:
        """Whether deferred speech is waiting for the model."""
        return self._is_saturated and self._scheduler.get_queued_seconds(Priority.FILE) > 0

    def acquire_slot(self, talker: Hashable, client: ClientKey, *, renew_only: bool = False) -> bool:
        """Renew the slot of `talker`, or give it one unless `renew_only`. Returns whether it now holds one."""
        talker_count = self.count_talkers()
        if talker not in self._slots:
            is_full = talker_count >= self.compute_capacity()
            if is_full:
                self._last_rejection_time = self._clock()
            if renew_only or self._estimate_queue_delay_seconds(client) > MAX_QUEUE_DELAY_SECONDS:
                return False
            if is_full and not self._preempt_slot(client):
                return False
        self._slots[talker] = Slot(client=client, renewal_time=self._clock())
        self._slots.move_to_end(talker)
        return True

    def _estimate_queue_delay_seconds(self, client: ClientKey) -> float:
        cost_frames = self._scheduler.dispatcher.estimate_cost_ahead(Priority.LIVE, client)
        return cost_frames / FRAMES_PER_SECOND / self._scheduler.rtfx

    def _preempt_slot(self, client: ClientKey) -> bool:
        """Free a slot for `client`, if another client would still have at least as many (max-min fairness)."""
        slot_counts = Counter(slot.client for slot in self._slots.values())
        largest_client, largest_count = slot_counts.most_common(1)[0]
        if largest_count < slot_counts[client] + 2:
            return False
        self.release_slot(next(talker for talker, slot in self._slots.items() if slot.client == largest_client))
        return True

    def release_slot(self, talker: Hashable) -> None:
        self._slots.pop(talker, None)

    def release_slot_if_over_capacity(self, talker: Hashable) -> None:
        """Call at an endpoint, which is where a server that has become slower reclaims slots."""
        if self.count_talkers() > self.compute_capacity():
            self.release_slot(talker)
