"""Bounds the memory that all sessions hold together: decoded frames, segmenter state and jobs.

Backpressure alone cannot do that. An open segment is freed only by more frames, so holding its stream would deadlock,
and ending the segment early would make the text depend on load. So past the soft limit only streams that have work
pending are held, and past the hard limit streams are evicted. Their clients resume from the last commit.
"""

from collections import Counter
from typing import Protocol

from melwire_server.backends.local.jobs import ClientKey

MIN_HARD_LIMIT_BYTES = 160 << 20
HARD_LIMIT_BYTES_PER_WORKER = 16 << 20  # a large server admits more talkers
SOFT_LIMIT_RATIO = 0.6
EVICTION_TARGET_RATIO = 0.95  # some headroom, so that not every message sorts the sessions


class MemoryConsumer(Protocol):
    client: ClientKey

    @property
    def is_stalled(self) -> bool:
        """Whether its memory waits for frames that are overdue."""

    @property
    def has_running_job(self) -> bool: ...

    def evict_stream(self) -> None:
        """End the stream with a retryable error, and set its usage to zero."""


def compute_hard_limit_bytes(worker_count: int) -> int:
    return max(MIN_HARD_LIMIT_BYTES, HARD_LIMIT_BYTES_PER_WORKER * worker_count)


class MemoryBudget:
    def __init__(self, hard_limit_bytes: int) -> None:
        self.hard_limit_bytes = hard_limit_bytes
        self.used_bytes = 0
        self._usage_bytes: dict[MemoryConsumer, int] = {}

    @property
    def is_over_soft_limit(self) -> bool:
        return self.used_bytes > SOFT_LIMIT_RATIO * self.hard_limit_bytes

    def set_usage(self, consumer: MemoryConsumer, byte_count: int) -> None:
        self.used_bytes += byte_count - self._usage_bytes.pop(consumer, 0)
        if byte_count:
            self._usage_bytes[consumer] = byte_count

    def enforce_hard_limit(self) -> None:
        """Evict stalled streams first, then the largest of the client that holds the most.

        A stream whose job is running goes last, so that an overloaded server still makes progress.
        """
        if self.used_bytes <= self.hard_limit_bytes:
            return
        client_bytes = Counter[ClientKey]()
        for consumer, byte_count in self._usage_bytes.items():
            client_bytes[consumer.client] += byte_count

        def get_eviction_key(consumer: MemoryConsumer) -> tuple[bool, bool, int, int]:
            is_idle = not consumer.has_running_job
            return is_idle, consumer.is_stalled, client_bytes[consumer.client], self._usage_bytes[consumer]

        candidates = sorted(self._usage_bytes, key=get_eviction_key)
        while candidates and self.used_bytes > EVICTION_TARGET_RATIO * self.hard_limit_bytes:
            candidates.pop().evict_stream()
