"""A server and a lossy link in memory, for running `ResumableStream` in virtual time."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from melwire import profiles, wire
from melwire.errors import UnavailableError
from melwire.streaming.resumable_stream import ResumableStream
from melwire.streaming.settings import ClientSettings, StreamSettings
from melwire.v1 import speech_pb2 as pb

PROFILE = profiles.shipped("es201108", 16000)  # 600 bytes a second
HANDSHAKE_BYTES = 500
MESSAGE_OVERHEAD_BYTES = 14
PAUSE_FRAMES = 50  # the server needs these frames past a segment to detect its end
CONTEXT_FRAMES = 200


@dataclass(kw_only=True)
class SimulatedLink:
    """Stands in for an `Endpoint`. Its server commits one word for each segment, whose text is the end frame."""

    get_capacity_bytes: Callable[[], float] = lambda: math.inf  # for each connection, in both directions together
    lifetime_seconds: float = math.inf  # of each connection
    segment_frames: int = 600
    latency_seconds: float = 0.2  # from a complete segment to its commit
    delay_seconds: float = 0.02  # from the server to the client
    is_sink_failing: bool = False
    repeats_commit: bool = False  # the server sends a commit that does not advance
    open_times: list[float] = field(default_factory=list)

    def create_connection(self):
        return SimulatedConnection(self)

    def __str__(self):
        return "sim://server"


class SimulatedConnection:
    def __init__(self, link):
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._inbox = asyncio.Queue()
        self._remaining_bytes = link.get_capacity_bytes() - HANDSHAKE_BYTES
        self._messages_read = 0
        self._next_progress_time = 0.0
        self._is_dropped = False
        self._timer_count = 0

    async def open(self):
        self._link.open_times.append(self._loop.time())
        if self._link.lifetime_seconds < math.inf:
            self._loop.call_later(self._link.lifetime_seconds, self._drop_connection)

    async def send_message(self, message):
        if not self._transfer_message(message):
            return
        if message.HasField("open"):
            self._done_until = message.open.done_until
            self._position = message.open.resume_from
            self._send_response(opened=message.open.offers[0])
            if self._link.repeats_commit:
                self._send_response(commit=pb.Commit(done_until=self._done_until, resume_from=self._position))
            return
        self._messages_read += 1
        if not message.HasField("frames") or self._loop.time() >= self._next_progress_time:
            self._next_progress_time = self._loop.time() + 1
            self._send_response(progress=pb.Progress(messages_read=self._messages_read))
        if message.HasField("frames"):
            self._position = message.frames.first_frame + PROFILE.count_frames(message.frames.payload)
            while self._position >= (end_frame := self._done_until + self._link.segment_frames) + PAUSE_FRAMES:
                self._schedule_commit(end_frame, max(0, end_frame - CONTEXT_FRAMES))
        elif message.HasField("gap"):
            self._schedule_commit(message.gap.from_frame, message.gap.from_frame)
        elif message.HasField("end"):
            self._call_in_order(self._link.latency_seconds, lambda: self._send_response(done=pb.Done()))

    async def receive_message(self):
        if (message := await self._inbox.get()) is None:
            raise UnavailableError("sim://server closed the connection")
        return message

    async def close(self):
        self._is_dropped = True

    def _call_in_order(self, delay_seconds, callback, *arguments):
        """The event loop runs timers that are due at the same time in arbitrary order."""
        self._timer_count += 1
        self._loop.call_later(delay_seconds + 1e-9 * self._timer_count, callback, *arguments)

    def _schedule_commit(self, done_until, resume_from):
        word_count = (done_until - self._done_until) // 40
        self._done_until = done_until
        words = [pb.Word(text=str(done_until), start_frame=done_until, frames=1, confidence=1)] * max(1, word_count)
        response = {"commit": pb.Commit(done_until=done_until, resume_from=resume_from, words=words)}
        if self._link.is_sink_failing:
            response = {"error": pb.Error(code="unavailable", message="the server cannot write to its sink")}
        self._call_in_order(self._link.latency_seconds, lambda: self._send_response(**response))

    def _send_response(self, **fields):
        if self._transfer_message(message := pb.ServerMessage(**fields)):
            self._call_in_order(self._link.delay_seconds, self._inbox.put_nowait, message)

    def _transfer_message(self, message):
        self._remaining_bytes -= message.ByteSize() + MESSAGE_OVERHEAD_BYTES
        if self._remaining_bytes < 0:
            self._drop_connection()
        return not self._is_dropped

    def _drop_connection(self):
        if not self._is_dropped:
            self._is_dropped = True
            self._call_in_order(self._link.delay_seconds, self._inbox.put_nowait, None)


def create_stream(link, *, give_up_after=120, **stream_options):
    client = ClientSettings("ws://127.0.0.1:1", give_up_after=give_up_after)
    client.endpoints = [link]
    return ResumableStream(client, StreamSettings(**stream_options), [PROFILE])


async def transcribe_speech(stream, seconds, *, is_paced=False):
    """Feed `seconds` of one talkspurt. Return the `done_until` of each final, and the time at which it arrived."""

    async def feed_speech():
        for second in range(seconds):
            await stream.put_message(wire.build_frames_message(100 * second, bytes(PROFILE.count_bytes(100))))
            if is_paced:
                await asyncio.sleep(1)
        await stream.put_message(wire.build_gap_message(100 * seconds))

    loop = asyncio.get_running_loop()
    return [(result.commit.done_until, loop.time()) async for result in stream.run(feed_speech) if result.commit.words]
