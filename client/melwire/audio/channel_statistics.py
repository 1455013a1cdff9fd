"""Measures the level of each channel, and the similarity of each pair, in one pass over a file."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from melwire.arrays import Floats
from melwire.audio.mixing import Block, BlockFormat

BAND_EDGES_HZ = (200, 350, 500, 700, 950, 1250, 1650, 2150, 2800, 3600)
SILENCE_DB = -110.0

WINDOW_FRAMES = 100  # of 40 ms
MIN_WINDOW_FRAMES = 25
MAX_LAG_FRAMES = 10
NOISE_PERCENTILE = 20
NOISE_MARGIN_DB = 6.0
DYNAMIC_RANGE_DB = 35.0
BAND_RANGE_DB = 20.0  # excludes most crosstalk
COMMON_FLUX_WEIGHT = 0.7
MIN_MODULATION_DB = 0.7  # the RMS level change of a window that is more than stationary noise
MIN_SHARED_CORRELATION = 0.38  # between the spectral flux of two channels


class ChannelStatistics:
    """Call `add_block` for each block, then `flush`.

    `shared_windows` and `independent_windows`, (channels, channels), count the 4 s windows in which both channels are
    active, and their spectral flux is or is not correlated at some lag. Unlike the correlation of the waveforms, that
    survives delay, inversion and reverberation.
    """

    def __init__(self, block_format: BlockFormat) -> None:
        self.format = block_format
        channel_count = len(block_format.channel_names)
        self.shared_windows = np.zeros((channel_count, channel_count), int)
        self.independent_windows = np.zeros((channel_count, channel_count), int)
        self._covariance = np.zeros((channel_count, channel_count))
        self._frame_samples = block_format.analysis_frame_samples
        self._window = np.hanning(self._frame_samples).astype(np.float32)
        frequencies = np.fft.rfftfreq(self._frame_samples, 1 / block_format.rate)
        frequencies = frequencies[frequencies < BAND_EDGES_HZ[-1]]
        self._filterbank = np.array(
            [(low <= frequencies) & (frequencies < high) for low, high in pairwise(BAND_EDGES_HZ)], np.float32
        ).T
        self._remainder = np.zeros((channel_count, 0), np.float32)
        self._band_powers = np.zeros((channel_count, 0, len(BAND_EDGES_HZ) - 1), np.float32)
        self._level_chunks = [np.zeros((channel_count, 0), np.float16)]

    def add_block(self, block: Block) -> None:
        samples = np.concatenate([self._remainder, block.samples], axis=1)
        frame_count = samples.shape[1] // self._frame_samples
        self._remainder = samples[:, frame_count * self._frame_samples :]
        frames = samples[:, : frame_count * self._frame_samples].reshape(len(samples), frame_count, self._frame_samples)
        # With the default `norm`, NumPy transforms float32 input several times more slowly.
        spectra = np.fft.rfft(frames * self._window, norm="forward")[..., : len(self._filterbank)]
        speech_band = spectra[..., self._filterbank.any(axis=1)].reshape(len(samples), -1)
        self._covariance += (speech_band @ speech_band.conj().T).real
        band_powers = np.square(np.abs(spectra)) @ self._filterbank
        self._level_chunks.append(_convert_to_db(band_powers.sum(axis=2)).astype(np.float16))
        self._band_powers = np.concatenate([self._band_powers, band_powers], axis=1)
        while self._band_powers.shape[1] >= WINDOW_FRAMES + MIN_WINDOW_FRAMES:
            self._compare_window(self._band_powers[:, :WINDOW_FRAMES])
            self._band_powers = self._band_powers[:, WINDOW_FRAMES:]

    def flush(self) -> None:
        if self._band_powers.shape[1] >= MIN_WINDOW_FRAMES:
            self._compare_window(self._band_powers)

    @cached_property
    def levels_db(self) -> Floats:
        """(channels, frames), in the speech band."""
        return np.concatenate(self._level_chunks, axis=1).astype(np.float32)

    def compute_correlation(self, first: int, second: int) -> float:
        """The magnitude of the correlation of two channels' waveforms, in the speech band and at zero lag."""
        power = self._covariance[first, first] * self._covariance[second, second]
        return float(abs(self._covariance[first, second]) / np.sqrt(power)) if power else 0.0

    def _compare_window(self, band_powers: Floats) -> None:
        levels = _convert_to_db(band_powers)
        noise_floors = np.percentile(levels, NOISE_PERCENTILE, axis=1, keepdims=True) + NOISE_MARGIN_DB
        band_peaks = levels.max(axis=1, keepdims=True)
        range_floors = np.maximum(band_peaks - BAND_RANGE_DB, band_peaks.max(axis=2, keepdims=True) - DYNAMIC_RANGE_DB)
        levels = np.maximum(levels, np.maximum(noise_floors, range_floors))
        flux = levels[:, 2:] - levels[:, :-2]
        is_active = flux.std(axis=(1, 2)) > MIN_MODULATION_DB
        # Any two voices share a syllable rate, so most of the change that is common to all bands is removed.
        flux -= COMMON_FLUX_WEIGHT * flux.mean(axis=2, keepdims=True)
        rows = flux.reshape(len(flux), -1)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
        shifts = range(0, (MAX_LAG_FRAMES + 1) * flux.shape[2], flux.shape[2])
        correlations = np.max([rows[:, shift:] @ rows[:, : rows.shape[1] - shift].T for shift in shifts], axis=0)
        is_shared = np.maximum(correlations, correlations.T) > MIN_SHARED_CORRELATION
        are_both_active = np.outer(is_active, is_active)
        self.shared_windows += are_both_active & is_shared
        self.independent_windows += are_both_active & ~is_shared


def _convert_to_db(powers: Floats) -> Floats:
    return np.asarray(10 * np.log10(powers + np.float32(10 ** (SILENCE_DB / 10))), np.float32)
