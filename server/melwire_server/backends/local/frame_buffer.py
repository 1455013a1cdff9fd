"""The decoded frames of one talkspurt that a segment may still need."""

import sys
from typing import Any

import numpy as np

from melwire.profiles import Frames


class FrameBuffer:
    """Consecutive frames from `start_frame` on. Appending and discarding take amortized constant time per frame."""

    def __init__(self, start_frame: int) -> None:
        self.start_frame = start_frame
        self._data = bytearray()
        self._row_type: np.dtype[Any] = np.dtype(np.uint8)  # until the first frames arrive

    @property
    def allocated_bytes(self) -> int:
        return sys.getsizeof(self._data)

    def append(self, frames: Frames) -> None:
        """`frames` is (frames, columns), with the same columns and type in every call."""
        self._row_type = np.dtype((frames.dtype, frames.shape[1:]))
        self._data += frames.tobytes()

    def copy_frames(self, start_frame: int, end_frame: int) -> Frames:
        assert start_frame >= self.start_frame
        return np.frombuffer(self._data[self._get_offset(start_frame) : self._get_offset(end_frame)], self._row_type)

    def discard_before(self, frame: int) -> None:
        """`frame` must not be past the last frame that was appended."""
        if frame > self.start_frame:
            del self._data[: self._get_offset(frame)]
            self.start_frame = frame

    def _get_offset(self, frame: int) -> int:
        return (frame - self.start_frame) * self._row_type.itemsize
