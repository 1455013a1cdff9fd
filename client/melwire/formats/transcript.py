"""Serializes a transcript as text, JSON or subtitles."""

import html
from collections.abc import Callable, Iterator
from typing import Any

from melwire.formats.subtitles import split_cues
from melwire.results import Event, Transcript, Word

# SRT cannot escape the characters that players parse as markup.
SRT_SUBSTITUTIONS = str.maketrans("<>{}\\", "‹›()/")


def serialize_word(word: Word) -> dict[str, Any]:
    fields = {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
    return fields if word.channel is None else {**fields, "channel": word.channel}


def serialize_event(event: Event) -> dict[str, Any]:
    fields = {"text": event.text, "start": event.start, "end": event.end, "warnings": list(event.warnings)}
    channel = event.words[0].channel if event.words else None
    return fields if channel is None else {**fields, "channel": channel}


def serialize_transcript(transcript: Transcript) -> dict[str, Any]:
    return {
        "text": transcript.text,
        "duration": round(transcript.duration, 3),
        "profile": transcript.profile,
        "payload_bytes": transcript.payload_bytes,
        "words": [serialize_word(word) for word in transcript.words],
        "segments": [serialize_event(segment) for segment in transcript.segments],
        "warnings": list(transcript.warnings),
    }


def _format_timestamp(time_seconds: float, decimal_separator: str) -> str:
    seconds, milliseconds = divmod(round(time_seconds * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_separator}{milliseconds:03}"


def _format_cues(transcript: Transcript, decimal_separator: str) -> Iterator[tuple[str, str]]:
    """Yield the timing line and the text of each cue."""
    for cue in split_cues(transcript):
        timing = " --> ".join(_format_timestamp(time, decimal_separator) for time in (cue.start, cue.end))
        yield timing, "\n".join(cue.lines)


def format_text(transcript: Transcript) -> str:
    return transcript.text + "\n"


def format_srt(transcript: Transcript) -> str:
    cues = enumerate(_format_cues(transcript, ","), 1)
    return "".join(f"{number}\n{timing}\n{text.translate(SRT_SUBSTITUTIONS)}\n\n" for number, (timing, text) in cues)


def format_vtt(transcript: Transcript) -> str:
    blocks = (f"{timing}\n{html.escape(text, quote=False)}\n\n" for timing, text in _format_cues(transcript, "."))
    return "WEBVTT\n\n" + "".join(blocks)


SUBTITLE_FORMATTERS: dict[str, Callable[[Transcript], str]] = {"srt": format_srt, "vtt": format_vtt}
TEXT_FORMATTERS = {"text": format_text, **SUBTITLE_FORMATTERS}
