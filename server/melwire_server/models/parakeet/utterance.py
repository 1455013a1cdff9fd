"""The input and the output of one pass through the network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from melwire.arrays import Floats
from melwire_server.models.base import TimedWord


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Utterance:
    features: Floats  # float32 (frames, 128): 1 to 4000 log-mel frames 10 ms apart, normalized in mean and variance
    phrases: tuple[str, ...] = ()  # names and terms to bias the search towards
    language: str = ""  # one of `LANGUAGES`, or empty to let the model detect it


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class RecognitionResult:
    words: Sequence[TimedWord]  # timed from the utterance's first frame, and not filtered
    speech_log_odds: Floats | None = None  # for each encoder frame; None if these weights have no speech probe
    is_steered: bool = False  # whether activation steering changed any hidden state
    block_outputs: Mapping[int, Floats] = field(default_factory=dict)  # of `captured_blocks`, before their steering

    def stack_block_outputs(self, block_indices: Sequence[int]) -> Floats:
        """(blocks, encoder frames, hidden size)."""
        return np.stack([self.block_outputs[index] for index in block_indices])
