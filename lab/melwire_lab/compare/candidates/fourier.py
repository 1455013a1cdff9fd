"""Full-resolution STFT features, at the task's own sample rate."""

from collections.abc import Callable
from functools import partial

import numpy as np

from melwire.arrays import Floats, Samples
from melwire_lab.compare import stft
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory, compute_float32_bit_rate
from melwire_lab.compare.stft import Spectrum

Transform = Callable[[Spectrum], Floats]
InverseTransform = Callable[[Floats], Spectrum | Floats]

TRANSFORMS: dict[str, tuple[Transform, InverseTransform]] = {
    "linear-spectrum": (np.abs, np.asarray),
    "log-spectrum": (stft.compute_log_magnitude, np.expm1),
    "complex-spectrum": (  # interleaved real and imaginary parts
        lambda spectrum: spectrum.view(np.float32),
        lambda frames: np.ascontiguousarray(frames).view(np.complex64),
    ),
}


def _create_candidate(name: str, transform: Transform, inverse: InverseTransform, rate: int) -> Candidate:
    def extract_features(samples: Samples) -> Floats:
        return transform(stft.compute_stft(samples, rate))

    bit_rate = compute_float32_bit_rate(extract_features(np.zeros(1, np.int16)).shape[1])
    # Scaling each bin would whiten the waveform, and mask its shape with the noise of the empty bins.
    one_scale = name == "complex-spectrum"
    return Candidate(name, rate, extract_features, bits_per_second=bit_rate, spectrum=inverse, one_scale=one_scale)


FACTORIES: dict[str, CandidateFactory] = {
    name: partial(_create_candidate, name, transform, inverse) for name, (transform, inverse) in TRANSFORMS.items()
}
