"""Linear probes: ridge regression from one frame of features to acoustic targets, scored on held-out sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft, linalg, ndimage

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.audio.resampler import round_to_samples
from melwire_lab.compare import stft
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.cues import format_band
from melwire_lab.compare.normalization import Normalizer
from melwire_lab.compare.plan import CuePlan
from melwire_lab.compare.splits import Split
from melwire_lab.compare.tasks import Indices, Task

# For the training set and for the test set, each.
MAX_FRAMES = 12000
MIN_FRAMES = 50

MAX_FRAME_COUNT_MISMATCH = 3  # up to this, a different frame count comes from edge handling, not from the frame rate
EXAMPLE_SECONDS = 3

MIN_PITCH_HZ = 60
MAX_PITCH_HZ = 500
PITCH_WINDOW_MS = 50
MIN_RELATIVE_PEAK = 0.9  # of the highest autocorrelation peak
VOICING_THRESHOLD = 0.7  # of the normalized autocorrelation

BAND_COUNT = 12
MIN_BAND_HZ = 100
PHASE_TARGET_SAMPLES = 16  # of the waveform, around the frame's center
DEFAULT_TIME_RESOLUTION_MS = 50


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    explained_variance: dict[str, float | None]  # R squared by target; None if the audio lacks the target
    spectrum_error_db: float  # the log-spectral distance of the reconstruction
    reconstruction: Samples  # of the example clip, at the task's rate


def estimate_log_pitch(samples: Samples, rate: int) -> Floats:
    """The logarithm of F0 in Hz, (frames,), from the first strong autocorrelation peak. NaN for unvoiced frames."""
    window_length = rate * PITCH_WINDOW_MS // 1000
    window = np.hanning(window_length).astype(np.float32)
    frames = stft.split_frames(samples, rate, window_length)
    min_lag = rate // MAX_PITCH_HZ
    max_lag = rate // MIN_PITCH_HZ
    # Row 0 is the window itself. Dividing by its autocorrelation undoes the taper.
    windowed = np.vstack([window, (frames - frames.mean(axis=1, keepdims=True)) * window])
    autocorrelation = fft.irfft(np.abs(fft.rfft(windowed, 2 * window_length)) ** 2)[:, : max_lag + 2]
    autocorrelation /= autocorrelation[:, :1] + 1e-9
    autocorrelation = (autocorrelation[1:] / autocorrelation[0])[:, min_lag - 1 :]
    left = autocorrelation[:, :-2]
    center = autocorrelation[:, 1:-1]
    right = autocorrelation[:, 2:]
    peaks = np.where((center > left) & (center >= right), center, 0)
    peak_columns = (peaks >= MIN_RELATIVE_PEAK * peaks.max(axis=1, keepdims=True)).argmax(axis=1)
    peak_index = (np.arange(len(peaks)), peak_columns)
    # Parabolic interpolation.
    lag_fraction = ((left - right)[peak_index] / (2 * (left - 2 * center + right)[peak_index] - 1e-9)).clip(-1, 1)
    log_pitch = np.log(rate / (min_lag + peak_columns + lag_fraction))
    return np.asarray(np.where(peaks[peak_index] > VOICING_THRESHOLD, log_pitch, np.nan), np.float32)


def _compute_targets(samples: Samples, rate: int, cues: CuePlan) -> dict[str, Floats]:
    """The regression targets by name, each (frames, dimensions)."""
    spectrum = stft.compute_stft(samples, rate)
    power = np.abs(spectrum) ** 2
    bin_hz = stft.compute_bin_frequencies(rate)
    half_bin_hz = bin_hz[1] / 2

    def compute_log_energies(bands_hz: Sequence[tuple[float, float]]) -> Floats:
        in_band = np.array([(bin_hz > low - half_bin_hz) & (bin_hz <= high + half_bin_hz) for low, high in bands_hz])
        return np.asarray(np.log(power @ in_band.T.astype(np.float32) + 1))

    log_energy = compute_log_energies([(0, rate / 2)])
    smoothing_frames = round((cues.time_resolution_ms or DEFAULT_TIME_RESOLUTION_MS) * FRAMES_PER_SECOND / 1000)
    phase_start = (stft.get_frame_length(rate) - PHASE_TARGET_SAMPLES) // 2
    return {
        "spectrum": stft.compute_log_magnitude(spectrum),
        "band energy": compute_log_energies(list(pairwise(np.geomspace(MIN_BAND_HZ, rate / 2, BAND_COUNT + 1)))),
        "pitch": estimate_log_pitch(samples, rate)[:, None],
        "phase": stft.split_frames(samples, rate)[:, phase_start : phase_start + PHASE_TARGET_SAMPLES],
        "timing": log_energy - ndimage.uniform_filter1d(log_energy, smoothing_frames, axis=0),
        **{format_band(band_hz): compute_log_energies([band_hz]) for band_hz in cues.bands},
    }


def _sample_clips(task: Task, clip_indices: Indices) -> list[int]:
    """A random subset of `clip_indices` with about MAX_FRAMES frames."""
    shuffled = np.random.default_rng(0).permutation(clip_indices)
    clip_seconds = task.clip_seconds[shuffled]
    start_frames = (clip_seconds.cumsum() - clip_seconds) * FRAMES_PER_SECOND
    return [int(index) for index in shuffled[start_frames < MAX_FRAMES]]


class ProbeEvaluator:
    """Holds the targets of one split, which all the candidates share."""

    def __init__(self, task: Task, split: Split, cues: CuePlan) -> None:
        self._rate = task.rate
        self._train_clips = _sample_clips(task, split.train)
        self._test_clips = _sample_clips(task, split.test)
        self._targets = {
            index: _compute_targets(task.clips[index], task.rate, cues)
            for index in (*self._train_clips, *self._test_clips)
        }
        self.example_clip = task.clips[self._test_clips[0]][: EXAMPLE_SECONDS * task.rate]

    def evaluate_candidate(self, candidate: Candidate, get_features: Callable[[int], Floats]) -> ProbeResult:
        """`get_features` maps a clip index to the candidate's (frames, channels)."""
        train_features, test_features = (
            np.concatenate([self._align_frames(get_features(index), index) for index in clip_indices])
            for clip_indices in (self._train_clips, self._test_clips)
        )
        normalizer = Normalizer.from_frames(train_features)
        train_inputs = normalizer.normalize_frames(train_features)
        test_inputs = normalizer.normalize_frames(test_features)
        regression = _RidgeRegression(train_inputs)
        explained_variance = {
            name: self._score_target(name, regression, train_inputs, test_inputs)
            for name in self._targets[self._test_clips[0]]
            if name != "spectrum"
        }

        train_spectrum, test_spectrum = self._gather_targets("spectrum")
        if candidate.spectrum and candidate.rate == self._rate:
            spectrum = candidate.spectrum(test_features)
        else:
            spectrum = np.expm1(regression.fit_predict(train_spectrum, test_inputs).clip(0, train_spectrum.max()))
        error_nepers = np.sqrt(np.square(stft.compute_log_magnitude(spectrum) - test_spectrum).mean())
        return ProbeResult(
            explained_variance=explained_variance,
            spectrum_error_db=float(error_nepers * 20 / np.log(10)),
            reconstruction=self._reconstruct_example(spectrum),
        )

    def _align_frames(self, frames: Floats, clip_index: int) -> Floats:
        """Resample `frames` to one per target frame, whatever the candidate's frame rate."""
        frame_count = len(self._targets[clip_index]["spectrum"])
        has_same_rate = abs(len(frames) - frame_count) <= min(MAX_FRAME_COUNT_MISMATCH, frame_count // 2)
        indices = np.arange(frame_count) * (frame_count if has_same_rate else len(frames)) // frame_count
        return frames.take(indices, axis=0, mode="clip")

    def _gather_targets(self, name: str) -> tuple[Floats, Floats]:
        """The target `name` for the training frames, and for the test frames."""
        train_targets = np.concatenate([self._targets[index][name] for index in self._train_clips])
        test_targets = np.concatenate([self._targets[index][name] for index in self._test_clips])
        return train_targets, test_targets

    def _score_target(
        self, name: str, regression: _RidgeRegression, train_inputs: Floats, test_inputs: Floats
    ) -> float | None:
        """R squared on the frames where the target is defined. `regression` is that of all `train_inputs`."""
        train_targets, test_targets = self._gather_targets(name)
        train_mask = np.isfinite(train_targets[:, 0])
        test_mask = np.isfinite(test_targets[:, 0])
        expected = test_targets[test_mask]
        if min(train_mask.sum(), test_mask.sum()) < MIN_FRAMES or not expected.var(axis=0).any():
            return None
        if not train_mask.all():
            regression = _RidgeRegression(train_inputs[train_mask])
        predicted = regression.fit_predict(train_targets[train_mask], test_inputs[test_mask])
        unexplained_fraction = np.square(predicted - expected).mean(axis=0).sum() / expected.var(axis=0).sum()
        return max(0.0, 1 - float(unexplained_fraction))

    def _reconstruct_example(self, test_spectrum: np.ndarray) -> Samples:
        # The example is the first test clip.
        spectrum = test_spectrum[: len(stft.split_frames(self.example_clip, self._rate))]
        if not np.iscomplexobj(spectrum):
            spectrum = stft.run_griffin_lim(spectrum, self._rate)
        return round_to_samples(stft.invert_stft(spectrum, self._rate)[: len(self.example_clip)])


class _RidgeRegression:
    """Factorizes the Gram matrix of `train_inputs`, (frames, channels), once for any number of targets."""

    def __init__(self, train_inputs: Floats) -> None:
        self._input_mean = train_inputs.mean(axis=0)
        self._centered_inputs = train_inputs - self._input_mean
        channels = train_inputs.shape[1]
        gram_matrix = self._centered_inputs.T @ self._centered_inputs
        self._cholesky_factor = linalg.cho_factor(gram_matrix + np.eye(channels) * channels)

    def fit_predict(self, train_targets: Floats, test_inputs: Floats) -> Floats:
        target_mean = train_targets.mean(axis=0)
        weights = linalg.cho_solve(self._cholesky_factor, self._centered_inputs.T @ (train_targets - target_mean))
        return np.asarray((test_inputs - self._input_mean) @ weights.astype(np.float32) + target_mean)
