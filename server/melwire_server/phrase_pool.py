"""Bounds the memory of the phrase hints of all open streams."""

import sys
from dataclasses import dataclass

from melwire.errors import BusyError

PHRASE_BUDGET_BYTES = 32 << 20
EXEMPT_PHRASE_BYTES = 2 << 10  # a list of this size is outside the budget, so long lists cannot lock out short ones

type Phrases = tuple[str, ...]


@dataclass(kw_only=True)
class _Entry:
    phrases: Phrases
    charged_bytes: int
    reference_count: int = 0


class PhrasePool:
    """Interns phrase lists, so that a fleet whose devices send the same list holds one copy."""

    def __init__(self, max_bytes: int = PHRASE_BUDGET_BYTES) -> None:
        self._max_bytes = max_bytes
        self._used_bytes = 0
        self._entries: dict[Phrases, _Entry] = {}

    def acquire_phrases(self, phrases: Phrases) -> Phrases:
        """Return the shared copy of `phrases`, which the caller must pass to `release_phrases`."""
        entry = self._entries.get(phrases)
        if entry is None:
            charged_bytes = max(0, sys.getsizeof(phrases) + sum(map(sys.getsizeof, phrases)) - EXEMPT_PHRASE_BYTES)
            if self._used_bytes + charged_bytes > self._max_bytes:
                raise BusyError(f"the phrase hints of the open streams are at their limit of {self._max_bytes} bytes")
            self._used_bytes += charged_bytes
            entry = _Entry(phrases=phrases, charged_bytes=charged_bytes)
            self._entries[phrases] = entry
        entry.reference_count += 1
        return entry.phrases

    def release_phrases(self, phrases: Phrases) -> None:
        entry = self._entries[phrases]
        entry.reference_count -= 1
        if not entry.reference_count:
            self._used_bytes -= entry.charged_bytes
            del self._entries[phrases]
