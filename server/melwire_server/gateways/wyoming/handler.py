"""Handles one Wyoming connection: `describe` requests, and utterances that each get one transcript."""

import asyncio
from contextlib import ExitStack, closing, suppress
from functools import cache
from importlib.metadata import version
from pathlib import PurePath

from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Eventable, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from melwire.audio.raw_pcm import PcmFormat
from melwire.errors import StreamError, UnavailableError
from melwire.streaming.settings import StreamSettings
from melwire_server.auth import AUTHENTICATED
from melwire_server.gateways.audio_stream.languages import LANGUAGE_NAMES
from melwire_server.gateways.audio_stream.open_message import (
    DEFAULT_SAMPLE_RATE,
    build_open_message,
    limit_phrases,
    replace_surrogates,
    select_profile,
)
from melwire_server.gateways.audio_stream.pcm_encoder import PcmStreamEncoder
from melwire_server.gateways.audio_stream.runner import ClientMessages, transcribe_messages
from melwire_server.gateways.keyless import ConnectionLimiter
from melwire_server.gateways.wyoming.events import (
    CHUNK_BYTES,
    AudioFormatData,
    EventReader,
    PingData,
    TranscribeData,
    WyomingEvent,
)
from melwire_server.service import Service

PAUSE_MS = 1500  # the client marks the end of a command, so a hesitation must not split it
LINGER_SECONDS = 2.0
MAX_LANGUAGE_LENGTH = 64
AUDIO_EVENT_TYPES = ("audio-start", "audio-chunk", "audio-stop")


@cache
def build_info(service: Service) -> Info:
    # Home Assistant retries after an error, but would keep a wrong list of languages.
    if not (service.backend.languages or service.is_ready):
        raise UnavailableError("the server is still starting")
    model_id = service.settings.model
    model_name = PurePath(model_id).name
    if PurePath(model_id).is_absolute() or model_id.startswith("."):
        attribution = Attribution(name="melwire", url="")
    else:
        attribution = Attribution(name=model_id.partition("/")[0], url=f"https://huggingface.co/{model_id}")
    # A backend that accepts any language lists none, and Home Assistant offers only listed languages.
    languages = list(service.backend.languages or LANGUAGE_NAMES)
    model = AsrModel(
        name=model_name,
        attribution=attribution,
        installed=True,
        description=model_name,
        version=None,
        languages=languages,
    )
    program = AsrProgram(
        name="melwire",
        attribution=attribution,
        installed=True,
        description="melwire speech to text",
        version=version("melwire"),
        models=[model],
    )
    return Info(asr=[program])


class WyomingHandler:
    def __init__(
        self, service: Service, limiter: ConnectionLimiter, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service = service
        self._limiter = limiter
        self._reader = reader
        self._writer = writer
        self._events = EventReader(reader, limiter.json_budget, service.settings.idle_seconds)
        self._hints = TranscribeData()
        self._hints_reservation = ExitStack()
        self._rejection = limiter.add_connection(self._writer.transport)

    async def run(self) -> None:
        try:
            with suppress(OSError):
                try:
                    await self._serve_utterances()
                except StreamError as error:
                    self._clear_hints()
                    await self._send_error(error)
                self._writer.close()
                await asyncio.wait_for(self._writer.wait_closed(), LINGER_SECONDS)
        finally:
            self._clear_hints()
            self._limiter.remove_connection(self._writer.transport)
            self._writer.transport.abort()

    async def _serve_utterances(self) -> None:
        if self._rejection:
            raise self._rejection
        while True:
            first_event = await self._read_audio_event()
            self._limiter.mark_active(self._writer.transport)
            language = self._hints.language and replace_surrogates(self._hints.language[:MAX_LANGUAGE_LENGTH])
            messages = self._generate_messages(first_event)
            transcript = await transcribe_messages(self._service, "wyoming", AUTHENTICATED, messages)
            await self._send_event(Transcript(transcript.text, language=language))
            self._clear_hints()

    def _clear_hints(self) -> None:
        self._hints = TranscribeData()
        self._hints_reservation.close()

    async def _send_error(self, error: StreamError) -> None:
        """Home Assistant ignores error events, and notices only the end of the connection."""
        await self._send_event(Error(str(error), error.code))
        self._writer.write_eof()
        async with asyncio.timeout(LINGER_SECONDS):  # closing with unread input sends a reset, which loses the error
            while await self._reader.read(CHUNK_BYTES):
                pass

    async def _send_event(self, message: Eventable) -> None:
        async with asyncio.timeout(self._service.settings.idle_seconds):
            await async_write_event(message.event(), self._writer)

    async def _read_audio_event(self) -> WyomingEvent:
        """Handle the events that precede it. The protocol requires that unknown types be ignored."""
        while True:
            event = await self._events.read_event()
            with ExitStack() as stack:
                stack.enter_context(closing(event.reservation))
                if event.type in AUDIO_EVENT_TYPES:
                    return event
                if event.type == "describe":
                    await self._send_event(build_info(self._service))
                elif isinstance(event.data, PingData):
                    await self._send_event(Pong(replace_surrogates(event.data.text)))
                elif isinstance(event.data, TranscribeData):
                    self._clear_hints()
                    self._hints = event.data
                    self._hints_reservation = stack.pop_all()
            del event  # its reservation is closed, and the next read may wait
            await asyncio.sleep(0)  # reading buffered events never yields to the event loop

    async def _generate_messages(self, event: WyomingEvent) -> ClientMessages:
        profile = select_profile(self._service)
        encoder = PcmStreamEncoder(profile, PcmFormat(DEFAULT_SAMPLE_RATE), StreamSettings(gate=False))
        yield build_open_message(
            profile,
            self._hints.language or "",
            live=True,
            pause_ms=PAUSE_MS,
            phrases=limit_phrases([*(self._hints.transcript_names or ()), *(self._hints.transcript_terms or ())]),
        )
        self._clear_hints()
        while isinstance(event.data, AudioFormatData):  # until audio-stop
            encoder.decoder.declare_format(PcmFormat(event.data.rate, event.data.width, event.data.channels))
            async for chunk in self._events.iter_payload():
                for message in encoder.push(chunk):
                    yield message
            event = await self._read_audio_event()
        for message in encoder.flush():
            yield message
