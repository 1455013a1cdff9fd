"""The blocking client. It runs `AsyncClient` on a background event loop."""

import asyncio
import sys
import threading
import weakref
from collections.abc import Awaitable, Generator, Iterable, Sequence
from functools import cache
from typing import Self, Unpack

from melwire.async_client import AsyncClient, ProgressCallback
from melwire.audio.resampler import Chunk
from melwire.audio.source import Source
from melwire.results import Event, Transcript
from melwire.streaming.encoder import Signal
from melwire.streaming.settings import ClientOptions, StreamOptions
from melwire.streaming.status import Status

CANCEL_TIMEOUT_SECONDS = 5.0

_event_loop_lock = threading.Lock()


@cache
def _get_event_loop() -> asyncio.AbstractEventLoop:
    """One per process: grpcio works best with a single loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="melwire", daemon=True).start()
    return loop


def _run_blocking[T](awaitable: Awaitable[T]) -> T:
    finished = threading.Event()

    async def await_result() -> T:
        try:
            return await awaitable
        finally:
            finished.set()

    with _event_loop_lock:
        future = asyncio.run_coroutine_threadsafe(await_result(), _get_event_loop())
    try:
        return future.result()
    finally:
        if future.cancel():  # interrupted, for example by Ctrl-C
            finished.wait(CANCEL_TIMEOUT_SECONDS)


class Client:
    """Sends speech to any of `servers` and returns text. It is thread-safe."""

    def __init__(self, servers: str | Sequence[str], **options: Unpack[ClientOptions]) -> None:
        self._client = AsyncClient(servers, **options)
        self._streams: weakref.WeakSet[Generator[Event]] = weakref.WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the streams that are still open."""
        for stream in list(self._streams):
            stream.close()

    def transcribe(
        self, source: Source, rate: int | None = None, *, on_progress: ProgressCallback | None = None
    ) -> Transcript:
        """See `AsyncClient.transcribe`."""
        return _run_blocking(self._client.transcribe(source, rate, on_progress=on_progress))

    def stream(
        self,
        chunks: Iterable[Chunk | Signal],
        rate: int = 16000,
        *,
        status: Status | None = None,
        **options: Unpack[StreamOptions],
    ) -> Generator[Event]:
        """See `AsyncClient.stream`. `chunks` is read on another thread, so capture continues between events."""

        def iter_events() -> Generator[Event]:
            events = self._client.stream(chunks, rate, status=status, **options)
            try:
                while event := _run_blocking(anext(events, None)):
                    yield event
            finally:
                if not sys.is_finalizing():  # by then the event loop's thread has stopped
                    _run_blocking(events.aclose())

        stream = iter_events()
        self._streams.add(stream)
        return stream
