"""The interface of a front end under comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.errors import UsageError
from melwire_lab.compare.stft import Spectrum

if TYPE_CHECKING:
    from torch import nn

INT16_FULL_SCALE = np.float32(32768)

# A `type` alias is evaluated lazily, so `Candidate`'s annotations can be inspected without importing PyTorch.
type ModuleFactory = Callable[[], nn.Module]


@dataclass(frozen=True)
class Candidate:
    """A front end, configured for one task's sample rate.

    `extract` maps at least 50 ms of int16 (n,) at `rate` Hz to features, (frames, channels).
    `band_hz` is its passband, if that is narrower than 0 to `rate` / 2.
    `bits_per_second` is the rate that a device would send. By default, the longest clip's features count as float32.
    `trainable` creates a `torch.nn.Module` that is trained with the classifier. The module's input is the output of
    `extract`, and both its input and its output are (batch, channels, frames).
    `spectrum` inverts `extract`, where that is possible, to the magnitudes or complex values of `stft.compute_stft`.
    `one_scale` makes the classifier normalize all channels by one standard deviation, instead of one per channel.
    """

    name: str
    rate: int
    extract: Callable[[Samples], ArrayLike]
    band_hz: tuple[float, float] | None = None
    bits_per_second: float | None = None
    trainable: ModuleFactory | None = None
    spectrum: Callable[[Floats], Spectrum | Floats] | None = None
    one_scale: bool = False

    @property
    def passband_hz(self) -> tuple[float, float]:
        return self.band_hz or (0, self.rate / 2)

    def compute_features(self, samples: Samples) -> Floats:
        """Call `extract`, and validate its output."""
        frames = np.asarray(self.extract(samples), np.float32)
        if frames.ndim != 2 or not frames.size:
            raise UsageError(f"{self.name} must return features shaped (frames, channels), not {frames.shape}")
        if not np.isfinite(frames).all():
            raise UsageError(f"{self.name} returned features that are not finite")
        return frames

    def check_channels(self, features: Sequence[Floats]) -> None:
        if len({frames.shape[1] for frames in features}) > 1:
            raise UsageError(f"{self.name} must return (frames, channels), with the same channel count for every clip")


CandidateFactory = Callable[[int], Candidate]  # takes the task's sample rate


def compute_float32_bit_rate(channels: int, frames_per_second: float = FRAMES_PER_SECOND) -> float:
    """In bit/s."""
    return channels * 32 * frames_per_second
