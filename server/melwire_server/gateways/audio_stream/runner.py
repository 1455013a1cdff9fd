"""Runs a gateway's encoded audio as a stream of the service."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import AudioError, LimitError, ProtocolError
from melwire.results import Event, Transcript
from melwire.transcript_builder import TranscriptBuilder
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import Credential
from melwire_server.service import Service
from melwire_server.settings import Settings
from melwire_server.stream import CLIENT_ACTIVE, StreamInput
from melwire_server.stream_runner import Send

SECONDS_PER_HOUR = 3600

ClientMessages = AsyncGenerator[StreamInput]
EventCallback = Callable[[Event], Awaitable[None]]


def check_duration(settings: Settings, seconds: float) -> None:
    if seconds > settings.max_upload_hours * SECONDS_PER_HOUR:
        raise LimitError(f"the audio is longer than {settings.max_upload_hours:g} hours (--max-upload-hours)")


async def run_audio_stream(
    service: Service, gateway: str, credential: Credential, messages: ClientMessages, on_result: Send
) -> None:
    """Run `messages`, which are `Open` and then frames and gaps. `on_result` receives the partials and commits.

    Raises the `StreamError` that ended the stream, or a `ConnectionError` if the client disconnected.
    """
    is_done = False

    async def append_end() -> ClientMessages:
        try:
            async for message in messages:
                yield message
        except AudioError as error:
            raise ProtocolError(str(error)) from error
        yield pb.ClientMessage(end=pb.End())

    async def dispatch_message(message: pb.ServerMessage) -> None:
        nonlocal is_done
        is_done |= message.HasField("done")
        if message.WhichOneof("kind") in ("partial", "commit"):
            await on_result(message)

    async with aclosing(messages), aclosing(append_end()) as incoming:
        if error := await service.run_stream(gateway, credential, incoming, dispatch_message):
            raise error
    if not is_done:
        raise ConnectionResetError


async def transcribe_messages(
    service: Service,
    gateway: str,
    credential: Credential,
    messages: ClientMessages,
    on_event: EventCallback | None = None,
) -> Transcript:
    """Recognize one recording of at most `max_upload_hours`.

    `on_event` receives each partial and final, and an empty partial for each commit without words.
    """
    builder = TranscriptBuilder()
    profile_name = ""
    frame_count = 0
    skipped_frames = 0  # in gaps, which cost nothing and do not count towards the limit
    is_in_gap = True
    payload_bytes = 0

    async def measure_messages() -> ClientMessages:
        nonlocal profile_name, frame_count, skipped_frames, is_in_gap, payload_bytes
        async with aclosing(messages):
            async for message in messages:
                if message is not CLIENT_ACTIVE:
                    profile_name = profile_name or message.open.offers[0].profile
                    if is_in_gap and message.HasField("frames"):
                        skipped_frames += message.frames.first_frame - frame_count
                    is_in_gap = not message.HasField("frames")
                    frame_count = max(frame_count, message.frames.first_frame, message.gap.from_frame)
                    payload_bytes += len(message.frames.payload)
                    check_duration(service.settings, (frame_count - skipped_frames) / FRAMES_PER_SECOND)
                yield message

    async def handle_result(message: pb.ServerMessage) -> None:
        final = builder.add_commit(message.commit)
        if on_event:
            await on_event(final or wire.parse_partial(message.partial))

    await run_audio_stream(service, gateway, credential, measure_messages(), handle_result)
    return builder.build_transcript(
        duration=frame_count / FRAMES_PER_SECOND, profile=profile_name, payload_bytes=payload_bytes
    )
