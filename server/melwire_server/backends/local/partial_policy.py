"""When the open segment is decoded for a partial, and at what priority. Lengths are frames."""

from melwire_server.backends.local.jobs import Priority
from melwire_server.backends.local.segmenter import SegmentBounds

FIRST_PARTIAL_DELAY_FRAMES = 20  # after the onset
FIRST_PARTIAL_RETRY_FRAMES = 8  # after an attempt that gave no text
MAX_FIRST_PARTIAL_FRAMES = 200  # a longer segment that has no text yet is no longer urgent
LENGTH_TO_INTERVAL_RATIO = 12  # each partial decodes the whole segment again, so they thin out as it grows


def select_partial_priority(bounds: SegmentBounds, *, has_partial_text: bool) -> Priority:
    is_first = not has_partial_text and bounds.frame_count <= MAX_FIRST_PARTIAL_FRAMES
    return Priority.OPENING if is_first else Priority.PARTIAL


def is_partial_due(
    bounds: SegmentBounds,
    previous_bounds: SegmentBounds | None,
    *,
    priority: Priority,
    onset_frame: int,
    min_interval_frames: int,
) -> bool:
    """Whether the open segment has grown enough since `previous_bounds` were decoded, or since its onset."""
    if priority is Priority.OPENING:
        interval_frames = FIRST_PARTIAL_RETRY_FRAMES if previous_bounds else FIRST_PARTIAL_DELAY_FRAMES
    else:
        interval_frames = max(min_interval_frames, bounds.frame_count // LENGTH_TO_INTERVAL_RATIO)
    return bounds.end_frame - (previous_bounds.end_frame if previous_bounds else onset_frame) >= interval_frames
