"""Single steps of TDT decoding, which the greedy search and the phrase biaser share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from melwire.arrays import Floats
from melwire_server.models.parakeet.decoding.vocabulary import Vocabulary
from melwire_server.models.parakeet.network.transducer import Transducer


class Emission(NamedTuple):
    """One non-blank token. `frame_index` and `duration` are in encoder frames."""

    text: str
    frame_index: int
    duration: int
    probability: float  # summed over the case variants of `text`


class JointOutput(NamedTuple):
    log_probabilities: Floats  # for each token
    duration: int  # the most likely, in encoder frames


@dataclass(slots=True)
class Hypothesis:
    """One path through an utterance's projected `encoder_frames`, up to `frame_index`."""

    encoder_frames: Floats
    predictor_state: Floats
    frame_index: int = 0
    emissions: tuple[Emission, ...] = ()
    pending_token: int | None = None  # the last token, until `predictor_state` has consumed it

    @property
    def is_finished(self) -> bool:
        return self.frame_index >= len(self.encoder_frames)


@dataclass(frozen=True)
class Decoder:
    transducer: Transducer
    vocabulary: Vocabulary

    def score_next_tokens(self, hypotheses: Sequence[Hypothesis]) -> list[JointOutput]:
        """The joint network's output for each unfinished hypothesis. A batch reads the weights once."""
        self._consume_pending_tokens(hypotheses)
        log_probabilities, durations = self.transducer.score_tokens(
            [hypothesis.predictor_state for hypothesis in hypotheses],
            [hypothesis.encoder_frames[hypothesis.frame_index] for hypothesis in hypotheses],
        )
        return list(map(JointOutput, log_probabilities, durations, strict=True))

    def extend_hypothesis(self, hypothesis: Hypothesis, output: JointOutput, token: int) -> Hypothesis:
        emissions = hypothesis.emissions
        is_blank = token == self.transducer.blank_id
        must_advance = is_blank
        if not is_blank:
            variants = self.vocabulary.case_variants[token]
            probability = sum(math.exp(output.log_probabilities[variant]) for variant in variants)
            text = self.vocabulary.subwords[token]
            emissions += (Emission(text, hypothesis.frame_index, output.duration, probability),)
            max_tokens = self.transducer.max_tokens_per_frame
            must_advance = len(emissions) >= max_tokens and emissions[-max_tokens].frame_index == hypothesis.frame_index
        return Hypothesis(
            encoder_frames=hypothesis.encoder_frames,
            predictor_state=hypothesis.predictor_state,
            frame_index=hypothesis.frame_index + max(output.duration, int(must_advance)),
            emissions=emissions,
            pending_token=None if is_blank else token,
        )

    def _consume_pending_tokens(self, hypotheses: Sequence[Hypothesis]) -> None:
        pending = [(item, item.pending_token) for item in hypotheses if item.pending_token is not None]
        if not pending:
            return
        states = self.transducer.advance_states(
            [item.predictor_state for item, _ in pending], [token for _, token in pending]
        )
        for (hypothesis, _), state in zip(pending, states, strict=True):
            hypothesis.predictor_state = state
            hypothesis.pending_token = None
