"""Word errors, counted after case, punctuation and the spelling of numbers are normalized."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from melwire.extras import require_extra

with require_extra("load", "scoring"):
    import jiwer
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

Counts = NDArray[np.int64]


@cache
def _get_normalizer(english: bool) -> Callable[[str], str]:
    normalizer: Callable[[str], str] = EnglishTextNormalizer() if english else BasicTextNormalizer()
    return normalizer


def normalize_words(text: str, language: str = "") -> list[str]:
    """With no language, the text is taken for English."""
    return _get_normalizer(language.lower()[:3] in ("", "en", "en-", "en_", "eng"))(text).split()


def count_word_errors(reference: str, hypothesis: str, language: str = "") -> tuple[int, int]:
    """The edit distance in words, and the word count of `reference`."""
    reference_words = normalize_words(reference, language)
    hypothesis_words = normalize_words(hypothesis, language)
    if not reference_words or not hypothesis_words:
        return len(reference_words) + len(hypothesis_words), len(reference_words)
    alignment = jiwer.process_words(" ".join(reference_words), " ".join(hypothesis_words))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(reference_words)


def estimate_interval(errors: Sequence[int] | Counts, words: Sequence[int] | Counts) -> tuple[float, float]:
    """A 95% interval for sum(errors) / sum(words), by a seeded bootstrap over the recordings."""
    random = np.random.default_rng(0)
    counts = np.array([errors, words])
    totals = np.array([counts[:, random.integers(len(errors), size=len(errors))].sum(axis=1) for _ in range(1000)])
    low, high = np.quantile(totals[:, 0] / totals[:, 1].clip(1), [0.025, 0.975])
    return float(low), float(high)
