"""The five representations of Davis and Mermelstein (1980).

All analyze the same frames, and count as 12 parameters and the log energy in the bit rate.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import fft, signal

from melwire import mfcc, profiles
from melwire.arrays import Floats, Samples
from melwire.frontend import configs
from melwire.frontend.configs import Doubles
from melwire_lab.compare import stft
from melwire_lab.compare.candidates.base import Candidate, CandidateFactory, compute_float32_bit_rate

ORDER = 12  # of the cepstra and of linear prediction (LP)
FFT_SIZE = 512
LP_SPECTRUM_BANDS = 32
ES201108_START_HZ = 64  # the lower edge of its mel filterbank
DC_NOTCH_POLE = 0.999

FrameTransform = Callable[[Doubles], Doubles]  # (frames, frame length) to (frames, parameters)


def compute_windowed_frames(samples: Samples, rate: int) -> Doubles:
    """The input of ES 201 108's FFT: frames after DC removal, pre-emphasis and windowing."""
    window = configs.build_es201108_config(rate).window
    filtered = signal.lfilter(np.convolve([1, -1], [1, -configs.PREEMPHASIS]), [1, -DC_NOTCH_POLE], samples)
    return np.asarray(stft.split_frames(filtered, rate, len(window)) * window)


def compute_linear_cepstrum(frames: Doubles) -> Doubles:
    return np.asarray(fft.irfft(np.log(np.abs(fft.rfft(frames, FFT_SIZE)) + 1e-3))[:, 1 : ORDER + 1])


def run_levinson_durbin(frames: Doubles) -> tuple[Doubles, Doubles]:
    """Each frame's LP coefficients (1, a1 ... a12), and its 12 reflection coefficients."""
    autocorrelation = fft.irfft(np.abs(fft.rfft(frames, FFT_SIZE)) ** 2)[:, : ORDER + 1]
    prediction_error = autocorrelation[:, 0] + 1e-6  # so that silence has a flat spectrum
    lpc = np.zeros((len(frames), ORDER + 1))
    lpc[:, 0] = 1
    reflections = np.zeros((len(frames), ORDER))
    for order in range(1, ORDER + 1):
        reflection = -(lpc[:, :order] * autocorrelation[:, order:0:-1]).sum(axis=1) / prediction_error
        reflections[:, order - 1] = reflection
        lpc[:, : order + 1] += reflection[:, None] * lpc[:, order::-1]
        prediction_error *= 1 - reflection**2
    return lpc, reflections


def compute_lp_cepstrum(frames: Doubles) -> Doubles:
    lpc, _ = run_levinson_durbin(frames)
    cepstrum = np.zeros((len(frames), ORDER + 1))
    for n in range(1, ORDER + 1):
        cepstrum[:, n] = -lpc[:, n] - (cepstrum[:, 1:n] * lpc[:, n - 1 : 0 : -1]) @ np.arange(1, n) / n
    return cepstrum[:, 1:]


def compute_lp_spectrum(frames: Doubles) -> Doubles:
    """The log magnitude of the all-pole model, at the centers of LP_SPECTRUM_BANDS equal bands."""
    lpc, _ = run_levinson_durbin(frames)
    return np.asarray(-np.log(np.abs(fft.rfft(lpc, 4 * LP_SPECTRUM_BANDS)[:, 1::2])))


def compute_reflection_coefficients(frames: Doubles) -> Doubles:
    return run_levinson_durbin(frames)[1]


def _create_candidate(name: str, transform: FrameTransform | None, task_rate: int) -> Candidate:
    """Without `transform`, the parameters are ES 201 108's own c1 to c12."""
    rate = profiles.choose_profile("es201108", task_rate).rate

    def extract_features(samples: Samples) -> Floats:
        mfcc_frames = mfcc(samples, rate)
        log_energy = mfcc_frames[:, -1].clip(0)  # the standard's floor of -50 would dominate the variance
        if transform is None:
            return np.column_stack([mfcc_frames[:, :ORDER], log_energy])
        return np.column_stack([transform(compute_windowed_frames(samples, rate)[: len(mfcc_frames)]), log_energy])

    band_hz = (0 if transform else ES201108_START_HZ, rate / 2)
    return Candidate(name, rate, extract_features, band_hz=band_hz, bits_per_second=compute_float32_bit_rate(ORDER + 1))


TRANSFORMS = {
    "mel-cepstrum": None,
    "linear-cepstrum": compute_linear_cepstrum,
    "lp-cepstrum": compute_lp_cepstrum,
    "lp-spectrum": compute_lp_spectrum,
    "reflection": compute_reflection_coefficients,
}
FACTORIES: dict[str, CandidateFactory] = {
    name: partial(_create_candidate, name, transform) for name, transform in TRANSFORMS.items()
}
