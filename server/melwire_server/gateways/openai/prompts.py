"""Extracts phrase hints from a prompt. Whisper treats a prompt as preceding text; melwire has only phrase biasing."""

import re
from itertools import groupby

MAX_TERM_WORDS = 4
SEPARATOR_PATTERN = re.compile(r"[\n;()\"“”]|[,:!?](?!\d)|\.(?:\s|$)")


def _extract_names(words: list[str]) -> list[str]:
    """Return the runs of words that contain capitals, ignoring the capital that starts a sentence."""
    if words[0].istitle() and words[1].islower():
        words = words[1:]
    return [" ".join(run) for is_name, run in groupby(words, lambda word: word != word.lower()) if is_name]


def extract_phrases(prompt: str) -> list[str]:
    """Return the items of a list, or the proper names in prose."""
    phrases: list[str] = []
    for words in filter(None, map(str.split, SEPARATOR_PATTERN.split(prompt))):
        if len(words) > 1 and words[0] in ("and", "or"):
            del words[0]
        phrases += [" ".join(words)] if len(words) <= MAX_TERM_WORDS else _extract_names(words)
    return [phrase for phrase in dict.fromkeys(phrases) if len(phrase) > 1]
