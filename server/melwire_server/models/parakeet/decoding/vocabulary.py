"""The subword of each token."""

import collections
import json
import re
from pathlib import Path

import numpy as np

_CONTROL_TOKEN_PATTERN = re.compile(r"<.+>")
_WORD_START_MARKER = "▁"  # SentencePiece's


class Vocabulary:
    """`subwords[token]` begins with a space if it starts a word, and is empty for the blank and control tokens."""

    def __init__(self, tokenizer_path: Path, token_count: int) -> None:
        self.subwords = [""] * token_count
        for subword, token in json.loads(tokenizer_path.read_text(encoding="utf-8"))["model"]["vocab"].items():
            if not _CONTROL_TOKEN_PATTERN.fullmatch(subword):
                self.subwords[token] = subword.replace(_WORD_START_MARKER, " ")
        self.folded_subwords = [fold_case(subword) for subword in self.subwords]
        tokens_by_subword = collections.defaultdict(list)
        for token, subword in enumerate(self.folded_subwords):
            tokens_by_subword[subword].append(token)
        self.case_variants = [tokens_by_subword[subword] for subword in self.folded_subwords]
        self.word_boundary_tokens = np.flatnonzero([text != "" and not text[0].isalnum() for text in self.subwords])


def fold_case(text: str) -> str:
    """Lower case, with the same character count, which `str.casefold` does not keep."""
    return text.replace("İ", "i").lower().replace("ς", "σ")
