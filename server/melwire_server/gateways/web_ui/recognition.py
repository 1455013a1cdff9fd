"""Recognizes an uploaded file or live microphone audio, and streams the results to the web UI."""

import asyncio
import json
from collections.abc import AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager, suppress

import numpy as np
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel

from melwire.audio.input_options import InputOptions
from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder
from melwire.audio.reader import AudioFile
from melwire.concurrency import cancel_and_wait, iterate_in_thread
from melwire.errors import AudioError, LimitError, ProtocolError, StreamError
from melwire.results import Event
from melwire.streaming.encoder import FLUSH
from melwire.streaming.live_encoder import LiveEncoder
from melwire.streaming.settings import StreamSettings
from melwire_server.gateways.audio_stream.open_message import DEFAULT_SAMPLE_RATE, build_open_message, select_profile
from melwire_server.gateways.audio_stream.runner import ClientMessages, transcribe_messages
from melwire_server.gateways.audio_stream.validation import validate_fields
from melwire_server.gateways.uploads.decoding import transcribe_upload
from melwire_server.gateways.uploads.errors import FieldError, describe_error
from melwire_server.gateways.uploads.form import Upload
from melwire_server.gateways.uploads.response import EventStream
from melwire_server.gateways.web_ui.messages import JsonMessage, build_done_message, build_result_message
from melwire_server.gateways.web_ui.spectrograms import SpectrogramEncoder
from melwire_server.service import Service
from melwire_server.statuses import get_status

GATEWAY_LABEL = "page"  # in metrics and logs
SPECTROGRAM_SECONDS = 10  # from the start of a file; spectrograms.js keeps the same duration of live audio
MAX_CHUNK_BYTES = 1 << 17
KEEPALIVE_INTERVAL_SECONDS = 2  # well under STALL_TIMEOUT_MS in keepalive.js


class StartMessage(BaseModel):
    """The first WebSocket message. Binary messages of 16-bit PCM follow, and any text message ends the audio."""

    rate: int
    profile: str
    language: str = ""
    key: str = ""


def _iter_file_spectrograms(service: Service, upload: Upload, profile_name: str) -> Generator[JsonMessage]:
    """Yield one message, or none for a feature file or an invalid file, whose error `transcribe_upload` reports."""
    max_samples = SPECTROGRAM_SECONDS * DEFAULT_SAMPLE_RATE
    samples = np.zeros(0, np.int16)
    with suppress(AudioError), AudioFile(upload.file, InputOptions(filename=upload.filename)) as audio:
        for chunk in audio.iter_chunks(DEFAULT_SAMPLE_RATE):
            samples = np.concatenate([samples, chunk])
            if len(samples) > max_samples:
                break
        encoder = SpectrogramEncoder(select_profile(service, audio.rate, profile_name))
        yield {**encoder.push(samples[:max_samples]), "duration": audio.seconds}
    upload.file.seek(0)


async def recognize_upload(service: Service, upload: Upload, events: EventStream) -> None:
    async def send_result(event: Event) -> None:
        if event.text:
            await events.send_event(build_result_message(event))

    profile_name = upload.get_value("profile")
    language = upload.get_value("language")
    spectrograms = iterate_in_thread(_iter_file_spectrograms(service, upload, profile_name), join=True)
    async with aclosing(spectrograms):
        async for message in spectrograms:
            await events.send_event(message)
    transcript = await transcribe_upload(service, GATEWAY_LABEL, upload, send_result, profile_name, language=language)
    if not transcript.duration:
        raise FieldError("file", "the file is empty: it contains no audio")
    await events.send_event(await asyncio.to_thread(build_done_message, transcript))


async def _receive_message(socket: WebSocket) -> bytes | str:
    event = await socket.receive()
    if event["type"] != "websocket.receive":
        raise ConnectionResetError
    return event["bytes"] if event.get("bytes") is not None else str(event["text"])


async def _send_message(socket: WebSocket, message: JsonMessage) -> None:
    try:
        await socket.send_json(message)
    except (WebSocketDisconnect, RuntimeError) as error:
        raise ConnectionResetError from error


@asynccontextmanager
async def _send_keepalives(socket: WebSocket) -> AsyncIterator[None]:
    """Lets the browser distinguish a busy server from a frozen one."""

    async def run_keepalive_loop() -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL_SECONDS)
            await _send_message(socket, {"type": "keepalive"})

    task = asyncio.create_task(run_keepalive_loop())
    try:
        yield
    finally:
        await cancel_and_wait(task)


async def _receive_start_message(socket: WebSocket) -> StartMessage:
    try:
        return validate_fields(StartMessage, json.loads(await _receive_message(socket)), "start")
    except (ValueError, RecursionError) as error:
        raise ProtocolError("the first message must be JSON") from error


async def _encode_live_audio(service: Service, socket: WebSocket) -> ClientMessages:
    """Yield the stream's messages for the audio that arrives on `socket`, and send back its spectrograms."""
    start = await _receive_start_message(socket)
    profile = select_profile(service, name=start.profile)
    yield build_open_message(profile, start.language, api_key=start.key, live=True, partials=True)
    pcm_decoder = RawPcmDecoder(PcmFormat(start.rate), DEFAULT_SAMPLE_RATE)
    # DTX is off, so that the bit rate equals that of the same recording when it is uploaded as a file.
    live_encoder = LiveEncoder(profile, DEFAULT_SAMPLE_RATE, StreamSettings(gate=False))
    spectrogram_encoder = SpectrogramEncoder(profile)
    while isinstance(chunk := await _receive_message(socket), bytes):
        if len(chunk) > MAX_CHUNK_BYTES:
            raise LimitError(f"an audio chunk of {len(chunk)} bytes exceeds the limit of {MAX_CHUNK_BYTES}")
        samples = pcm_decoder.push(chunk)
        for message in live_encoder.push(samples):
            yield message
        await _send_message(socket, spectrogram_encoder.push(samples))
    for message in (*live_encoder.push(pcm_decoder.drain_samples()), *live_encoder.push(FLUSH)):
        yield message


async def recognize_live_audio(service: Service, socket: WebSocket) -> None:
    async def send_result(event: Event) -> None:
        await _send_message(socket, build_result_message(event))

    messages = _encode_live_audio(service, socket)
    try:
        async with _send_keepalives(socket):
            transcript = await transcribe_messages(service, GATEWAY_LABEL, "", messages, send_result)
    except StreamError as error:
        await socket.send_json(describe_error(error))
        await socket.close(get_status(error).close_code)
    else:
        await socket.send_json(await asyncio.to_thread(build_done_message, transcript))
        await socket.close()
