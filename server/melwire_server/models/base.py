"""The interface between the local backend and a model. Positions are 10 ms frames from the start of the stream."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from melwire.profiles import Frames, Profile


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Segment:
    """Speech to recognize as a whole."""

    profile: Profile
    start_frame: int
    frames: Frames  # from `profile.decode`, one row for each frame
    context: Frames | None = None  # the frames just before `start_frame`, which the model may use on a retry
    phrases: tuple[str, ...] = ()
    language: str = ""
    is_partial: bool = False  # the speech continues, so the model makes one pass and no retry

    @property
    def frame_count(self) -> int:
        return len(self.frames)


@dataclass(frozen=True, slots=True, kw_only=True)
class TimedWord:
    """One word, with its punctuation. `confidence` is 0 to 1."""

    text: str
    start_frame: int
    end_frame: int
    confidence: float

    @property
    def middle_frame(self) -> float:
        return (self.start_frame + self.end_frame) / 2


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentResult:
    """`warnings` are keys of `melwire.results.WARNINGS`."""

    words: Sequence[TimedWord] = ()
    warnings: tuple[str, ...] = ()


class WorkerContext(Protocol):
    """What the scheduler offers to a model during one batch."""

    def check_preemption(self) -> None:
        """Call this every few milliseconds. It may run another batch on the same model, or raise to cancel this one."""

    def submit_to_idle_worker[T](self, work: Callable[[], T]) -> Future[T] | None:
        """Start `work` on an idle core. Returns None, without running it, if there is none."""


class InlineContext:
    """The `WorkerContext` of a caller with no scheduler: no preemption and no idle worker."""

    def check_preemption(self) -> None:
        pass

    def submit_to_idle_worker[T](self, work: Callable[[], T]) -> Future[T] | None:
        return None


class Model(Protocol):
    """A loaded model. All worker threads share it."""

    profiles: Sequence[Profile]
    languages: Sequence[str]  # the hints that it takes, as ISO 639-1 codes
    max_segment_frames: int  # the segmenter splits speech without a pause at this length, which is at least 2000
    initial_rtfx: float  # seconds of audio per second on one core, assumed until the scheduler has measured it

    def recognize_batch(self, segments: Sequence[Segment], worker: WorkerContext) -> list[SegmentResult]:
        """One result for each segment, independent of the rest of the batch."""

    def filter_words(
        self, words: Sequence[TimedWord], *, speech_end_frame: int, ends_talkspurt: bool
    ) -> list[TimedWord]:
        """Drop the words that the model predicted past `speech_end_frame`.

        This is separate from `recognize_batch`, because a speculative final is recognized before its endpoint is known.
        """
