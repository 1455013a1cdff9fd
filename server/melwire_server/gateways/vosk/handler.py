"""Handles one Vosk connection. Clients count replies: none for a config, and exactly one for any other message."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import closing, suppress
from time import monotonic
from typing import cast
from urllib.parse import parse_qsl

from websockets import ConnectionClosed

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.audio.raw_pcm import PcmFormat
from melwire.errors import IdleError, LimitError, StreamError
from melwire.results import Event, Word
from melwire.streaming.settings import StreamSettings
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import AUTHENTICATED
from melwire_server.gateways.audio_stream.open_message import build_open_message, select_profile
from melwire_server.gateways.audio_stream.pcm_encoder import PcmStreamEncoder
from melwire_server.gateways.audio_stream.runner import ClientMessages, run_audio_stream
from melwire_server.gateways.byte_budget import Reservation
from melwire_server.gateways.keyless import MAX_JSON_BYTES
from melwire_server.gateways.vosk.commands import Command, VoskConfig, parse_command
from melwire_server.gateways.vosk.connection import VoskConnection
from melwire_server.gateways.vosk.replies import format_final, format_partial
from melwire_server.service import Service
from melwire_server.statuses import get_status
from melwire_server.stream import CLIENT_ACTIVE, StreamInput

IDLE_TIMEOUT_SECONDS = 4 * 3600  # a muted participant sends nothing for a whole meeting
KEEPALIVES_PER_IDLE_TIMEOUT = 3
PROMPT_GAP_SECONDS = 2.0  # without audio from Asterisk, after which a new prompt starts
FILE_LEAD_SECONDS = 30  # a client that is this far ahead of real time is sending a file
MESSAGE_MS = 20
MAX_REPLY_WORDS = 50  # about the 4,096 bytes that Vosk's C# sample reads
MAX_PENDING_FINALS = 256  # beyond this, one reply takes them all
MAX_CLOSE_REASON_BYTES = 123  # RFC 6455

AudioFragments = AsyncIterator[bytes]
VoskMessage = AudioFragments | Command


async def _prepend_fragment(first_fragment: bytes, fragments: AudioFragments) -> AudioFragments:
    yield first_fragment
    async for fragment in fragments:
        yield fragment


class VoskHandler:
    def __init__(self, service: Service, connection: VoskConnection) -> None:
        assert connection.request
        self._service = service
        self._connection = connection
        self._request = connection.request
        self._config = VoskConfig()
        self._is_config_final = False
        self._config_bytes = 0
        self._config_reservation = self._create_reservation()  # the phrases stay here until the stream opens
        self._pending_finals: deque[Event] = deque()
        self._partial_text = ""
        self._last_gap_frame = 0
        self._done_until = 0
        self._commit_received = asyncio.Event()
        self._connect_time = monotonic()
        self._last_message_time = self._connect_time

    async def run(self) -> None:
        with suppress(ConnectionClosed, ConnectionError), closing(self._config_reservation):
            try:
                messages = self._generate_messages(await self._receive_configs())
                await run_audio_stream(self._service, "vosk", AUTHENTICATED, messages, self._store_result)
                await self._send_final()
            except StreamError as error:
                if self._pending_finals:
                    await self._send_final()
                # The protocol has no error message, so the close frame carries the cause.
                reason = str(error).encode()[:MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
                await self._connection.close(get_status(error).close_code, reason)

    def _create_reservation(self) -> Reservation:
        return Reservation(self._connection.limiter.json_budget, MAX_JSON_BYTES)

    async def _receive_message(self) -> VoskMessage | None:
        """Return None if no message starts within the keepalive interval."""
        fragments = self._connection.recv_streaming()
        try:
            async with asyncio.timeout(self._service.settings.idle_seconds / KEEPALIVES_PER_IDLE_TIMEOUT):
                first_fragment = await anext(fragments)
        except TimeoutError:
            if monotonic() - self._last_message_time > IDLE_TIMEOUT_SECONDS:
                raise IdleError(f"the client was idle for {IDLE_TIMEOUT_SECONDS} s") from None
            return None
        if isinstance(first_fragment, bytes):
            self._connection.limiter.mark_active(self._connection.transport)
            return _prepend_fragment(first_fragment, cast(AudioFragments, fragments))
        text_fragments = (fragment.encode() async for fragment in cast(AsyncIterator[str], fragments))
        return await self._receive_command(_prepend_fragment(first_fragment.encode(), text_fragments))

    async def _receive_command(self, fragments: AsyncIterator[bytes]) -> Command:
        if self._is_config_final:
            with closing(self._create_reservation()) as reservation:
                command, _ = parse_command(await self._receive_text(fragments, reservation, 0), None)
            return command
        text = await self._receive_text(fragments, self._config_reservation, self._config_bytes)
        self._config_bytes += len(text)
        command, config = parse_command(text, self._config)
        self._config = config or self._config
        return command

    async def _receive_text(
        self, fragments: AsyncIterator[bytes], reservation: Reservation, reserved_bytes: int
    ) -> bytearray:
        text = bytearray()
        idle_seconds = self._service.settings.idle_seconds
        deadline = asyncio.get_running_loop().time() + idle_seconds
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    text += await anext(fragments)
            except StopAsyncIteration:
                return text
            except TimeoutError:
                raise IdleError(f"a text message was not completed within {idle_seconds:g} s") from None
            if reserved_bytes + len(text) > MAX_JSON_BYTES:
                raise LimitError(f"a config or a command may have {MAX_JSON_BYTES} bytes at most")
            await reservation.reserve_total(reserved_bytes + len(text))

    async def _receive_configs(self) -> VoskMessage:
        """Apply the URL's query and any configs, and return the first other message."""
        self._config = self._config.merge_fields(dict(parse_qsl(self._request.path.partition("?")[2])))
        while (message := await self._receive_message()) is None or message is Command.CONFIG:
            pass
        self._is_config_final = True
        return message

    async def _generate_messages(self, message: VoskMessage | None) -> ClientMessages:
        profile = select_profile(self._service)
        settings = StreamSettings(pause_ms=self._service.settings.pause_ms, message_ms=MESSAGE_MS)
        encoder = PcmStreamEncoder(profile, PcmFormat(round(self._config.sample_rate)), settings)
        yield build_open_message(
            profile, self._config.language, live=True, partials=True, phrases=self._config.phrase_list
        )
        self._config.phrase_list = None
        self._config_reservation.close()
        try:
            while message is not Command.EOF:
                if message is None or message is Command.CONFIG:  # as in Vosk, a config after audio has no effect
                    yield CLIENT_ACTIVE
                elif message is Command.RESET:
                    async for item in self._flush_utterance(encoder):
                        yield item
                    await self._send_final()
                else:
                    async for item in self._process_audio(encoder, message):
                        yield item
                    await self._send_audio_reply()
                if message is not None:
                    self._last_message_time = monotonic()
                message = await self._receive_message()
        except ConnectionClosed as error:
            raise ConnectionResetError from error
        for item in encoder.flush():
            yield item

    async def _process_audio(self, encoder: PcmStreamEncoder, fragments: AudioFragments) -> ClientMessages:
        is_asterisk = "ws" in self._request.headers.get_all("sec-websocket-protocol")
        if is_asterisk and monotonic() - self._last_message_time > PROMPT_GAP_SECONDS:
            # Asterisk would take the rest of the previous prompt for the answer to this one.
            async for item in self._flush_utterance(encoder):
                yield item
            self._pending_finals.clear()
        async for fragment in fragments:
            for item in self._track_gaps(encoder.push(fragment)):
                yield item
        # Waiting puts each final in the reply to the chunk that ended its utterance, even for a fast sender.
        # A long file does not wait, so that its utterances are decoded in parallel.
        lead_seconds = self._last_gap_frame / FRAMES_PER_SECOND - (monotonic() - self._connect_time)
        if lead_seconds <= FILE_LEAD_SECONDS:
            await self._wait_for_commits()

    async def _flush_utterance(self, encoder: PcmStreamEncoder) -> ClientMessages:
        for item in self._track_gaps(encoder.flush()):
            yield item
        await self._wait_for_commits()

    def _track_gaps(self, items: Iterable[StreamInput]) -> Iterable[StreamInput]:
        for item in items:
            if item is not CLIENT_ACTIVE:
                self._last_gap_frame = max(self._last_gap_frame, item.gap.from_frame)
            yield item

    async def _wait_for_commits(self) -> None:
        while self._done_until < self._last_gap_frame:
            self._commit_received.clear()
            await self._commit_received.wait()

    async def _store_result(self, message: pb.ServerMessage) -> None:
        self._partial_text = message.partial.text
        if message.HasField("commit"):
            if final := wire.parse_final(message.commit):
                self._pending_finals.append(final)
            self._done_until = message.commit.done_until
            self._commit_received.set()

    async def _send_audio_reply(self) -> None:
        if not self._pending_finals:
            await self._connection.send(format_partial(self._partial_text))
        else:
            await self._send_final(MAX_REPLY_WORDS if len(self._pending_finals) <= MAX_PENDING_FINALS else math.inf)

    async def _send_final(self, max_words: float = math.inf) -> None:
        """Send as many pending finals as fit `max_words`, and at least one if there is any, as one reply."""
        words: list[Word] = []
        while self._pending_finals and (not words or len(words) + len(self._pending_finals[0].words) <= max_words):
            words += self._pending_finals.popleft().words
        config = self._config
        await self._connection.send(
            format_final(words, with_words=bool(config.words), as_alternatives=config.max_alternatives > 0)
        )
