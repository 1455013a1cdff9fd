"""Decodes and transcribes an uploaded file."""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import Any

from melwire.audio.input_options import InputOptions
from melwire.concurrency import iterate_in_thread
from melwire.errors import AudioError
from melwire.file_transcription import transcribe_source
from melwire.recordings import OpenRecording
from melwire.results import Event, Transcript
from melwire.v1 import speech_pb2 as pb
from melwire_server.gateways.audio_stream.open_message import build_open_message, select_profile
from melwire_server.gateways.audio_stream.runner import EventCallback, check_duration, transcribe_messages
from melwire_server.gateways.uploads.errors import FieldError
from melwire_server.gateways.uploads.form import Upload
from melwire_server.service import Service


async def transcribe_upload(
    service: Service,
    gateway: str,
    upload: Upload,
    on_event: EventCallback | None,
    profile_name: str = "",
    **open_fields: Any,
) -> Transcript:
    """`open_fields` are fields of `Open`. A .melwire file or a capture keeps its own profile.

    If the channels are split, `on_event` receives only empty partials until all are recognized, and then the merged
    finals in order.
    """

    def iter_messages(recording: OpenRecording, channel: int | None) -> Generator[pb.ClientMessage]:
        try:
            (profile,) = recording.list_offers(lambda rate: [select_profile(service, rate, profile_name)])
            yield build_open_message(profile, **open_fields)
            yield from recording.iter_messages(profile, channel)
        except AudioError as error:
            raise FieldError("file", str(error)) from error

    async def transcribe_channel(recording: OpenRecording, channel: int | None) -> Transcript:
        async def forward_event(event: Event) -> None:
            if on_event:
                await on_event(event if channel is None else replace(event, is_final=False, text="", words=()))

        messages = iterate_in_thread(iter_messages(recording, channel), join=True)
        return await transcribe_messages(service, gateway, upload.key, messages, forward_event)

    options = InputOptions(filename=upload.filename, check_duration=partial(check_duration, service.settings))
    try:
        transcript = await transcribe_source(upload.file, options, transcribe_channel)
    except AudioError as error:
        raise FieldError("file", str(error)) from error
    for segment in transcript.segments:
        if on_event and segment.words[0].channel is not None:
            await on_event(segment)
    return transcript
