"""Transcribes a file channel by channel. The client and the upload routes differ only in how they run a stream."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from melwire.audio.input_options import InputOptions
from melwire.audio.source import Source
from melwire.channel_merge import merge_channels
from melwire.recordings import OpenRecording, open_recording
from melwire.results import Transcript

TranscribeChannel = Callable[[OpenRecording, int | None], Awaitable[Transcript]]


async def _open_in_thread(source: Source, options: InputOptions, resources: ExitStack) -> OpenRecording:
    """On cancellation, stop the thread and wait for it, so that the file is not closed while FFmpeg reads it."""
    cancelled = threading.Event()

    def check_duration(seconds: float) -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError
        options.check_duration(seconds)

    def open_and_register() -> OpenRecording:
        return resources.enter_context(closing(open_recording(source, replace(options, check_duration=check_duration))))

    opening = asyncio.ensure_future(asyncio.to_thread(open_and_register))
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(opening, return_exceptions=True)
        raise


async def transcribe_source(source: Source, options: InputOptions, transcribe_channel: TranscribeChannel) -> Transcript:
    """Call `transcribe_channel` for each channel in turn, so that a file never takes more than one stream."""
    with ExitStack() as resources:
        recording = await _open_in_thread(source, options, resources)
        transcripts = {channel: await transcribe_channel(recording, channel) for channel in recording.channels}
    if split := {channel: transcript for channel, transcript in transcripts.items() if channel is not None}:
        transcript = await asyncio.to_thread(merge_channels, split, drop_duplicates=options.channels != "split")
    else:
        transcript = transcripts[None]
    warnings = tuple(dict.fromkeys([*recording.warnings, *transcript.warnings]))
    return replace(transcript, duration=recording.seconds, warnings=warnings)
