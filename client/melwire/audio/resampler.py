"""Sample rate conversion of mono 16-bit audio."""

import numpy as np
import soxr

from melwire.arrays import Floats, Samples
from melwire.errors import AudioError
from melwire.frontend import validate_samples

MIN_RATE_HZ = 1000
MAX_RATE_HZ = 768_000

Chunk = bytes | bytearray | memoryview | Samples


def check_rate(rate: float) -> None:
    if not MIN_RATE_HZ <= rate <= MAX_RATE_HZ:
        raise AudioError(f"a sample rate of {rate} Hz is outside {MIN_RATE_HZ} to {MAX_RATE_HZ}")


def round_to_samples(signal: Floats) -> Samples:
    """Round and clip floats that have the scale of int16."""
    return np.nan_to_num(signal).round().clip(-32768, 32767).astype(np.int16)


def resample_audio(samples: Samples, source_rate: int, rate: int) -> Samples:
    """Resample a whole recording."""
    if source_rate == rate:
        return samples
    return round_to_samples(soxr.resample(samples.astype(np.float32), source_rate, rate))


class Resampler:
    """Resamples a stream of mono audio. The output does not depend on the chunk sizes."""

    def __init__(self, source_rate: int, rate: int) -> None:
        check_rate(source_rate)
        # In floats, since soxr dithers integers, and the same audio must always give the same frames.
        self._stream = None if source_rate == rate else soxr.ResampleStream(source_rate, rate, 1, "float32")
        self._partial_sample = b""

    def push(self, chunk: Chunk) -> Samples:
        """Take 16-bit PCM as an array, or as little-endian bytes that may end inside a sample."""
        if isinstance(chunk, bytes | bytearray | memoryview):
            data = bytearray(self._partial_sample) + chunk
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._partial_sample = bytes(data[samples.nbytes :])
        else:
            is_column = np.ndim(chunk) == 2 and np.shape(chunk)[1] == 1  # sounddevice's shape for mono
            samples = validate_samples(chunk[:, 0] if is_column else chunk)
        return samples if self._stream is None else self.push_floats(samples.astype(np.float32))

    def push_floats(self, signal: Floats) -> Samples:
        """Take float32 with the scale of int16."""
        return round_to_samples(signal if self._stream is None else self._stream.resample_chunk(signal))

    def drain_samples(self) -> Samples:
        """Return the samples that remain in the filter. The stream may continue afterwards."""
        if self._stream is None:
            return np.zeros(0, np.int16)
        remainder = self._stream.resample_chunk(np.zeros(0, np.float32), last=True)
        self._stream.clear()
        return round_to_samples(remainder)
