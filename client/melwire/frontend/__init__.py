"""Streaming feature extraction: int16 samples to 100 frames per second."""

import numpy as np

from melwire.arrays import Floats, Samples
from melwire.errors import AudioError
from melwire.frontend import configs, kernel, layout
from melwire.frontend.configs import FeatureConfig
from melwire.simd.vector import copy_aligned

_INT16 = np.dtype(np.int16)


class FeatureExtractor:
    """Computes the features of `config` over a stream. The frames do not depend on the sizes of the chunks."""

    def __init__(self, config: FeatureConfig) -> None:
        workspace, control = layout.build_workspace(config)
        self._workspace = copy_aligned(workspace)
        self._control = control.copy()

    def push(self, samples: Samples) -> Floats:
        """Append int16 `samples`, (n,). Returns the frames that they complete, float32 (frames, width)."""
        if type(samples) is not np.ndarray or samples.dtype is not _INT16 or samples.ndim != 1:
            samples = validate_samples(samples)
        return kernel.extract_frames(samples, self._workspace, self._control)


def validate_samples(audio: object) -> Samples:
    """Return `audio` as int16 (n,), or raise `AudioError`. Floats are rejected, because their scale is ambiguous."""
    array = np.asarray(audio)
    if array.ndim != 1:
        raise AudioError(f"samples must be mono, shaped (n,), not {array.shape}")
    if array.size and array.dtype.kind != "i":
        raise AudioError(f"samples must be int16, not {array.dtype}: scale them to the range -32768 to 32767")
    samples = array.astype(np.int16, copy=False)
    if samples is not array and not np.array_equal(samples, array):
        raise AudioError(f"samples must be int16: {array.min()} to {array.max()} is beyond the range -32768 to 32767")
    return samples


class FrontEnd(FeatureExtractor):
    """The ES 201 108 front end at 8000, 11000 or 16000 Hz. Each frame is c1 to c12, c0 and logE."""

    def __init__(self, rate: int) -> None:
        super().__init__(configs.build_es201108_config(rate))


def mfcc(samples: Samples, rate: int) -> Floats:
    """ES 201 108 frames of a whole recording: int16 (n,) to float32 (frames, 14), as c1 to c12, c0 and logE."""
    return FrontEnd(rate).push(samples)
