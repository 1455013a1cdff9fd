"""Turns the payloads of one talkspurt into segments for the model."""

from melwire.arrays import FRAMES_PER_SECOND
from melwire_server.backends import StreamInfo
from melwire_server.backends.local.frame_buffer import FrameBuffer
from melwire_server.backends.local.resume_point import get_lookback_frames
from melwire_server.backends.local.segmenter import SegmentBounds, Segmenter
from melwire_server.models.base import Segment

STALL_TIMEOUT_SECONDS = 2.0  # behind real time


class Talkspurt:
    """The frames between two gaps. Each payload is decoded once, for the segmenter and the model alike."""

    def __init__(self, stream: StreamInfo, segmenter: Segmenter, now: float) -> None:
        self.segmenter = segmenter
        self._stream = stream
        self._buffer = FrameBuffer(segmenter.start_frame)
        self.reset_stall_deadline(now)

    @property
    def allocated_bytes(self) -> int:
        return self._buffer.allocated_bytes + self.segmenter.allocated_bytes

    def reset_stall_deadline(self, now: float) -> None:
        self.stall_deadline = now + STALL_TIMEOUT_SECONDS

    def push(self, payload: bytes, now: float) -> list[SegmentBounds]:
        """Returns the segments that `payload` ends. Build them before `discard_unneeded_frames`."""
        frames = self._stream.profile.decode(payload)
        self._buffer.append(frames)
        self.stall_deadline = min(self.stall_deadline + len(frames) / FRAMES_PER_SECOND, now + STALL_TIMEOUT_SECONDS)
        return self.segmenter.push(self._stream.profile.compute_band_levels(frames))

    def discard_unneeded_frames(self) -> None:
        self._buffer.discard_before(self.segmenter.align_to_block(self.segmenter.history_start_frame))

    def build_segment(self, bounds: SegmentBounds, *, is_partial: bool) -> Segment:
        """The segment and its context are extended back to the start of a block."""
        start_frame = self.segmenter.align_to_block(bounds.start_frame)
        context_start_frame = self.segmenter.align_to_block(bounds.start_frame - bounds.context_frames)
        has_context = context_start_frame < start_frame
        return Segment(
            profile=self._stream.profile,
            start_frame=start_frame,
            frames=self._buffer.copy_frames(start_frame, bounds.end_frame),
            context=self._buffer.copy_frames(context_start_frame, start_frame) if has_context else None,
            phrases=self._stream.phrases,
            language=self._stream.language,
            is_partial=is_partial,
        )

    def compute_resume_frame(self, bounds: SegmentBounds) -> int:
        """The `resume_from` of the commit of `bounds`."""
        resume_frame = max(self.segmenter.start_frame, bounds.boundary_frame - get_lookback_frames(bounds))
        return self.segmenter.align_to_block(resume_frame)
