"""Finds the segments of a talkspurt from its frames alone. Positions are frames from the start of the stream."""

import sys
from array import array
from dataclasses import dataclass

import numpy as np

from melwire.arrays import Floats
from melwire.audio.vad import MEMORY_FRAMES, WARM_UP_FRAMES, Vad
from melwire_server.backends.local.endpoint_rules import FILE_ENDPOINT_RULES, build_live_endpoint_rules

VAD_THRESHOLD = 1.15  # in the VAD's noise margins above the noise floor; quantization takes steady noise up to 1
INACTIVE_LEVEL_DB = -1.0  # replaces the level of a frame under that threshold
SPEECH_RANGE_DB = 30  # a frame further under the segment's peak counts as silence
PEAK_DECAY_DB_PER_FRAME = 0.03
# A segment this far under the peak of the last two seconds, and this short, is a breath or an echo.
ECHO_ATTENUATION_DB = 32
MAX_ECHO_FRAMES = 60

PRE_ROLL_FRAMES = 40
MAX_POST_ROLL_FRAMES = 24
SILENCE_COMMIT_INTERVAL_FRAMES = 500

# Speech without an endpoint is split at its quietest frame, and both segments overlap that boundary.
OVERLAP_FRAMES = 200
BOUNDARY_SEARCH_FRAMES = 1000
BOUNDARY_SMOOTHING_FRAMES = 25

# A short live segment soon after another may be the rest of its sentence, so it gets the frames before it as context.
MAX_FRAGMENT_FRAMES = 400
MAX_FRAGMENT_GAP_FRAMES = 80
CONTEXT_FRAMES = MEMORY_FRAMES  # a resumed stream has these too

FIXED_STATE_BYTES = 8192  # mostly the VAD's window


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmenterConfig:
    is_live: bool
    pause_frames: int
    max_segment_frames: int
    block_frames: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentBounds:
    """Recognize the frames from `start_frame` to `end_frame`, if any, and commit the words before `boundary_frame`."""

    start_frame: int
    end_frame: int
    boundary_frame: int
    speech_end_frame: int | None = None  # the last loud frame, if silence follows it
    context_frames: int = 0  # how many frames before `start_frame` may help the model

    @classmethod
    def from_silence(cls, boundary_frame: int) -> SegmentBounds:
        return cls(start_frame=boundary_frame, end_frame=boundary_frame, boundary_frame=boundary_frame)

    @property
    def frame_count(self) -> int:
        return self.end_frame - self.start_frame

    @property
    def overlaps_next(self) -> bool:
        return self.end_frame > self.boundary_frame


@dataclass(slots=True, kw_only=True)
class OpenSegment:
    """A segment that has no endpoint yet."""

    start_frame: int
    onset_frame: int  # the first active frame
    last_loud_frame: int
    peak_db: float = 0.0
    active_frame_count: int = 0
    exceeds_echo_level: bool = False

    @property
    def is_echo(self) -> bool:
        return not self.exceeds_echo_level and self.active_frame_count < MAX_ECHO_FRAMES


class Segmenter:
    """Segments one talkspurt that begins at `start_frame`. The frames before `boundary_frame` have their text.

    Its whole state at a boundary is that frame, `follows_overlap`, and what the VAD gives for the frames around it.
    """

    def __init__(
        self, config: SegmenterConfig, *, start_frame: int, boundary_frame: int, follows_overlap: bool = False
    ) -> None:
        self.start_frame = start_frame
        self.end_frame = start_frame  # of the frames pushed so far
        self.boundary_frame = max(start_frame, boundary_frame)
        self.open_segment: OpenSegment | None = None
        self._config = config
        self._rules = build_live_endpoint_rules(config.pause_frames) if config.is_live else FILE_ENDPOINT_RULES
        self._min_silence_frames = min(rule.min_silence_frames for rule in self._rules)
        self._post_roll_frames = min(MAX_POST_ROLL_FRAMES, config.pause_frames // 2)
        self._follows_overlap = follows_overlap
        self._next_scan_frame = self.boundary_frame
        self._vad = Vad()
        self.history_start_frame = start_frame  # no later segment, nor its context, begins before this
        self._levels_db = array("f")  # from `history_start_frame` on
        self._recent_peaks_db = array("f")

    def push(self, band_levels: Floats) -> list[SegmentBounds]:
        """Take the next (frames, BAND_COUNT) of `Profile.compute_band_levels`, and return the segments they end."""
        activities, levels_db, recent_peaks_db = self._vad.push(band_levels)
        self._levels_db.fromlist(np.where(activities > VAD_THRESHOLD, levels_db, INACTIVE_LEVEL_DB).tolist())
        self._recent_peaks_db.fromlist(recent_peaks_db.tolist())
        self.end_frame += len(band_levels)
        segments = []
        while bounds := self._find_next_segment():
            segments.append(bounds)
            self.boundary_frame = bounds.boundary_frame
            self.open_segment = None
            self._next_scan_frame = bounds.boundary_frame
            self._follows_overlap = bounds.overlaps_next
        self._discard_history()
        return segments

    def finish_talkspurt(self, gap_frame: int) -> SegmentBounds:
        """The last segment of a talkspurt that ends at `gap_frame`."""
        segment = self.open_segment
        is_in_warm_up = self.boundary_frame == self.start_frame < gap_frame < self.start_frame + WARM_UP_FRAMES
        if segment is None and is_in_warm_up:  # too short for the VAD to find the noise floor, so it may be speech
            return SegmentBounds(start_frame=self.start_frame, end_frame=gap_frame, boundary_frame=gap_frame)
        if segment is None or segment.is_echo or gap_frame <= self.boundary_frame:
            return SegmentBounds.from_silence(gap_frame)
        end_frame = min(gap_frame, segment.last_loud_frame + 2 * self._post_roll_frames)
        return self._build_bounds(segment, end_frame, gap_frame, speech_end_frame=segment.last_loud_frame)

    def align_to_block(self, frame: int) -> int:
        """The first frame of the block that holds `frame`."""
        return frame - (frame - self.start_frame) % self._config.block_frames

    @property
    def allocated_bytes(self) -> int:
        return FIXED_STATE_BYTES + sys.getsizeof(self._levels_db) + sys.getsizeof(self._recent_peaks_db)

    @property
    def is_in_speech(self) -> bool:
        return self.open_segment is not None and self.open_segment.exceeds_echo_level

    @property
    def is_in_trailing_silence(self) -> bool:
        segment = self.open_segment
        return segment is not None and self.end_frame >= segment.last_loud_frame + self._post_roll_frames

    @property
    def provisional_bounds(self) -> SegmentBounds | None:
        """The open segment so far. In trailing silence these are its final frames, if the silence lasts."""
        segment = self.open_segment
        if segment is None or segment.is_echo:
            return None
        end_frame = min(self.end_frame, segment.last_loud_frame + self._post_roll_frames)
        return self._build_bounds(segment, end_frame, end_frame)

    def _find_next_segment(self) -> SegmentBounds | None:
        segment = self.open_segment
        for frame in range(self._next_scan_frame, self.end_frame):
            index = frame - self.history_start_frame
            level_db = self._levels_db[index]
            if level_db >= 0:
                if segment is None:
                    segment = OpenSegment(start_frame=self._find_start(frame), onset_frame=frame, last_loud_frame=frame)
                segment.active_frame_count += 1
                segment.exceeds_echo_level |= level_db >= self._recent_peaks_db[index] - ECHO_ATTENUATION_DB
                segment.peak_db = max(segment.peak_db, level_db)
                if level_db > segment.peak_db - SPEECH_RANGE_DB:
                    segment.last_loud_frame = frame
            if segment is None:
                if frame - PRE_ROLL_FRAMES - self.boundary_frame >= SILENCE_COMMIT_INTERVAL_FRAMES:
                    return SegmentBounds.from_silence(frame - PRE_ROLL_FRAMES)
                continue
            segment.peak_db -= PEAK_DECAY_DB_PER_FRAME
            if frame - segment.last_loud_frame >= self._min_silence_frames and self._is_endpoint(segment, frame):
                end_frame = segment.last_loud_frame + self._post_roll_frames
                if segment.is_echo:
                    return SegmentBounds.from_silence(end_frame)
                return self._build_bounds(segment, end_frame, end_frame, speech_end_frame=segment.last_loud_frame)
            if frame - segment.start_frame >= self._config.max_segment_frames:
                quietest_frame = self._find_quietest_frame(frame - BOUNDARY_SEARCH_FRAMES, frame - OVERLAP_FRAMES)
                boundary_frame = self.align_to_block(quietest_frame)  # so that `resume_from` can give it exactly
                return self._build_bounds(segment, quietest_frame + OVERLAP_FRAMES, boundary_frame)
        self.open_segment = segment
        self._next_scan_frame = max(self._next_scan_frame, self.end_frame)
        return None

    def _is_endpoint(self, segment: OpenSegment, frame: int) -> bool:
        silence_frames = frame - segment.last_loud_frame
        speech_frames = segment.last_loud_frame - segment.start_frame
        return any(
            rule.is_satisfied(silence_frames=silence_frames, speech_frames=speech_frames, stream_frames=frame)
            for rule in self._rules
        )

    def _find_start(self, onset_frame: int) -> int:
        """The first frame of the segment whose first active frame is `onset_frame`."""
        is_in_warm_up = onset_frame - self.start_frame < WARM_UP_FRAMES
        start_frame = max(self.boundary_frame, self.start_frame if is_in_warm_up else onset_frame - PRE_ROLL_FRAMES)
        if self._follows_overlap or (start_frame == self.boundary_frame and self._is_boundary_in_speech()):
            return max(self.start_frame, self.boundary_frame - OVERLAP_FRAMES)
        return start_frame

    def _is_boundary_in_speech(self) -> bool:
        first_frame = max(self.start_frame, self.boundary_frame - self._post_roll_frames + 1)
        indices = range(first_frame - self.history_start_frame, self.boundary_frame - self.history_start_frame)
        return any(self._levels_db[index] > max(0, self._recent_peaks_db[index] - SPEECH_RANGE_DB) for index in indices)

    def _find_quietest_frame(self, start_frame: int, end_frame: int) -> int:
        levels_db = self._levels_db[start_frame - self.history_start_frame : end_frame - self.history_start_frame]
        smoothed = np.convolve(levels_db, np.hanning(BOUNDARY_SMOOTHING_FRAMES), "valid")
        return start_frame + BOUNDARY_SMOOTHING_FRAMES // 2 + int(smoothed.argmin())

    def _build_bounds(
        self, segment: OpenSegment, end_frame: int, boundary_frame: int, *, speech_end_frame: int | None = None
    ) -> SegmentBounds:
        is_fragment = (
            self._config.is_live
            and self.boundary_frame > self.start_frame
            and 0 <= segment.start_frame - self.boundary_frame < MAX_FRAGMENT_GAP_FRAMES
            and end_frame - segment.start_frame < MAX_FRAGMENT_FRAMES
        )
        context_start_frame = max(self.start_frame, self.boundary_frame - CONTEXT_FRAMES)
        return SegmentBounds(
            start_frame=segment.start_frame,
            end_frame=end_frame,
            boundary_frame=boundary_frame,
            speech_end_frame=speech_end_frame,
            context_frames=segment.start_frame - context_start_frame if is_fragment else 0,
        )

    def _discard_history(self) -> None:
        """Keep what the next segment can read. `boundary_frame` may lie far ahead, since the client states it."""
        needed_frame = self.boundary_frame
        earliest_start_frame = self.end_frame - PRE_ROLL_FRAMES
        is_in_silence = self.open_segment is None and not self._follows_overlap
        if is_in_silence and earliest_start_frame >= self.boundary_frame + MAX_FRAGMENT_GAP_FRAMES:
            needed_frame = earliest_start_frame  # it may yet become a boundary
        first_frame = min(needed_frame - max(CONTEXT_FRAMES, OVERLAP_FRAMES), self.end_frame)
        frame_count = max(0, first_frame - self.history_start_frame)
        del self._levels_db[:frame_count]
        del self._recent_peaks_db[:frame_count]
        self.history_start_frame += frame_count
