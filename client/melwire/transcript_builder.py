"""Assembles a transcript from a stream's commits, for the client and the gateways alike."""

from collections import Counter

from melwire import wire
from melwire.results import Event, Transcript
from melwire.v1 import speech_pb2 as pb

MIN_WARNING_SHARE = 0.25  # of the words; any long recording has some segment with a warning


class TranscriptBuilder:
    def __init__(self) -> None:
        self._finals: list[Event] = []
        self._wordless_warnings: list[str] = []

    def add_commit(self, commit: pb.Commit) -> Event | None:
        """Record `commit`, and return its final if it has words."""
        if final := wire.parse_final(commit):
            self._finals.append(final)
        else:
            self._wordless_warnings += commit.warnings
        return final

    def build_transcript(self, *, duration: float, profile: str, payload_bytes: int) -> Transcript:
        """`duration` is in seconds."""
        warnings = tuple(dict.fromkeys(self._select_warnings()))
        return Transcript(tuple(self._finals), duration, profile, payload_bytes, warnings)

    def _select_warnings(self) -> list[str]:
        if not self._finals:
            return self._wordless_warnings
        word_counts = Counter(warning for final in self._finals for warning in final.warnings * len(final.words))
        total_word_count = sum(len(final.words) for final in self._finals)
        return [warning for warning, count in word_counts.items() if count >= MIN_WARNING_SHARE * total_word_count]
