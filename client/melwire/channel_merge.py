"""Merges the transcripts of a recording's channels by time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations
from statistics import fmean

from melwire.results import Event, Transcript, Word

MIN_TURN_PAUSE_SECONDS = 1.0
MAX_DUPLICATE_DELAY_SECONDS = 1.0
MIN_DUPLICATE_WORDS = 3  # two speakers do say "thank you" at the same time
MIN_DUPLICATE_SHARE = 0.6  # of a turn's words


def _split_turns(segment: Event, channel: int) -> Iterator[Event]:
    """Split at sentence ends and pauses: one segment can span several of the other speaker's turns."""
    words: list[Word] = []
    for word, following in zip(segment.words, [*segment.words[1:], None], strict=True):
        words.append(replace(word, channel=channel))
        if following is None or word.ends_sentence or following.start - word.end >= MIN_TURN_PAUSE_SECONDS:
            text = " ".join(each.word for each in words)
            yield replace(segment, text=text, start=words[0].start, end=word.end, words=tuple(words))
            words = []


def _normalize_words(words: Sequence[Word]) -> list[str]:
    return ["".join(filter(str.isalnum, word.word.casefold())) for word in words]


def _is_duplicate(turn: Event, other_turns: Sequence[Event]) -> bool:
    """Whether most words of `turn` occur at the same time in `other_turns`."""
    start = turn.start - MAX_DUPLICATE_DELAY_SECONDS
    end = turn.end + MAX_DUPLICATE_DELAY_SECONDS
    other_words = [word for other in other_turns if other.start <= end and other.end >= start for word in other.words]
    matcher = SequenceMatcher(None, _normalize_words(turn.words), _normalize_words(other_words), autojunk=False)
    match_count = sum(
        size
        for index, other_index, size in matcher.get_matching_blocks()
        if size and abs(turn.words[index].start - other_words[other_index].start) <= MAX_DUPLICATE_DELAY_SECONDS
    )
    return match_count >= max(MIN_DUPLICATE_WORDS, MIN_DUPLICATE_SHARE * len(turn.words))


def _drop_duplicates(turns: dict[int, list[Event]]) -> None:
    """Keep speech that is audible in several channels only in the one with the highest mean confidence."""
    confidences = {
        channel: fmean(word.confidence for turn in channel_turns for word in turn.words)
        for channel, channel_turns in turns.items()
        if channel_turns
    }
    for better, worse in combinations(sorted(confidences, key=lambda channel: -confidences[channel]), 2):
        turns[worse] = [turn for turn in turns[worse] if not _is_duplicate(turn, turns[better])]
        turns[better] = [turn for turn in turns[better] if not _is_duplicate(turn, turns[worse])]


def merge_channels(transcripts: Mapping[int, Transcript], *, drop_duplicates: bool) -> Transcript:
    """Return one transcript whose segments are speaker turns, with `channel` set on each word."""
    turns = {
        channel: [turn for segment in transcript.segments for turn in _split_turns(segment, channel)]
        for channel, transcript in transcripts.items()
    }
    if drop_duplicates:
        _drop_duplicates(turns)
    # A channel of music or noise must not mark the whole recording as having no speech.
    speech_channels = [channel for channel in transcripts if turns[channel]] or list(transcripts)
    return Transcript(
        segments=tuple(sorted((turn for each in turns.values() for turn in each), key=lambda turn: turn.start)),
        duration=max(transcript.duration for transcript in transcripts.values()),
        profile=next(iter(transcripts.values())).profile,
        payload_bytes=sum(transcript.payload_bytes for transcript in transcripts.values()),
        warnings=tuple(dict.fromkeys(code for channel in speech_channels for code in transcripts[channel].warnings)),
    )
