"""The short-time Fourier transform and its inverse at any rate, with the front ends' 25 ms window and 10 ms shift."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples

Spectrum = NDArray[np.complex64]

WINDOW_MS = 25
GRIFFIN_LIM_ITERATIONS = 24


def get_frame_length(rate: int) -> int:
    """In samples. It is also the FFT size."""
    return rate * WINDOW_MS // 1000


def compute_bin_frequencies(rate: int) -> NDArray[np.float64]:
    """In Hz, (bins,)."""
    return np.asarray(fft.rfftfreq(get_frame_length(rate), 1 / rate))


def split_frames(signal: Samples | Floats, rate: int, frame_length: int | None = None) -> Floats:
    """(frames, frame_length), zero-padded so that every sample is in a frame. `frame_length` leaves the count as is."""
    shift = rate // FRAMES_PER_SECOND
    default_length = get_frame_length(rate)
    frame_length = frame_length or default_length
    last_start = max(0, -(-(len(signal) - default_length) // shift)) * shift
    padded = np.zeros(last_start + frame_length, np.float32)
    padded[: len(signal)] = signal
    return sliding_window_view(padded, frame_length)[::shift]


def _build_window(rate: int) -> Floats:
    """A Hamming window is never zero, so even the first sample can be reconstructed."""
    return np.hamming(get_frame_length(rate)).astype(np.float32)


def compute_stft(signal: Samples | Floats, rate: int) -> Spectrum:
    """(frames, bins)."""
    return np.asarray(fft.rfft(split_frames(signal, rate) * _build_window(rate)))


def invert_stft(spectrum: Spectrum, rate: int) -> Floats:
    """The least-squares inverse, by weighted overlap-add."""
    window = _build_window(rate)
    sample_indices = (np.arange(len(spectrum))[:, None] * (rate // FRAMES_PER_SECOND) + np.arange(len(window))).ravel()
    overlap_sum = np.bincount(sample_indices, (fft.irfft(spectrum, len(window)) * window).ravel())
    return np.asarray(overlap_sum / np.bincount(sample_indices, np.tile(window**2, len(spectrum))), np.float32)


def compute_log_magnitude(spectrum: Spectrum | Floats) -> Floats:
    """log(1 + magnitude). The offset is near the level of 16-bit quantization noise."""
    return np.asarray(np.log(np.abs(spectrum) + 1), np.float32)


def apply_random_phase(magnitudes: Floats, rng: np.random.Generator) -> Spectrum:
    return np.asarray(magnitudes * np.exp(2j * np.pi * rng.random(magnitudes.shape)), np.complex64)


def run_griffin_lim(magnitudes: Floats, rate: int) -> Spectrum:
    """A complex spectrum with these `magnitudes`, (frames, bins), and an estimated phase."""
    spectrum = apply_random_phase(magnitudes, np.random.default_rng(0))
    for _ in range(GRIFFIN_LIM_ITERATIONS):
        spectrum = compute_stft(invert_stft(spectrum, rate), rate)
        spectrum *= magnitudes / (np.abs(spectrum) + 1e-6)
    return spectrum
