"""Greedy decoding of a batch in lockstep, constrained by each utterance's hints."""

from collections.abc import Sequence
from dataclasses import dataclass

from melwire_server.kernels.float_ops import Indices
from melwire_server.models.parakeet.decoding.decoder import Decoder, Hypothesis, JointOutput
from melwire_server.models.parakeet.decoding.phrases import PhraseBiaser


@dataclass(slots=True, kw_only=True)
class GreedySearch:
    """The search state of one utterance."""

    hypothesis: Hypothesis
    phrase_biaser: PhraseBiaser | None
    allowed_tokens: Indices | None  # those of the hinted language

    def take_step(self, decoder: Decoder, output: JointOutput) -> None:
        subwords = decoder.vocabulary.subwords
        token = int(output.log_probabilities.argmax())
        # The model alone decides between a blank and text. Hints decide only the spelling.
        if self.allowed_tokens is not None and subwords[token]:
            token = int(self.allowed_tokens[output.log_probabilities[self.allowed_tokens].argmax()])
        biased_hypothesis = None
        if self.phrase_biaser and subwords[token].startswith(" "):
            biased_hypothesis = self.phrase_biaser.match_phrase(decoder, self.hypothesis, output)
        self.hypothesis = biased_hypothesis or decoder.extend_hypothesis(self.hypothesis, output, token)


def run_searches(decoder: Decoder, searches: Sequence[GreedySearch]) -> None:
    """Advance every search to the end of its encoder frames."""
    while searches := [search for search in searches if not search.hypothesis.is_finished]:
        outputs = decoder.score_next_tokens([search.hypothesis for search in searches])
        for search, output in zip(searches, outputs, strict=True):
            search.take_step(decoder, output)
