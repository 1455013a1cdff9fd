"""Activation steering: adds a fitted direction to the output of some encoder blocks.

Language steering. The middle blocks encode the language as an offset that all frames share. A second or two of speech
often leaves it ambiguous, so a language hint steers towards that language's offset.

Emission steering. For a second or two of speech that starts or stops in mid-sentence, the model often emits only
blanks. The late blocks encode that decision as an offset too, so speech frames are steered towards emitting tokens.

Both add only what the utterance lacks of a target. Adding the whole direction would overshoot where the offset is
already present, as it is in most complete sentences, and cost words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType

import numpy as np

from melwire.arrays import Flags, Floats
from melwire_server.models.parakeet.loading.assets import ASSET_DIRECTORY, load_asset

# Chosen on training clips, whole and cut to their first 1.25 s.
LANGUAGE_ASSET = ASSET_DIRECTORY / "steering.npz"
LANGUAGE_BLOCKS = (6, 10, 14, 16, 18)
LANGUAGE_TARGET = 1.2  # times the language's mean offset

# Chosen on fragments of training clips.
EMISSION_ASSET = ASSET_DIRECTORY / "unmuting.npz"
EMISSION_BLOCKS = (17, 18, 19, 20)
EMISSION_TARGET = 1.3  # 0 is the mean fragment that gets only blanks, and 1 the mean fragment that gets text
MIN_STEERED_ENCODER_FRAMES = 4  # of confident speech, for emission steering


@dataclass(frozen=True, kw_only=True, eq=False)
class SteeringVector:
    """`origins` and `directions` are float32 (len(block_indices), hidden size). `target` is in units of a direction."""

    block_indices: Sequence[int]
    origins: Floats
    directions: Floats
    target: float

    def apply(self, block_index: int, hidden: Floats, rows: Flags | EllipsisType = ...) -> bool:
        """Raise the mean projection of `hidden[rows]` to `target`, in place. Returns whether that changed them.

        `hidden` is one utterance's output of block `block_index`, (encoder frames, hidden size).
        """
        if block_index not in self.block_indices:
            return False
        index = self.block_indices.index(block_index)
        direction = self.directions[index]
        offset = hidden[rows].mean(axis=0) - self.origins[index]
        projection = np.sum(offset * direction) / np.sum(direction * direction)
        if not projection < self.target:
            return False
        hidden[rows] += (self.target - projection) * direction
        return True


def load_language_vectors(weights_id: str, path: Path = LANGUAGE_ASSET) -> dict[str, SteeringVector]:
    """By language code. Empty for other weights."""
    arrays = load_asset(weights_id, path)
    if not arrays or len(arrays["languages"]) < 2:  # one language has no offset from the mean of all
        return {}
    means = arrays["means"].astype(np.float32)
    origins: Floats = means.mean(axis=0)
    return {
        language: SteeringVector(
            block_indices=LANGUAGE_BLOCKS, origins=origins, directions=mean - origins, target=LANGUAGE_TARGET
        )
        for language, mean in zip(arrays["languages"].tolist(), means, strict=True)
    }


def save_language_means(path: Path, weights_id: str, means: Mapping[str, Floats]) -> None:
    """`means` has each language's mean output of `LANGUAGE_BLOCKS`, (blocks, hidden size)."""
    np.savez(path, weights_id=weights_id, languages=list(means), means=np.array(list(means.values()), np.float16))


def load_emission_vector(weights_id: str, path: Path = EMISSION_ASSET) -> SteeringVector | None:
    arrays = load_asset(weights_id, path)
    return create_emission_vector(origins=arrays["mute"], directions=arrays["shift"]) if arrays else None


def create_emission_vector(*, origins: Floats, directions: Floats) -> SteeringVector:
    """`origins` is the mean state of speech that gets only blanks, and `directions` leads to speech that gets text."""
    return SteeringVector(block_indices=EMISSION_BLOCKS, origins=origins, directions=directions, target=EMISSION_TARGET)


def save_emission_vector(path: Path, weights_id: str, vector: SteeringVector) -> None:
    np.savez(path, weights_id=weights_id, mute=vector.origins, shift=vector.directions)
