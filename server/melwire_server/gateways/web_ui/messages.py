"""The JSON messages that the server sends to the web UI. Uploads and live audio use the same message types."""

from typing import Any

from melwire import profiles
from melwire.formats.transcript import TEXT_FORMATTERS, serialize_event, serialize_word
from melwire.results import WARNINGS, Event, Transcript
from melwire_server.gateways.audio_stream.open_message import DEFAULT_SAMPLE_RATE, select_profile
from melwire_server.service import Service

JsonMessage = dict[str, Any]


def build_server_info(service: Service) -> JsonMessage:
    backend_names = {profile.name for profile in service.backend.profiles}
    supported_names = [
        name
        for name in profiles.PROFILES
        if profiles.shipped(name, DEFAULT_SAMPLE_RATE).backend_profile.name in backend_names
    ]
    return {
        "profiles": [
            {"name": name, "bits_per_second": select_profile(service, name=name).bits_per_second}
            for name in supported_names
        ],
        "languages": list(service.backend.languages),
        "max_upload_mb": service.settings.max_upload_mb,
    }


def build_result_message(event: Event) -> JsonMessage:
    return {
        "type": "final" if event.is_final else "partial",
        **serialize_event(event),
        "words": [serialize_word(word) for word in event.words],
    }


def build_done_message(transcript: Transcript) -> JsonMessage:
    return {
        "type": "done",
        "profile": transcript.profile,
        "duration": transcript.duration,
        "payload_bytes": transcript.payload_bytes,
        "warnings": [WARNINGS.get(warning, warning) for warning in transcript.warnings],
        "downloads": {name: formatter(transcript) for name, formatter in TEXT_FORMATTERS.items()},
    }
