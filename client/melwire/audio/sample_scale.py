"""Finds the gain that brings floating-point samples of any scale into the range of 16 bits."""

import math
from collections.abc import Iterable

import numpy as np

from melwire.arrays import Floats

WINDOW_SAMPLES = 1024
MIN_UNSCALED_PEAK = 2.0**-7  # below this, rounding to 16 bits leaves fewer than 8
MAX_PLAUSIBLE_PEAK = 2.0**64  # random bytes, read as floats, exceed this in any window
OUTLIER_WINDOW_COUNT = 2
MAX_CREST_RATIO = 4.0


def compute_float_gain(blocks: Iterable[Floats]) -> float:
    """Return a power of two: 1 if the peak of `blocks`, each (channels, samples), is in the usual range.

    Damaged samples and isolated clicks do not count, since they would scale the speech down to silence.
    """
    peaks = np.zeros(1, np.float32)
    for samples in blocks:
        magnitudes = np.fmax.reduce(np.abs(samples))
        window_peaks = np.fmax.reduceat(magnitudes, np.arange(0, len(magnitudes), WINDOW_SAMPLES))
        peaks = np.sort(np.append(peaks, window_peaks[window_peaks < MAX_PLAUSIBLE_PEAK]))[-OUTLIER_WINDOW_COUNT - 1 :]
    peak = float(peaks[peaks <= MAX_CREST_RATIO * (peaks[0] or peaks[-1])].max())
    if peak < np.finfo(np.float32).tiny or MIN_UNSCALED_PEAK <= peak <= 1:
        return 1.0
    return 2.0 ** -math.ceil(math.log2(peak))
