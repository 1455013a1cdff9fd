"""Contextual biasing: at each word start, a best-first search tries to emit a whole hinted phrase instead.

A path's cost is the log probability that it loses against the model's best token, summed over its steps. A phrase is
accepted only whole and only within a biasing budget, so a near miss leaves the text unchanged, and silence, where no
word starts, never gets one.
"""

import bisect
import heapq
import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from melwire.arrays import Floats
from melwire_server.models.parakeet.decoding.decoder import Decoder, Hypothesis, JointOutput
from melwire_server.models.parakeet.decoding.vocabulary import fold_case

# Chosen on training speech, for the fewest word errors with lists of 10 and of 1,000 rare words.
BASE_BUDGET_NATS = 4.0
BUDGET_NATS_PER_CHARACTER = 1.0
MAX_BUDGET_NATS = 16.0
LIST_SIZE_PENALTY_WEIGHT = 1.0  # times the log of the phrase count: in a longer list, more phrases match by chance
LOOKAHEAD_CHARACTERS = 5  # an unfinished path may spend the budget of this many further characters
MAX_EXPANSIONS = 40  # bounds the work at one word start


class _SearchNode(NamedTuple):
    cost: float
    sequence_number: int  # breaks ties in the heap
    folded_text: str
    hypothesis: Hypothesis


class PhraseBiaser:
    """A list of phrase hints, indexed by prefix. Its texts start with a space, as word-initial subwords do."""

    def __init__(self, phrases: Iterable[str]) -> None:
        spellings = (
            " " + " ".join(unicodedata.normalize("NFC", phrase).split()) for phrase in phrases if phrase.strip()
        )
        self._spellings = {fold_case(spelling): spelling for spelling in spellings}
        self._sorted_texts = sorted(self._spellings)
        self._list_size_penalty = LIST_SIZE_PENALTY_WEIGHT * math.log(max(len(self._spellings), 1))

    def match_phrase(self, decoder: Decoder, root: Hypothesis, root_output: JointOutput) -> Hypothesis | None:
        """`root` extended by the phrase with the most budget to spare, or None if none is within its budget."""
        sequence_numbers = itertools.count()
        heap = [_SearchNode(0.0, next(sequence_numbers), "", root)]
        best_node = None
        best_spare_budget = 0.0
        for _ in range(MAX_EXPANSIONS):
            if not heap:
                break
            node = heapq.heappop(heap)
            final_cost = node.cost
            if not node.hypothesis.is_finished:
                output = root_output if node.hypothesis is root else decoder.score_next_tokens([node.hypothesis])[0]
                costs = output.log_probabilities.max() - output.log_probabilities + node.cost
                for token, text in self._find_continuations(decoder, node.folded_text, costs):
                    extended = decoder.extend_hypothesis(node.hypothesis, output, token)
                    heapq.heappush(heap, _SearchNode(float(costs[token]), next(sequence_numbers), text, extended))
                final_cost = float(costs[decoder.vocabulary.word_boundary_tokens].min())  # the word must end here
            if node.folded_text in self._spellings:
                spare_budget = self._compute_budget(len(node.folded_text)) - final_cost
                if spare_budget >= best_spare_budget:
                    best_node = node
                    best_spare_budget = spare_budget
        return None if best_node is None else self._restore_case(best_node, len(root.emissions))

    def _find_continuations(self, decoder: Decoder, text: str, costs: Floats) -> Iterator[tuple[int, str]]:
        """Each token within the budget that keeps `text` a prefix of some phrase, with the extended text."""
        for token in np.flatnonzero(costs <= self._compute_budget(len(text) + LOOKAHEAD_CHARACTERS)).tolist():
            subword = decoder.vocabulary.folded_subwords[token]
            is_inner_blank = token == decoder.transducer.blank_id and text != ""
            if is_inner_blank or (subword and self._is_prefix(text + subword)):
                yield token, text + subword

    def _compute_budget(self, character_count: int) -> float:
        budget = min(BASE_BUDGET_NATS + BUDGET_NATS_PER_CHARACTER * character_count, MAX_BUDGET_NATS)
        return max(budget - self._list_size_penalty, 0.0)

    def _is_prefix(self, text: str) -> bool:
        index = bisect.bisect_left(self._sorted_texts, text)
        return index < len(self._sorted_texts) and self._sorted_texts[index].startswith(text)

    def _restore_case(self, node: _SearchNode, first_emission_index: int) -> Hypothesis:
        """Give the phrase the hint's capitals. The hint "Bill" must not change a "bill" that the model chose itself."""
        spelling = self._spellings[node.folded_text]
        if spelling.islower() or (node.cost == 0 and spelling[2:].islower()):
            return node.hypothesis
        emissions = node.hypothesis.emissions
        characters = iter(spelling)
        recased = (
            emission._replace(text="".join(itertools.islice(characters, len(emission.text))))
            for emission in emissions[first_emission_index:]
        )
        return replace(node.hypothesis, emissions=(*emissions[:first_emission_index], *recased))
