"""Finds the gaps in decoded audio from its timestamps.

FFmpeg's `aresample=async` would fill a jump of any length with samples, and drop audio after a backward jump.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import av

MIN_GAP_SECONDS = 0.1  # less is jitter or rounding; this is FFmpeg's `min_hard_comp`
MAX_GAP_SECONDS = 1e9
MAX_OVERLAP_SECONDS = 1.0  # a larger backward jump is a clock reset
LOOKAHEAD_FRAMES = 50  # a jump that is undone within so many frames is a corrupt timestamp


@dataclass(frozen=True, slots=True)
class Gap:
    """An interval for which the container has no audio."""

    seconds: float


@dataclass(slots=True)
class TimedFrame:
    frame: av.AudioFrame
    clock_offset: float  # the frame's timestamp minus the duration of all frames before it, in seconds
    byte_offset: int | None  # of its packet, or of its page in Ogg


def retime_ogg_pages(frames: Iterable[TimedFrame], end_time: float | None) -> Iterator[TimedFrame]:
    """Move each forward jump one page earlier.

    A page's granule position is its end time, and FFmpeg applies it to the next page. So the page after a lost one
    gets the timestamps of the lost one. For the last page, the jump is the distance to the track's `end_time`.
    """
    page: list[TimedFrame] = []

    def delay_page(jump: float) -> None:
        for timed in page if jump > MIN_GAP_SECONDS else ():
            timed.clock_offset += jump

    decoded_seconds = 0.0
    for current in frames:
        if page:
            delay_page(current.clock_offset - page[-1].clock_offset)
            if current.byte_offset != page[-1].byte_offset:
                yield from page
                page.clear()
        page.append(current)
        decoded_seconds += current.frame.samples / current.frame.rate
    if page and end_time is not None:
        delay_page(end_time - decoded_seconds - page[-1].clock_offset)
    yield from page


def insert_gaps(
    frames: Iterable[TimedFrame], start_time: float | None, min_start_delay_seconds: float
) -> Iterator[av.AudioFrame | Gap]:
    """Yield every frame, with a `Gap` at each forward jump. After a clock reset, time continues without a gap.

    Time zero is the container's `start_time`, if the first frame is at least `min_start_delay_seconds` later.
    """
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return
    baseline = first.clock_offset
    if start_time is not None and baseline - start_time >= min_start_delay_seconds:
        baseline = start_time
    pending: deque[TimedFrame] = deque()  # from an unconfirmed jump onwards
    for current in chain([first], frames, [None]):
        if current and -MAX_OVERLAP_SECONDS <= current.clock_offset - baseline <= MIN_GAP_SECONDS:
            while pending:
                yield pending.popleft().frame
            yield current.frame
            continue
        if current:
            pending.append(current)
        while len(pending) > (LOOKAHEAD_FRAMES if current else 0):
            jump = min(timed.clock_offset for timed in pending) - baseline
            if jump > MIN_GAP_SECONDS or pending[0].clock_offset - baseline < -MAX_OVERLAP_SECONDS:
                if MIN_GAP_SECONDS < jump < MAX_GAP_SECONDS:
                    yield Gap(jump)
                baseline += jump
            yield pending.popleft().frame
            while pending and -MAX_OVERLAP_SECONDS <= pending[0].clock_offset - baseline <= MIN_GAP_SECONDS:
                yield pending.popleft().frame
