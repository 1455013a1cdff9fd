"""Splits a transcript into subtitle cues of at most two lines, with breaks at pauses and punctuation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from melwire.results import Transcript, Word

MAX_LINES = 2
MAX_LINE_CHARACTERS = 42
MIN_CUE_SECONDS = 1.0
MAX_CUE_SECONDS = 7.0
MAX_PAUSE_SECONDS = 1.0
MIN_START_INTERVAL_SECONDS = 0.01
SENTENCE_BREAK_SCORE = 1.0
CLAUSE_BREAK_SCORE = 0.45
DIALOGUE_PREFIX = "- "

Words = Sequence[Word]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    words: Words


def _join_words(words: Words) -> str:
    return " ".join(part for word in words for part in word.word.split())


def _score_break(words: Words, index: int) -> float:
    """Score a break before `words[index]`: highest after a sentence, in a pause, and near the middle."""
    previous = words[index - 1]
    ends_clause = previous.word.rstrip("\"'”»)").endswith((",", ";", ":"))
    punctuation_score = SENTENCE_BREAK_SCORE if previous.ends_sentence else CLAUSE_BREAK_SCORE * ends_clause
    pause_seconds = words[index].start - previous.end
    imbalance = abs(2 * len(_join_words(words[:index])) / len(_join_words(words)) - 1)
    return punctuation_score + pause_seconds - imbalance


def _wrap_lines(words: Words) -> tuple[str, ...] | None:
    """Return the lines of one cue, or None if `words` need several cues."""
    if len(words) == 1:
        return (_join_words(words),)
    has_long_pause = any(after.start - before.end > MAX_PAUSE_SECONDS for before, after in pairwise(words))
    if has_long_pause or max(word.end for word in words) - words[0].start > MAX_CUE_SECONDS:
        return None
    if len(channels := dict.fromkeys(word.channel for word in words)) > 1:
        lines = tuple(
            DIALOGUE_PREFIX + _join_words([word for word in words if word.channel == channel]) for channel in channels
        )
        return lines if len(lines) <= MAX_LINES and max(map(len, lines)) <= MAX_LINE_CHARACTERS else None
    if len(_join_words(words)) <= MAX_LINE_CHARACTERS:
        return (_join_words(words),)
    candidates = {index: (_join_words(words[:index]), _join_words(words[index:])) for index in range(1, len(words))}
    valid_indices = [index for index, lines in candidates.items() if max(map(len, lines)) <= MAX_LINE_CHARACTERS]
    return candidates[max(valid_indices, key=lambda index: _score_break(words, index))] if valid_indices else None


def _split_words(words: Words) -> Iterator[Cue]:
    if lines := _wrap_lines(words):
        yield Cue(start=words[0].start, end=max(word.end for word in words), lines=lines, words=words)
    else:
        best_index = max(range(1, len(words)), key=lambda index: _score_break(words, index))
        yield from _split_words(words[:best_index])
        yield from _split_words(words[best_index:])


def _merge_overlapping_cues(cues: Sequence[Cue]) -> list[Cue]:
    """Replace cues that overlap in time with dialogue cues, which have one line per channel."""
    merged: list[Cue] = []
    for cue in cues:
        overlapping_words: list[Word] = []
        while merged and merged[-1].end > cue.start:
            overlapping_words[:0] = merged.pop().words
        merged += _split_words(sorted([*overlapping_words, *cue.words], key=lambda word: word.start))
    return merged


def split_cues(transcript: Transcript, *, allow_overlap: bool = False) -> list[Cue]:
    """Return cues in order of start time, each shown for `MIN_CUE_SECONDS` unless the next one starts sooner.

    With `allow_overlap`, each cue has one channel, and those of different channels may overlap.
    """
    cues = [cue for segment in transcript.segments if segment.words for cue in _split_words(segment.words)]
    if len({cue.words[0].channel for cue in cues}) > 1:
        cues.sort(key=lambda cue: cue.start)
        if allow_overlap:
            return cues
        cues = _merge_overlapping_cues(cues)
    if not cues:
        return []
    starts = [cues[0].start]
    for cue in cues[1:]:  # words of different channels can start at the same time
        starts.append(cue.start if cue.start > starts[-1] else round(starts[-1] + MIN_START_INTERVAL_SECONDS, 3))
    end_limits = [*starts[1:], max(transcript.duration, cues[-1].end)]
    return [
        replace(cue, start=start, end=min(max(cue.end, round(start + MIN_CUE_SECONDS, 3)), end_limit))
        for cue, start, end_limit in zip(cues, starts, end_limits, strict=True)
    ]
