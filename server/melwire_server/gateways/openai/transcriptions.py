"""Handles POST /v1/audio/transcriptions."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from starlette.responses import JSONResponse, PlainTextResponse, Response

from melwire.formats.transcript import TEXT_FORMATTERS
from melwire.results import Event, Transcript
from melwire_server.gateways.audio_stream.open_message import limit_phrases
from melwire_server.gateways.openai.prompts import extract_phrases
from melwire_server.gateways.openai.responses import build_json_body, build_verbose_body
from melwire_server.gateways.uploads.decoding import transcribe_upload
from melwire_server.gateways.uploads.errors import FieldError
from melwire_server.gateways.uploads.form import Upload
from melwire_server.gateways.uploads.response import EventStream
from melwire_server.service import Service

RESPONSE_FORMATS = ("json", "verbose_json", *TEXT_FORMATTERS)
GRANULARITIES_FIELD = "timestamp_granularities"
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True, kw_only=True)
class TranscriptionOptions:
    response_format: str
    is_streaming: bool
    granularities: list[str]
    language: str
    phrases: list[str]


def _check_choice(field: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise FieldError(field, f"{field} must be one of {', '.join(choices)}, not {value[:40]!r}")
    return value


def parse_options(upload: Upload) -> TranscriptionOptions:
    response_format = _check_choice("response_format", upload.get_value("response_format", "json"), RESPONSE_FORMATS)
    is_streaming = BOOLEANS[_check_choice("stream", upload.get_value("stream", "false").lower(), BOOLEANS)]
    granularities = upload.get_values(GRANULARITIES_FIELD)
    for granularity in granularities:
        _check_choice(GRANULARITIES_FIELD, granularity, ("word", "segment"))
    if "word" in granularities and response_format != "verbose_json":
        raise FieldError(GRANULARITIES_FIELD, "word timestamps need response_format=verbose_json")
    if is_streaming and response_format not in ("json", "text"):
        raise FieldError("stream", f"stream=true gives only text, not {response_format}")
    languages = upload.get_values("language") or upload.get_values("languages")
    return TranscriptionOptions(
        response_format=response_format,
        is_streaming=is_streaming,
        granularities=granularities,
        language=languages[0] if len(languages) == 1 and languages != ["auto"] else "",
        phrases=limit_phrases(upload.get_values("keywords") + extract_phrases(upload.get_value("prompt"))),
    )


def _build_response(transcript: Transcript, options: TranscriptionOptions) -> Response:
    headers = {"x-melwire-warnings": ", ".join(transcript.warnings)} if transcript.warnings else {}
    if options.response_format == "json":
        return JSONResponse(build_json_body(transcript), headers=headers)
    if options.response_format == "verbose_json":
        return JSONResponse(build_verbose_body(transcript, options.language, options.granularities), headers=headers)
    return PlainTextResponse(TEXT_FORMATTERS[options.response_format](transcript), headers=headers)


async def handle_transcription(service: Service, upload: Upload, events: EventStream) -> Response | None:
    options = parse_options(upload)
    separator = ""

    async def send_delta(event: Event) -> None:
        nonlocal separator
        if event.is_final:
            await events.send_event({"type": "transcript.text.delta", "delta": separator + event.text})
            separator = " "
        else:
            await events.keep_alive()

    on_event = send_delta if options.is_streaming else None
    transcript = await transcribe_upload(
        service, "openai", upload, on_event, phrases=options.phrases, language=options.language
    )
    if not options.is_streaming:
        # Splitting hours of text into cues would block the event loop.
        return await asyncio.to_thread(_build_response, transcript, options)
    warnings = {"warnings": transcript.warnings} if transcript.warnings else {}
    await events.send_event({"type": "transcript.text.done", "text": transcript.text, **warnings})
    return None
