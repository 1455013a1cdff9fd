"""Voice activity detection by band level above a tracked noise floor, for the client's DTX and the server's segmenter.

The output depends on the last `MEMORY_FRAMES` frames only, so a stream that resumes that far back gets the same values.
"""

import numpy as np

from melwire.arrays import Floats
from melwire.profiles.base import BAND_COUNT
from melwire.simd.jit import compile_kernel

SMOOTHING_FRAMES = 8  # of the moving average of each band's level
TRACKING_FRAMES = 192  # of the sliding windows for the noise floor (a minimum) and the peak level (a maximum)
MEMORY_FRAMES = SMOOTHING_FRAMES + TRACKING_FRAMES
WARM_UP_FRAMES = 50  # a stream may start inside a word, so for this many frames a falling level is activity too
# Per band, how far stationary noise fluctuates above its own minimum. A narrower band fluctuates more.
NOISE_MARGINS_DB = (8.0, 7.0, 6.0, 5.2, 4.6, 4.0)

_OUTPUT_ROWS = 3


@compile_kernel
def _find_min_max(levels: Floats) -> tuple[np.float32, np.float32]:
    """For non-negative floats, which order as their int32 bit patterns do, and integer comparisons vectorize.

    `ndarray.min` would make numba import SciPy.
    """
    bits = levels.view(np.int32)
    min_bits = bits[0]
    max_bits = bits[0]
    for i in range(len(bits)):
        min_bits = min(min_bits, bits[i])
        max_bits = max(max_bits, bits[i])
    return np.int32(min_bits).view(np.float32), np.int32(max_bits).view(np.float32)


@compile_kernel
def _measure_activity(band_levels: Floats, raw_history: Floats, smoothed_history: Floats, first_frame: int) -> Floats:
    """The histories are ring buffers, indexed by frame. The last row of `smoothed_history` is the maximum of bands."""
    out = np.empty((_OUTPUT_ROWS, len(band_levels)), np.float32)
    for i in range(len(band_levels)):
        frame = first_frame + i
        activity = np.float32(0)
        level = np.float32(0)
        for band in range(BAND_COUNT):
            raw_history[band, frame % SMOOTHING_FRAMES] = band_levels[i, band]
            if frame < SMOOTHING_FRAMES - 1:
                continue
            smoothed = np.float32(0)
            for lag in range(SMOOTHING_FRAMES):
                smoothed += raw_history[band, (frame - lag) % SMOOTHING_FRAMES] / np.float32(SMOOTHING_FRAMES)
            if frame == SMOOTHING_FRAMES - 1:
                smoothed_history[band] = smoothed
            smoothed_history[band, frame % TRACKING_FRAMES] = smoothed
            noise_floor, band_peak = _find_min_max(smoothed_history[band])
            excess_db = (band_peak if frame < WARM_UP_FRAMES else smoothed) - noise_floor
            activity = max(activity, np.float32(excess_db / NOISE_MARGINS_DB[band]))
            level = max(level, smoothed)
        smoothed_history[BAND_COUNT, frame % TRACKING_FRAMES] = level
        out[0, i] = activity
        out[1, i] = level
        out[2, i] = _find_min_max(smoothed_history[BAND_COUNT])[1]
    return out


class Vad:
    def __init__(self) -> None:
        self._raw_history = np.zeros((BAND_COUNT, SMOOTHING_FRAMES), np.float32)
        self._smoothed_history = np.zeros((BAND_COUNT + 1, TRACKING_FRAMES), np.float32)
        self._frame_count = 0

    def push(self, band_levels: Floats) -> Floats:
        """Append the output of `Profile.compute_band_levels`, (frames, BAND_COUNT) in dB. Returns float32 (3, frames).

        Row 0 is the level above the noise floor in units of the noise margin, so stationary noise stays below 1.
        Row 1 is the level of the loudest band in dB, and row 2 its maximum over the last `TRACKING_FRAMES`.
        All three lag the audio by about 4 frames.
        """
        band_levels = np.ascontiguousarray(band_levels, np.float32)
        measures = _measure_activity(band_levels, self._raw_history, self._smoothed_history, self._frame_count)
        self._frame_count += len(band_levels)
        return measures
