"""Uncompressed audio. A frame is 10 ms of int16 samples, from which the server computes the model's features."""

from collections.abc import Collection
from functools import cache

import numpy as np

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.frontend import FeatureExtractor
from melwire.frontend.configs import PREEMPHASIS, FeatureConfig
from melwire.frontend.fft import BIN_COUNT
from melwire.profiles.base import BAND_COUNT, DB_PER_LOG_POWER, Profile, build_band_matrix
from melwire.simd.vector import LANES

_WIRE_DTYPE = np.dtype("<i2")
_BAND_POWER_GAIN = 8  # over the frame length, it puts 16-bit quantization noise near 0 dB


class SampleFramer:
    """Splits a stream of samples into non-overlapping frames, int16 (frames, frame_length)."""

    def __init__(self, frame_length: int) -> None:
        self._frame_length = frame_length
        self._remainder = np.zeros(0, np.int16)

    def push(self, samples: Samples) -> Samples:
        samples = np.concatenate([self._remainder, samples])
        framed_length = len(samples) - len(samples) % self._frame_length
        self._remainder = samples[framed_length:]
        return samples[:framed_length].reshape(-1, self._frame_length)


@cache
def _build_band_level_config(rate: int) -> FeatureConfig:
    """Band levels that depend on one frame only, so that a resumed stream measures the same ones.

    Frames do not overlap, and pre-emphasis is a spectral weighting, which has no filter state.
    """
    frame_length = rate // FRAMES_PER_SECOND
    preemphasis_gains = np.abs(1 - PREEMPHASIS * np.exp(-1j * np.linspace(0, np.pi, BIN_COUNT)))[:, None] ** 2
    band_matrix = np.pad(build_band_matrix(np.linspace(0, rate / 2, BIN_COUNT)), ((0, 0), (0, LANES - BAND_COUNT)))
    filterbank = band_matrix * preemphasis_gains * _BAND_POWER_GAIN / frame_length
    return FeatureConfig(
        shift=frame_length,
        window=np.hanning(frame_length),
        filterbank=filterbank.astype(np.float64),
        removes_dc_offset=False,
        preemphasis=0.0,
        log_floor=1.0,
    )


class PcmProfile(Profile):
    name = "pcm"
    rates = (8000, 16000)
    block_frames = 1

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._frame_length = rate // FRAMES_PER_SECOND
        self.block_bytes = self._frame_length * _WIRE_DTYPE.itemsize

    @classmethod
    def load_shipped(cls, name: str, rate: int) -> Profile:
        return cls(rate)

    @classmethod
    def choose_rate(cls, source_rate: int, rates: Collection[int]) -> int:
        """Upsample audio between the two rates: the model can use the whole bandwidth of an 11 kHz recording."""
        return max(rates) if source_rate > min(rates) else min(rates)

    def create_front_end(self) -> SampleFramer:
        return SampleFramer(self._frame_length)

    def encode(self, frames: Samples) -> bytes:
        return frames.astype(_WIRE_DTYPE).tobytes()

    def decode(self, payload: bytes) -> Samples:
        """int16 (frames, rate / 100)."""
        return np.frombuffer(payload, _WIRE_DTYPE).reshape(-1, self._frame_length)

    def compute_band_levels(self, frames: Samples) -> Floats:
        log_powers = FeatureExtractor(_build_band_level_config(self.rate)).push(frames.flatten())
        return log_powers[:, :BAND_COUNT] * DB_PER_LOG_POWER
