"""Feature configurations: the window, filterbank and floors that specialize the one feature extraction kernel."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import AudioError
from melwire.frontend.fft import BIN_COUNT, FFT_SIZE

Doubles = NDArray[np.float64]

PREEMPHASIS = 0.97
MFCC_CHANNELS = 23
CEPSTRAL_COEFFICIENTS = 13  # c1 to c12, then c0
MFCC_FRAME_WIDTH = CEPSTRAL_COEFFICIENTS + 1  # and the log energy

_ES201108_START_HZ = 64
_ES201108_LOG_FLOOR = float(np.exp(-50))
_MEL_BREAK_HZ = 700

_SLANEY_BREAK_HZ = 1000  # the scale is linear below, and logarithmic above
_SLANEY_BREAK_MEL = 15
_SLANEY_LOG_STEP = np.log(6.4) / 27  # natural logarithm of the frequency ratio per mel

_LOG_MEL_RATE_HZ = 16000
_LOG_MEL_SHIFT_SAMPLES = 160  # 10 ms
_LOG_MEL_WINDOW_SAMPLES = 400  # 25 ms
_LOG_MEL_OFFSET = 0.05  # near the power of 16-bit quantization noise

_INT16_FULL_SCALE = 32768
_PARAKEET_CHANNELS = 128
_PARAKEET_LOG_OFFSET = 2.0**-24


class _FrameSizes(NamedTuple):
    window_samples: int
    fft_size: int


_ES201108_SIZES_BY_RATE = {
    8000: _FrameSizes(window_samples=200, fft_size=256),
    11000: _FrameSizes(window_samples=256, fft_size=256),
    16000: _FrameSizes(window_samples=400, fft_size=512),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureConfig:
    """A channel's value is `log(max(spectrum @ filterbank + log_offset, log_floor))`, from samples on the int16 scale.

    With `dct_matrix`, the spectrum is of magnitudes and the output is cepstra and log energy. Without it, the spectrum
    is of powers and the output is the channels.
    """

    shift: int  # samples from one frame to the next
    window: Doubles  # (frame length,), at most 400 samples
    filterbank: Doubles  # the filterbank, (257 bins, channels)
    dct_matrix: Doubles | None = None  # (23 channels, 13)
    removes_dc_offset: bool = True
    preemphasis: float = PREEMPHASIS  # the pre-emphasis coefficient
    log_offset: float = 0.0
    log_floor: float = _ES201108_LOG_FLOOR


def build_dct_matrix() -> Doubles:
    """(23 channels, 13), with columns in the order c1 to c12, c0 (ES 201 108 clause 4.2.11)."""
    quefrencies = [*range(1, CEPSTRAL_COEFFICIENTS), 0]
    return np.asarray(np.cos(np.pi / MFCC_CHANNELS * np.outer(np.arange(MFCC_CHANNELS) + 0.5, quefrencies)))


def _build_es201108_filterbank(rate: int, fft_size: int) -> Doubles:
    """(257 bins, 23): triangles whose corners are rounded to whole bins."""
    min_mel = np.log10(1 + _ES201108_START_HZ / _MEL_BREAK_HZ)
    max_mel = np.log10(1 + rate / 2 / _MEL_BREAK_HZ)
    edges_hz = _MEL_BREAK_HZ * (10 ** np.linspace(min_mel, max_mel, MFCC_CHANNELS + 2) - 1)
    edge_bins = np.floor(edges_hz * fft_size / rate + 0.5)
    lower = edge_bins[:-2]
    center = edge_bins[1:-1]
    upper = edge_bins[2:]
    bins = np.arange(fft_size // 2 + 1)[:, None]
    rising = (bins - lower + 1) / (center - lower + 1)
    falling = 1 - (bins - center) / (upper - center + 1)
    filterbank = np.zeros((BIN_COUNT, MFCC_CHANNELS))
    filterbank[:: FFT_SIZE // fft_size] = np.minimum(rising, falling).clip(0)  # a 256-point FFT is the even bins
    return filterbank


@cache
def build_es201108_config(rate: int) -> FeatureConfig:
    """The front end of ES 201 108 clause 4, at `rate` Hz."""
    if rate not in _ES201108_SIZES_BY_RATE:
        raise AudioError(f"ES 201 108 is defined at 8000, 11000 and 16000 Hz, not at {rate}: resample first")
    sizes = _ES201108_SIZES_BY_RATE[rate]
    return FeatureConfig(
        shift=rate // FRAMES_PER_SECOND,
        window=np.hamming(sizes.window_samples),
        filterbank=_build_es201108_filterbank(rate, sizes.fft_size),
        dct_matrix=build_dct_matrix(),
    )


def compute_slaney_edges(channels: int, max_hz: float = _LOG_MEL_RATE_HZ / 2) -> Doubles:
    """(channels + 2,): the filters' corner frequencies in Hz, from 0 to `max_hz` on Slaney's mel scale."""
    mels = np.linspace(0, _SLANEY_BREAK_MEL + np.log(max_hz / _SLANEY_BREAK_HZ) / _SLANEY_LOG_STEP, channels + 2)
    linear_hz = mels * 200 / 3  # 200/3 Hz per mel
    logarithmic_hz = _SLANEY_BREAK_HZ * np.exp((mels - _SLANEY_BREAK_MEL) * _SLANEY_LOG_STEP)
    return np.asarray(np.where(mels < _SLANEY_BREAK_MEL, linear_hz, logarithmic_hz))


def _build_slaney_filterbank(channels: int) -> Doubles:
    """(257 bins, channels): triangles of unit area, at 16 kHz."""
    edges_hz = compute_slaney_edges(channels)
    lower = edges_hz[:-2]
    center = edges_hz[1:-1]
    upper = edges_hz[2:]
    bin_hz = np.linspace(0, _LOG_MEL_RATE_HZ / 2, BIN_COUNT)[:, None]
    triangles = np.minimum((bin_hz - lower) / (center - lower), (upper - bin_hz) / (upper - center)).clip(0)
    return np.asarray(triangles * 2 / (upper - lower))


@cache
def build_log_mel_config(channels: int = 80) -> FeatureConfig:
    """Log-mel power at 16 kHz, with a Hann window of 25 ms and a shift of 10 ms."""
    return FeatureConfig(
        shift=_LOG_MEL_SHIFT_SAMPLES,
        window=np.hanning(_LOG_MEL_WINDOW_SAMPLES),
        filterbank=_build_slaney_filterbank(channels),
        log_offset=_LOG_MEL_OFFSET,
    )


@cache
def build_parakeet_config() -> FeatureConfig:
    """Parakeet's training features before normalization: 128 log-mel channels, from samples scaled to [-1, 1)."""
    return FeatureConfig(
        shift=_LOG_MEL_SHIFT_SAMPLES,
        window=np.hanning(_LOG_MEL_WINDOW_SAMPLES) / _INT16_FULL_SCALE,
        filterbank=_build_slaney_filterbank(_PARAKEET_CHANNELS),
        removes_dc_offset=False,
        log_offset=_PARAKEET_LOG_OFFSET,
    )
