"""Serializes a transcript in OpenAI's JSON formats."""

import math
import zlib
from collections.abc import Collection
from statistics import fmean
from typing import Any

from melwire.formats.subtitles import Cue, split_cues
from melwire.formats.transcript import serialize_word
from melwire.results import Transcript
from melwire_server.gateways.audio_stream.languages import LANGUAGE_NAMES

MIN_CONFIDENCE = 0.001  # keeps avg_logprob finite


def build_json_body(transcript: Transcript) -> dict[str, Any]:
    return {"text": transcript.text, "usage": {"type": "duration", "seconds": math.ceil(transcript.duration)}}


def _serialize_segment(index: int, cue: Cue) -> dict[str, Any]:
    text = " " + " ".join(cue.lines)  # Whisper's segments start with a space, and callers concatenate them
    channel = cue.words[0].channel
    return {
        "id": index,
        "seek": 0,
        "start": cue.start,
        "end": cue.words[-1].end,
        "text": text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(fmean(math.log(max(word.confidence, MIN_CONFIDENCE)) for word in cue.words), 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        "no_speech_prob": 0.0,
        **({} if channel is None else {"channel": channel}),
    }


def build_verbose_body(transcript: Transcript, language: str, granularities: Collection[str]) -> dict[str, Any]:
    """The model does not report the language that it detected, so the body echoes the request's `language`."""
    body = {
        "task": "transcribe",
        "language": LANGUAGE_NAMES.get(language[:2].lower(), language or "unknown"),
        "duration": round(transcript.duration, 3),
        **build_json_body(transcript),
        "segments": [
            _serialize_segment(index, cue) for index, cue in enumerate(split_cues(transcript, allow_overlap=True))
        ],
    }
    if "word" in granularities:
        body["words"] = [
            {name: value for name, value in serialize_word(word).items() if name != "confidence"}
            for word in transcript.words
        ]
    return body
