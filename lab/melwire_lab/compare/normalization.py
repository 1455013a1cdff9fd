"""Mean and variance normalization of features, with statistics from the training set alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from melwire.arrays import Floats

MIN_RELATIVE_STD = 1e-6  # of the largest. A channel below it counts as constant, and is not scaled.


@dataclass(frozen=True, eq=False, kw_only=True)
class Normalizer:
    mean: Floats  # (channels,)
    std: Floats  # (channels,)

    @classmethod
    def from_frames(cls, frames: Floats, *, one_scale: bool = False) -> Self:
        """Fit to `frames`, (frames, channels). With `one_scale`, all channels share the mean variance."""
        variance = frames.var(axis=0, dtype=np.float64)
        std = np.sqrt(np.full_like(variance, variance.mean()) if one_scale else variance)
        std = np.where(std > MIN_RELATIVE_STD * std.max(), std, 1)
        return cls(mean=frames.mean(axis=0, dtype=np.float64).astype(np.float32), std=std.astype(np.float32))

    def normalize_frames(self, frames: Floats) -> Floats:
        return (frames - self.mean) / self.std
