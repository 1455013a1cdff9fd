"""A linear probe that tells speech from other sounds, for which the model tends to hallucinate "Yeah."

Word confidence cannot tell them apart: a real word in isolation often has as little. The early encoder blocks can.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from melwire.arrays import Flags, Floats
from melwire_server.models.base import TimedWord
from melwire_server.models.parakeet.loading.assets import ASSET_DIRECTORY, load_asset
from melwire_server.models.parakeet.network.subsampling import SUBSAMPLING_FACTOR

PROBE_ASSET = ASSET_DIRECTORY / "speech_check.npz"
PROBE_BLOCKS = (3, 5)  # before the first steered block, so that a language hint has no effect on the probe
SYLLABLE_ENCODER_FRAMES = 3
CONFIDENT_LOG_ODDS = 1.5


@dataclass(frozen=True, kw_only=True, eq=False)
class SpeechProbe:
    """A logistic regression. `weights` is float32 (len(PROBE_BLOCKS), hidden size)."""

    weights: Floats
    bias: float

    @classmethod
    def load_shipped(cls, weights_id: str, path: Path = PROBE_ASSET) -> Self | None:
        arrays = load_asset(weights_id, path)
        return cls(weights=arrays["weights"], bias=float(arrays["bias"])) if arrays else None

    def save_file(self, path: Path, weights_id: str) -> None:
        np.savez(path, weights_id=weights_id, weights=self.weights, bias=self.bias)

    def compute_log_odds(self, hidden_states: Floats) -> Floats:
        """Each encoder frame's log odds of speech, from the output of `PROBE_BLOCKS`, (blocks, frames, hidden size)."""
        return np.asarray(np.einsum("bfh,bh->f", hidden_states, self.weights) + self.bias)


def get_encoder_frames(word: TimedWord) -> slice:
    """The encoder frames that `word` overlaps: at least one."""
    last_frame = max(word.end_frame - 1, word.start_frame)
    return slice(word.start_frame // SUBSAMPLING_FACTOR, last_frame // SUBSAMPLING_FACTOR + 1)


def compute_speech_mask(log_odds: Floats) -> Flags:
    return log_odds > CONFIDENT_LOG_ODDS


def contains_speech(log_odds: Floats) -> bool:
    """Whether any window of a syllable's length has better than even odds."""
    window = np.ones(SYLLABLE_ENCODER_FRAMES) / SYLLABLE_ENCODER_FRAMES
    return bool(np.convolve(log_odds, window).max() > 0)
