"""Formats results as Vosk does: lower case, without punctuation."""

import json
import re
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

from melwire.results import Word

# Apostrophes stay inside a word, and points, commas and colons inside a number.
WORD_PATTERN = re.compile(r"[$€£]?[^\W_]+(?:(?:'|(?<=\d)[.,:](?=\d))[^\W_]+)*%?")


def _normalize_words(text: str) -> list[str]:
    return WORD_PATTERN.findall(text.lower().replace("’", "'"))


def _serialize_words(words: Iterable[Word]) -> Iterator[dict[str, Any]]:
    """The parts of a hyphenated word divide its duration equally."""
    for word in words:
        parts = _normalize_words(word.word)
        for index, part in enumerate(parts):
            start = word.start + (word.end - word.start) * index / len(parts)
            end = word.start + (word.end - word.start) * (index + 1) / len(parts)
            yield {"conf": word.confidence, "end": round(end, 3), "start": round(start, 3), "word": part}


def format_partial(text: str) -> str:
    return json.dumps({"partial": " ".join(_normalize_words(text))}, ensure_ascii=False)


def format_final(words: Iterable[Word], *, with_words: bool, as_alternatives: bool) -> str:
    entries = list(_serialize_words(words))
    reply: dict[str, Any] = {"result": entries} if entries and with_words else {}
    reply["text"] = " ".join(entry["word"] for entry in entries)
    if as_alternatives:
        confidence = fmean([entry.pop("conf") for entry in entries] or [1.0])
        reply = {"alternatives": [{"confidence": round(confidence, 3), **reply}]}
    # FreeSWITCH treats any reply that contains "partial" in quotes as a partial, so the spoken word is escaped.
    return json.dumps(reply, ensure_ascii=False).replace('"partial"', r'"\u0070artial"')
