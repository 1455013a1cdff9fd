"""The acoustic cues that a plan declares, and the ablation that removes each from the audio."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import fft, ndimage

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.audio.resampler import round_to_samples
from melwire.errors import UsageError
from melwire_lab.compare import stft
from melwire_lab.compare.plan import CuePlan
from melwire_lab.compare.tasks import Task

ENVELOPE_SMOOTHING_HZ = 500  # wide enough to remove the harmonics of any speaking voice
SMOOTHING_WIDTH_SIGMAS = 2.5  # that width, in standard deviations of the Gaussian kernel
PHASE_KNOT_SPACING_HZ = 100  # a phase step of at most pi per knot limits the group delay to 5 ms


@dataclass(frozen=True)
class Cue:
    name: str  # also the name of its probe target
    remove: Callable[[Samples, int, np.random.Generator], Floats]  # takes a clip, its rate and a generator

    def remove_from_task(self, task: Task) -> Task:
        rng = np.random.default_rng(0)
        clips = [round_to_samples(self.remove(clip, task.rate, rng)[: len(clip)]) for clip in task.clips]
        return replace(task, clips=clips)


def format_band(band_hz: tuple[float, float]) -> str:
    return f"{band_hz[0]:g}-{band_hz[1]:g} Hz"


def build_cues(plan: CuePlan, task: Task) -> list[Cue]:
    for band_hz in plan.bands:
        if band_hz[0] >= task.rate / 2:
            raise UsageError(
                f"{task.name}: the band {format_band(band_hz)} is above the Nyquist frequency of {task.rate / 2:g} Hz"
            )
    cues = [Cue(format_band(band_hz), partial(apply_band_stop, band_hz)) for band_hz in plan.bands]
    if plan.time_resolution_ms:
        cues.append(Cue("timing", partial(apply_temporal_smoothing, plan.time_resolution_ms)))
    if plan.pitch:
        cues.append(Cue("pitch", apply_noise_vocoder))
    if plan.phase:
        cues.append(Cue("phase", apply_random_all_pass))
    return cues


def _apply_frequency_response(samples: Samples, rate: int, response: Callable[[np.ndarray], np.ndarray]) -> Floats:
    """`response` maps frequencies in Hz to complex gains."""
    fft_size = fft.next_fast_len(len(samples), real=True)
    spectrum = fft.rfft(samples, fft_size) * response(fft.rfftfreq(fft_size, 1 / rate))
    return np.asarray(fft.irfft(spectrum, fft_size), np.float32)


def apply_band_stop(band_hz: tuple[float, float], samples: Samples, rate: int, _rng: np.random.Generator) -> Floats:
    return _apply_frequency_response(samples, rate, lambda hz: (hz < band_hz[0]) | (hz > band_hz[1]))


def apply_random_all_pass(samples: Samples, rate: int, rng: np.random.Generator) -> Floats:
    """Change the waveform, and keep the magnitude spectrum and the pitch."""
    knots_hz = np.arange(0, rate / 2 + PHASE_KNOT_SPACING_HZ, PHASE_KNOT_SPACING_HZ)
    phases = np.cumsum(rng.uniform(-np.pi, np.pi, len(knots_hz)))
    return _apply_frequency_response(samples, rate, lambda hz: np.exp(1j * np.interp(hz, knots_hz, phases)))


def apply_temporal_smoothing(window_ms: float, samples: Samples, rate: int, _rng: np.random.Generator) -> Floats:
    """Replace the power in each frequency bin by its moving average over `window_ms`."""
    spectrum = stft.compute_stft(samples, rate)
    power = ndimage.uniform_filter1d(np.abs(spectrum) ** 2, round(window_ms * FRAMES_PER_SECOND / 1000), axis=0)
    return stft.invert_stft(np.sqrt(power.clip(0)) * np.exp(1j * np.angle(spectrum)), rate)


def apply_noise_vocoder(samples: Samples, rate: int, rng: np.random.Generator) -> Floats:
    """Remove the pitch: return noise with the clip's spectral envelope and RMS level."""
    sigma_bins = ENVELOPE_SMOOTHING_HZ / stft.compute_bin_frequencies(rate)[1] / SMOOTHING_WIDTH_SIGMAS
    power = ndimage.gaussian_filter1d(np.abs(stft.compute_stft(samples, rate)) ** 2, sigma_bins, axis=1)
    noise = stft.invert_stft(stft.apply_random_phase(np.sqrt(power), rng), rate)
    return np.asarray(noise * samples.std() / (noise.std() + 1e-9), np.float32)
