"""Reads a caller's chunks, encodes them and passes the messages on. It flushes the utterance if the source stalls."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import aclosing
from typing import cast

from melwire.audio.resampler import Chunk
from melwire.concurrency import cancel_and_wait, iterate_in_thread
from melwire.streaming.encoder import FLUSH, Signal
from melwire.streaming.keepalive import ACTIVE_PING_SECONDS
from melwire.streaming.live_encoder import LiveEncoder
from melwire.streaming.resumable_stream import ResumableStream
from melwire.streaming.stall_detector import STALL_GRACE_SECONDS, StallDetector
from melwire.v1 import speech_pb2 as pb

STALL_POLL_SECONDS = 0.2

Chunks = Iterable[Chunk | Signal] | AsyncIterable[Chunk | Signal]


class LiveFeed:
    """`on_message` is called with each message once `stream` has accepted it."""

    def __init__(
        self, encoder: LiveEncoder, stream: ResumableStream, on_message: Callable[[pb.ClientMessage], None] | None
    ) -> None:
        self._encoder = encoder
        self._stream = stream
        self._on_message = on_message
        self._stall_detector = StallDetector()
        self._messages: deque[pb.ClientMessage] = deque()
        self._encoder_lock = threading.Lock()  # a blocking source is encoded on its thread, but flushed on the loop
        self._forward_lock = asyncio.Lock()
        self._is_closed = False
        self._loop = asyncio.get_running_loop()

    async def run(self, chunks: Chunks) -> None:
        """If the source fails, its audio is flushed before its error is raised."""
        watchdog_task = asyncio.create_task(self._run_stall_watchdog())
        source_error: Exception | None = None
        try:
            await self._read_source(chunks)
        except Exception as error:
            source_error = error
        finally:
            self._is_closed = True
            await cancel_and_wait(watchdog_task)
        self._encode_chunk(FLUSH)
        await self._forward_messages()
        if source_error:
            raise source_error

    async def _read_source(self, chunks: Chunks) -> None:
        if isinstance(chunks, AsyncIterable):
            async for chunk in chunks:
                self._encode_chunk(chunk)
                await self._forward_messages()
                await asyncio.sleep(0)  # a source that never suspends would starve the connection
                self._stall_detector.record_read_start(self._loop.time())
            return
        if isinstance(chunks, bytes | bytearray | memoryview) or getattr(chunks, "ndim", 0) == 1:
            chunks = [cast(Chunk, chunks)]
        async with aclosing(iterate_in_thread(self._encode_blocking_source(chunks), join=False)) as notifications:
            async for _ in notifications:
                await self._forward_messages()

    def _encode_blocking_source(self, chunks: Iterable[Chunk | Signal]) -> Iterator[None]:
        """Yield whenever there are new messages."""
        for chunk in chunks:
            if self._is_closed:  # during silence nothing is yielded, so the thread would keep consuming the source
                return
            if self._encode_chunk(chunk):
                yield
            self._stall_detector.record_read_start(self._loop.time())

    def _encode_chunk(self, chunk: Chunk | Signal) -> bool:
        """Return whether that produced any message."""
        with self._encoder_lock:
            previous_seconds = self._encoder.input_seconds
            messages = self._encoder.push(chunk)
            self._messages.extend(messages)
            if chunk is FLUSH:
                self._stall_detector.record_flush()
            elif chunk_seconds := self._encoder.input_seconds - previous_seconds:
                self._stall_detector.record_audio(chunk_seconds, self._loop.time())
        return bool(messages)

    async def _forward_messages(self) -> None:
        async with self._forward_lock:
            while self._messages:
                await self._stream.put_message(self._messages[0])
                message = self._messages.popleft()  # only now, since `put_message` may be cancelled
                if self._on_message:
                    self._on_message(message)

    async def _run_stall_watchdog(self) -> None:
        while True:
            remaining_seconds = self._stall_detector.deadline - self._loop.time()
            await asyncio.sleep(min(max(remaining_seconds, 0), STALL_GRACE_SECONDS))
            if remaining_seconds <= 0:
                # If the whole process was suspended, the source catches up during this delay.
                await asyncio.sleep(STALL_POLL_SECONDS)
                if not self._encoder_lock.locked() and self._should_flush():
                    self._encode_chunk(FLUSH)
                    await self._forward_messages()

    def _should_flush(self) -> bool:
        """A flush may split a word, and brings no final while the server is unreachable. So it waits for the server."""
        deadline = self._stall_detector.deadline
        is_reachable = self._stream.last_alive_time >= deadline - ACTIVE_PING_SECONDS
        return self._loop.time() >= deadline and (is_reachable or not self._stream.status.buffered_bytes)
