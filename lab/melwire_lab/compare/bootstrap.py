"""Accuracy statistics: 95% confidence intervals, paired differences, and selective accuracy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Flags, Floats
from melwire_lab.compare.tasks import Indices

RESAMPLE_COUNT = 2000
INTERVAL_QUANTILES = (0.025, 0.975)
ABSTENTION_RATES = np.linspace(0, 0.9, 19)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A point estimate and its 95% confidence interval. The field names are keys of the JSON report."""

    value: float
    low: float
    high: float

    @property
    def is_significantly_positive(self) -> bool:
        return self.low > 0


class Bootstrap:
    """A hierarchical bootstrap over seeds, sources, and the clips of each source.

    All estimates use the same resamples, so they are paired. `sources` has each clip's source index.
    """

    def __init__(self, sources: Indices, seed_count: int) -> None:
        rng = np.random.default_rng(0)
        source_count = sources.max() + 1
        source_draws = rng.multinomial(source_count, np.full(source_count, 1 / source_count), RESAMPLE_COUNT)
        self._clip_weights = np.zeros((RESAMPLE_COUNT, len(sources)), np.float32)
        for source in range(source_count):
            clip_indices = np.flatnonzero(sources == source)
            clip_count = len(clip_indices)
            clip_draws = rng.multinomial(source_draws[:, source] * clip_count, np.full(clip_count, 1 / clip_count))
            self._clip_weights[:, clip_indices] = clip_draws
        self._clip_weights /= self._clip_weights.sum(axis=1, keepdims=True)
        seed_draws = rng.multinomial(seed_count, np.full(seed_count, 1 / seed_count), RESAMPLE_COUNT)
        self._seed_weights = seed_draws / seed_count

    def estimate_mean(self, scores: Flags | NDArray[np.int8]) -> Estimate:
        """`scores` is (seeds, clips)."""
        means = (self._clip_weights @ scores.T.astype(np.float32) * self._seed_weights).sum(axis=1)
        low, high = np.quantile(means, INTERVAL_QUANTILES).round(6)
        return Estimate(value=float(scores.mean()), low=float(low), high=float(high))

    def estimate_difference(self, is_correct: Flags, other_is_correct: Flags) -> Estimate:
        """The first accuracy minus the second. Both arguments are (seeds, clips)."""
        return self.estimate_mean(is_correct.astype(np.int8) - other_is_correct)


def compute_selective_accuracies(is_correct: Flags, confidence: Floats) -> list[float]:
    """The accuracy at each of ABSTENTION_RATES, after rejecting that fraction of the least confident predictions."""
    # Clips are sorted by class, so ties in confidence must be broken at random.
    permutation = np.random.default_rng(0).permutation(is_correct.size)
    by_confidence = is_correct.ravel()[permutation][np.argsort(confidence.ravel()[permutation], kind="stable")]
    return [float(by_confidence[int(rate * len(by_confidence)) :].mean()) for rate in ABSTENTION_RATES]
