"""Joins tokens into words with times and confidences."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from melwire_server.models.base import TimedWord
from melwire_server.models.parakeet.decoding.decoder import Emission
from melwire_server.models.parakeet.network.subsampling import SUBSAMPLING_FACTOR

MIN_RELIABLE_CONFIDENCE = 0.7  # a hypothesis with a lower mean confidence is unreliable
CALIBRATION_EXPONENT = 0.6  # of the odds: the model is overconfident; fitted by logistic regression on training speech
MAX_PROBABILITY = 1 - 1e-6


@dataclass(slots=True)
class _TokenGroup:
    text: str
    emissions: list[Emission]  # without punctuation, which has no sound and so must not affect times or confidence


def assemble_words(emissions: Sequence[Emission], frame_count: int) -> list[TimedWord]:
    """Words in order, none overlapping, all within the utterance's `frame_count` feature frames."""
    words = []
    next_start_frame = frame_count
    for group in reversed(_group_emissions(emissions)):
        last_emission = group.emissions[-1]
        end_frame = min(
            (last_emission.frame_index + max(last_emission.duration, 1)) * SUBSAMPLING_FACTOR, next_start_frame
        )
        # Words that share an encoder frame each keep at least one feature frame of it.
        start_frame = max(min(group.emissions[0].frame_index * SUBSAMPLING_FACTOR, end_frame - 1), 0)
        confidence = _compute_confidence(group.emissions)
        words.append(TimedWord(text=group.text, start_frame=start_frame, end_frame=end_frame, confidence=confidence))
        next_start_frame = start_frame
    return words[::-1]


def compute_mean_confidence(words: Sequence[TimedWord]) -> float:
    return fmean(word.confidence for word in words) if words else 0


def _group_emissions(emissions: Sequence[Emission]) -> list[_TokenGroup]:
    """One group for each word. Isolated punctuation joins the word before it."""
    word_starts = [index for index, emission in enumerate(emissions) if emission.text.startswith(" ")]
    groups: list[_TokenGroup] = []
    for start, stop in itertools.pairwise([0, *word_starts, len(emissions)]):
        text = "".join(emission.text for emission in emissions[start:stop]).strip()
        if alphanumeric := [emission for emission in emissions[start:stop] if any(map(str.isalnum, emission.text))]:
            groups.append(_TokenGroup(text, alphanumeric))
        elif groups:
            groups[-1].text += text
    return groups


def _compute_confidence(emissions: Sequence[Emission]) -> float:
    probability = min(math.prod(emission.probability for emission in emissions), MAX_PROBABILITY)
    odds = math.pow(probability / (1 - probability), CALIBRATION_EXPONENT)
    return odds / (1 + odds)
