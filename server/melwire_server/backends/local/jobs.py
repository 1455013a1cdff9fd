"""The scheduler's unit of work, and its priorities."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from time import monotonic

from melwire_server.models.base import Segment, SegmentResult

type ClientKey = Hashable  # the unit of fair sharing: a device id, or a token for one stream that has none

MIN_JOB_COST_FRAMES = 100  # padding, retries and reading the weights make a shorter segment no cheaper


class Priority(IntEnum):
    """A lower value is more urgent. The names are public: they are the values of the metric label `rank`."""

    LIVE = auto()  # finals of admitted live speech
    EARLY = auto()  # speculative finals, started during the trailing silence
    OPENING = auto()  # the first partial of a segment
    PARTIAL = auto()  # later partials
    FILE = auto()  # files, backlogs and deferred speech

    @property
    def label(self) -> str:
        return self.name.lower()


LIVE_FINAL_PRIORITIES = (Priority.LIVE, Priority.EARLY)
PARTIAL_PRIORITIES = (Priority.OPENING, Priority.PARTIAL)


@dataclass(eq=False, kw_only=True, slots=True)
class Job:
    """One segment to recognize. `on_result` is called on the event loop, with None if the model raised."""

    segment: Segment
    client: ClientKey
    on_result: Callable[[SegmentResult | None], None]
    priority: Priority = Priority.FILE
    is_queued: bool = False
    is_cancelled: bool = False
    submit_time: float = field(default_factory=monotonic)

    @property
    def cost_frames(self) -> int:
        return max(self.segment.frame_count, MIN_JOB_COST_FRAMES)
