"""The asyncio client."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self, Unpack

from melwire.arrays import FRAMES_PER_SECOND
from melwire.audio.input_options import InputOptions
from melwire.audio.source import Source
from melwire.concurrency import iterate_in_thread
from melwire.results import Event, Transcript
from melwire.streaming.live import stream_chunks
from melwire.streaming.live_feed import Chunks
from melwire.streaming.resumable_stream import ResumableStream
from melwire.streaming.settings import ClientOptions, ClientSettings, StreamOptions, StreamSettings
from melwire.streaming.status import Status
from melwire.transcript_builder import TranscriptBuilder

if TYPE_CHECKING:
    from melwire.recordings import OpenRecording

FILE_STREAM_SETTINGS = StreamSettings(live=False, partials=False)
ProgressCallback = Callable[[float, float | None], None]


class AsyncClient:
    """Sends speech to any of `servers` and returns text. Calls may run concurrently, each on its own connection."""

    def __init__(self, servers: str | Sequence[str], **options: Unpack[ClientOptions]) -> None:
        self._settings = ClientSettings(servers, **options)
        self._input_options = InputOptions(channels=self._settings.channels, track=self._settings.track)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Each call closes its own connection, so there is nothing to release."""

    async def transcribe(
        self, source: Source, rate: int | None = None, *, on_progress: ProgressCallback | None = None
    ) -> Transcript:
        """Transcribe a path, an open binary file, the bytes of a file, or an int16 or float array.

        `rate` is an array's sample rate in Hz, 16000 by default. With `rate`, bytes without a container's signature
        are mono 16-bit PCM. `on_progress` receives the seconds done so far, and the duration if it is known.
        """
        from melwire.file_transcription import transcribe_source  # FFmpeg takes 15 MB, which a live device saves

        transcribe_channel = partial(self._transcribe_channel, on_progress=on_progress)
        return await transcribe_source(source, replace(self._input_options, rate=rate), transcribe_channel)

    async def _transcribe_channel(
        self, recording: OpenRecording, channel: int | None, on_progress: ProgressCallback | None
    ) -> Transcript:
        builder = TranscriptBuilder()
        offers = recording.list_offers(self._settings.list_offers)
        stream = ResumableStream(self._settings, FILE_STREAM_SETTINGS, offers)
        earlier_channels_seconds = recording.channels.index(channel) * recording.seconds

        async def send_messages() -> None:
            messages = iterate_in_thread(recording.iter_messages(await stream.wait_for_profile(), channel), join=True)
            async with aclosing(messages):
                async for message in messages:
                    await stream.put_message(message)

        async with aclosing(stream.run(send_messages)) as results:
            async for result in results:
                builder.add_commit(result.commit)
                if on_progress:
                    done_seconds = earlier_channels_seconds + result.commit.done_until / FRAMES_PER_SECOND
                    on_progress(done_seconds / len(recording.channels), recording.declared_seconds)
        return builder.build_transcript(
            duration=recording.seconds, profile=stream.status.profile, payload_bytes=stream.status.payload_bytes
        )

    def stream(
        self, chunks: Chunks, rate: int = 16000, *, status: Status | None = None, **options: Unpack[StreamOptions]
    ) -> AsyncGenerator[Event]:
        """Yield partials and finals for live mono 16-bit PCM, in chunks of any size, as bytes or arrays.

        `melwire.FLUSH` among the chunks ends the utterance immediately. `status` is updated while the stream runs.
        """
        return stream_chunks(self._settings, chunks, rate, status, options)
