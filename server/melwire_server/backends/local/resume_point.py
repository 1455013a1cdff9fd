"""Carries the segmenter's state at a segment boundary in the two numbers of a commit.

A resumed stream must get the segments of an uninterrupted one. After an endpoint, `done_until` is the boundary. After
an overlap it is the overlap split, which depends on the words, so `resume_from` gives the boundary instead, by lying a
fixed distance before it. That distance is longer than any after an endpoint, which tells the two cases apart.
"""

from melwire.audio.vad import MEMORY_FRAMES
from melwire_server.backends.local.overlap import MAX_SPLIT_OFFSET_FRAMES
from melwire_server.backends.local.segmenter import MAX_POST_ROLL_FRAMES, SegmentBounds

# The segmenter reads the VAD's output from the post-roll before a boundary on.
ENDPOINT_LOOKBACK_FRAMES = MEMORY_FRAMES + MAX_POST_ROLL_FRAMES
# A whole number of blocks, and more than ENDPOINT_LOOKBACK_FRAMES + MAX_SPLIT_OFFSET_FRAMES + one block.
OVERLAP_LOOKBACK_FRAMES = 320


def get_lookback_frames(bounds: SegmentBounds) -> int:
    """How far before the boundary of `bounds` a resumed stream must begin."""
    return OVERLAP_LOOKBACK_FRAMES if bounds.overlaps_next else ENDPOINT_LOOKBACK_FRAMES


def find_overlap_boundary(*, done_until: int, resume_from: int) -> int | None:
    """The boundary of the overlap that this commit followed, or None if it followed an endpoint."""
    boundary_frame = resume_from + OVERLAP_LOOKBACK_FRAMES
    return boundary_frame if abs(done_until - boundary_frame) <= MAX_SPLIT_OFFSET_FRAMES else None
