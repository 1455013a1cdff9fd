"""The fraction of a task's energy that lies outside a candidate's frequency band."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from melwire.arrays import Samples
from melwire.frontend.configs import Doubles

MIN_FREQUENCY_HZ = 10
FREQUENCY_COUNT = 512


@dataclass(frozen=True, eq=False, kw_only=True)
class CumulativeSpectrum:
    """The fraction of a clip's energy below each of `frequencies_hz`."""

    frequencies_hz: Doubles
    energy_fractions: Doubles

    @classmethod
    def from_samples(cls, samples: Samples, rate: int) -> Self:
        fft_size = fft.next_fast_len(len(samples), real=True)
        energy = np.cumsum(np.abs(fft.rfft(samples - samples.mean(), fft_size)) ** 2)
        frequencies_hz = np.geomspace(MIN_FREQUENCY_HZ, rate / 2, FREQUENCY_COUNT)
        fractions = np.interp(frequencies_hz, fft.rfftfreq(fft_size, 1 / rate), energy / max(energy[-1], 1e-9))
        return cls(frequencies_hz=frequencies_hz, energy_fractions=fractions)

    def compute_out_of_band_fraction(self, band_hz: tuple[float, float]) -> float:
        below_band, up_to_band_end = np.interp(band_hz, self.frequencies_hz, self.energy_fractions, left=0)
        return float(below_band + self.energy_fractions[-1] - up_to_band_end)


def find_least_covered_class(
    spectra: Sequence[CumulativeSpectrum], labels: np.ndarray, band_hz: tuple[float, float]
) -> tuple[int, float]:
    """The label whose clips have the highest mean fraction of energy outside `band_hz`, and that fraction."""
    clip_fractions = [spectrum.compute_out_of_band_fraction(band_hz) for spectrum in spectra]
    class_fractions = np.bincount(labels, clip_fractions) / np.bincount(labels)
    return int(class_fractions.argmax()), float(class_fractions.max())
