"""Divides the words of two segments that overlap."""

from collections.abc import Sequence

import numpy as np

from melwire_server.models.base import TimedWord

MAX_SPLIT_OFFSET_FRAMES = 80
SUFFICIENT_CLEARANCE_FRAMES = 40
OFFSET_PENALTY = 0.02  # frames of clearance, for each frame of offset


def find_overlap_split(words: Sequence[TimedWord], boundary_frame: int) -> int:
    """The frame near `boundary_frame` that is farthest from the middle of any word.

    The next segment recognizes the same words at slightly other times, and must put each on the same side.
    """
    offsets = np.arange(-MAX_SPLIT_OFFSET_FRAMES, MAX_SPLIT_OFFSET_FRAMES + 1)
    middle_frames = np.array([-np.inf, *(word.middle_frame for word in words)])
    clearances = np.abs((boundary_frame + offsets)[:, None] - middle_frames).min(axis=1)
    scores = clearances.clip(0, SUFFICIENT_CLEARANCE_FRAMES) - np.abs(offsets) * OFFSET_PENALTY
    return boundary_frame + int(offsets[scores.argmax()])
