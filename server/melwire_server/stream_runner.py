"""The asyncio driver of a `Stream`: one task reads from the gateway, and one writes to it."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from time import monotonic

from melwire.concurrency import cancel_and_wait
from melwire.errors import StreamError
from melwire.v1 import speech_pb2 as pb
from melwire_server import metrics
from melwire_server.auth import Credential
from melwire_server.stream import State, Stream, StreamHost, StreamInput

logger = logging.getLogger(__name__)

ERROR_FLUSH_TIMEOUT_SECONDS = 10.0  # for a client to read the error that ended its stream
BACKPRESSURE_POLL_SECONDS = 1.0

type Send = Callable[[pb.ServerMessage], Awaitable[None]]


class StreamRunner:
    """Calls `on_open` once the stream has opened, and `on_close` when it ends, if it had opened."""

    def __init__(
        self,
        host: StreamHost,
        gateway: str,
        credential: Credential,
        *,
        on_open: Callable[[], None],
        on_close: Callable[[], None],
    ) -> None:
        self.stream = Stream(host, credential, monotonic(), self._wake_tasks)
        self._gateway = gateway
        self._idle_seconds = host.backend.settings.idle_seconds
        self._on_open = on_open
        self._on_close = on_close
        self._has_opened = False
        self._reader_wakeup = asyncio.Event()
        self._writer_wakeup = asyncio.Event()
        self._closed = asyncio.Event()

    async def run(self, incoming: AsyncIterable[StreamInput], send: Send) -> StreamError | None:
        reader = asyncio.create_task(self._read_messages(incoming))
        writer = asyncio.create_task(self._write_messages(send))
        try:
            await self._closed.wait()
            flush_timeout = ERROR_FLUSH_TIMEOUT_SECONDS if self.stream.error else self._idle_seconds
            await asyncio.wait([writer], timeout=flush_timeout)
            return self.stream.error
        finally:
            self.stream.close()
            if self._has_opened:
                metrics.STREAMS.labels(self._gateway).dec()
                self._on_close()
            self._report_end()
            await cancel_and_wait(reader, writer)

    def _wake_tasks(self) -> None:
        self._writer_wakeup.set()
        self._reader_wakeup.set()
        if self.stream.state is State.CLOSED:
            self._closed.set()

    async def _read_messages(self, incoming: AsyncIterable[StreamInput]) -> None:
        stream = self.stream
        try:
            async for message in incoming:
                stream.receive_message(message, monotonic())
                del message  # or an idle stream would keep its last message, of up to 1 MiB
                if stream.profile and stream.info and not self._has_opened:
                    self._has_opened = True
                    metrics.STREAMS.labels(self._gateway).inc()
                    metrics.STREAMS_OPENED.labels(self._gateway, stream.profile.name).inc()
                    self._on_open()
                await asyncio.sleep(0)  # a fast sender must not starve the event loop
                while stream.is_backpressured:
                    self._reader_wakeup.clear()
                    with suppress(TimeoutError):  # `Session.full` may change without a message to this stream
                        await asyncio.wait_for(self._reader_wakeup.wait(), BACKPRESSURE_POLL_SECONDS)
            if stream.state is not State.ENDED:
                stream.close()
        except StreamError as error:
            stream.fail(error)
        except ConnectionError:
            stream.close()
        except Exception:
            logger.exception("A stream failed")
            stream.fail(StreamError("the server failed; its log has the cause"))

    async def _write_messages(self, send: Send) -> None:
        try:
            while not self.stream.is_finished:
                if (message := self.stream.pop_outgoing_message()) is not None:
                    await send(message)
                    self._reader_wakeup.set()
                else:
                    self._writer_wakeup.clear()
                    await self._writer_wakeup.wait()
        finally:
            self.stream.close()

    def _report_end(self) -> None:
        stream = self.stream
        fields: dict[str, object] = {"gateway": self._gateway}
        if stream.info and stream.profile:
            fields |= {
                "device_id": stream.info.device_id,
                "stream_id": stream.info.stream_id,
                "profile": stream.profile.name,
                "from_frame": stream.info.resume_from,
                "to_frame": stream.position,
            }
        if stream.error:
            metrics.ERRORS.labels(stream.error.code).inc()
            fields |= {"error": stream.error.code, "cause": str(stream.error)}
        logger.info("Stream ended", extra=fields)
