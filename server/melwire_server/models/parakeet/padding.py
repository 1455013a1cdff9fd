"""The model expects silence on each side of speech. Without it, it deletes words or picks the wrong language."""

from dataclasses import dataclass

import numpy as np

from melwire.arrays import Floats
from melwire_server.models.parakeet.feature_adapter import normalize_features

PADDING_FRAMES = 16
EDGE_FRAMES = 12  # speech within this distance of an edge needs padding there
BACKGROUND_FRAMES = 6  # the padding is the mean of this many of the quietest frames


@dataclass(frozen=True, slots=True, kw_only=True)
class Padding:
    leading_frames: int = 0
    trailing_frames: int = 0


def choose_padding(features: Floats) -> Padding:
    """A side that has its own silence gets no padding, since more would cost words."""
    is_loud = features.mean(axis=1) > 0
    return Padding(
        leading_frames=PADDING_FRAMES if is_loud[:EDGE_FRAMES].any() else 0,
        trailing_frames=PADDING_FRAMES if is_loud[-EDGE_FRAMES:].any() else 0,
    )


def pad_features(features: Floats, padding: Padding) -> Floats:
    """Normalized `features` (frames, 128) between copies of their own background, normalized again."""
    if padding == Padding():
        return features
    background = features[np.argsort(features.mean(axis=1))[:BACKGROUND_FRAMES]].mean(axis=0)
    leading = np.tile(background, (padding.leading_frames, 1))
    trailing = np.tile(background, (padding.trailing_frames, 1))
    return normalize_features(np.concatenate([leading, features, trailing]))
