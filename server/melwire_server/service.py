"""The state that all gateways share: the backend, the sink, readiness, and the set of running streams."""

import asyncio
import resource
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from time import monotonic

from melwire.errors import BusyError, StreamError, UnauthorisedError, UnavailableError
from melwire.v1 import speech_pb2 as pb
from melwire_server import metrics
from melwire_server.auth import Authenticator, Credential
from melwire_server.backends import Backend, StreamInfo
from melwire_server.connections import SPARE_CONNECTIONS, ConnectionLimiter, mark_request_authenticated
from melwire_server.phrase_pool import PhrasePool
from melwire_server.sinks import FileSink
from melwire_server.stream import SHUTDOWN_MESSAGE, Stream, StreamInput
from melwire_server.stream_runner import Send, StreamRunner

TICK_INTERVAL_SECONDS = 1.0
SHUTDOWN_FLUSH_TIMEOUT_SECONDS = 1.0  # for the streams that the drain deadline ends to send their error
FILES_PER_UNAUTHENTICATED_CONNECTION = 6  # a gRPC connection has three sockets, and half the files stay for others


def _create_connection_limiter(max_streams: int) -> ConnectionLimiter:
    max_connections = max_streams + SPARE_CONNECTIONS
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    is_unlimited = max_files == resource.RLIM_INFINITY
    max_unauthenticated = max_connections if is_unlimited else max_files // FILES_PER_UNAUTHENTICATED_CONNECTION
    return ConnectionLimiter(max_connections=max_connections, max_unauthenticated=max_unauthenticated)


class Service:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.settings = backend.settings
        self.readiness_changed = asyncio.Event()
        self.connection_limiter = _create_connection_limiter(self.settings.max_streams)
        self.phrase_pool = PhrasePool()
        self._authenticator = Authenticator(self.settings.api_key)
        self._sink = FileSink(self.settings.sink, self.readiness_changed.set) if self.settings.sink else None
        self._is_started = False
        self._is_stopping = False  # readiness fails, but new streams are still admitted
        self._is_draining = False
        self._streams: set[Stream] = set()  # including those that have not sent `Open`
        self._open_stream_count = 0
        self._no_streams = asyncio.Event()
        self._no_streams.set()

    @property
    def readiness(self) -> str:
        """The body of /readyz: "ready", or the reason why the server is not."""
        if self._is_stopping:
            return "stopping"
        if not self._is_started:
            return "starting"
        return "sink failing" if self._sink and self._sink.error else "ready"

    @property
    def is_ready(self) -> bool:
        return self.readiness == "ready"

    async def start(self) -> None:
        await self.backend.start()
        self._is_started = True
        self.readiness_changed.set()

    async def stop(self) -> None:
        if self._sink:
            await self._sink.close()
        await self.backend.stop()

    def authenticate_peer(self, credential: Credential) -> None:
        """On success, the calling handler's connection leaves the limits on unauthenticated connections."""
        self._authenticator.verify_credential(credential)
        mark_request_authenticated()

    def check_admission(self, credential: Credential) -> None:
        """Raise a `StreamError` if no stream may open now with this credential."""
        self.authenticate_peer(credential)
        if not self._is_started:
            raise UnavailableError("the server is still starting")
        if self._is_draining:
            raise UnavailableError(SHUTDOWN_MESSAGE)
        if self._sink and self._sink.error:
            raise UnavailableError(self._sink.error)
        if self._open_stream_count >= self.settings.max_streams:
            raise BusyError(f"the server has its limit of {self.settings.max_streams} streams")

    def record_final(
        self, info: StreamInfo, commit: pb.Commit, on_recorded: Callable[[StreamError | None], None]
    ) -> None:
        def count_final(error: StreamError | None) -> None:
            if not error:
                metrics.FINALS.inc()
            on_recorded(error)

        if self._sink:
            self._sink.write_final(info, commit, count_final)
        else:
            count_final(None)

    async def run_stream(
        self, gateway: str, credential: Credential, incoming: AsyncIterable[StreamInput], send: Send
    ) -> StreamError | None:
        """Run one stream to its end, and return the error that ended it, which has also been sent as a message.

        `incoming` is read only as fast as the backend accepts it, and may raise a `StreamError`. If it stops before
        `End`, or raises a `ConnectionError`, the client is considered disconnected.
        """
        if credential:
            with suppress(UnauthorisedError):  # the stream reports it, in answer to `Open`
                self.authenticate_peer(credential)
        runner = StreamRunner(
            self, gateway, credential, on_open=self._add_open_stream, on_close=self._remove_open_stream
        )
        self._streams.add(runner.stream)
        self._no_streams.clear()
        try:
            return await runner.run(incoming, send)
        finally:
            self._streams.discard(runner.stream)
            if not self._streams:
                self._no_streams.set()

    def _add_open_stream(self) -> None:
        self._open_stream_count += 1

    def _remove_open_stream(self) -> None:
        self._open_stream_count -= 1

    async def run_tick_loop(self) -> None:
        """One timer serves all the streams."""
        while True:
            await asyncio.sleep(TICK_INTERVAL_SECONDS)
            now = monotonic()
            for stream in list(self._streams):
                stream.check_timeouts(now)

    async def drain_streams(self) -> None:
        """Fail readiness, give load balancers time to notice, then let streams finish or resume elsewhere."""
        self._is_stopping = True
        self.readiness_changed.set()
        await asyncio.sleep(self.settings.drain_notice_seconds)
        self._is_draining = True
        for stream in list(self._streams):
            stream.start_draining()
        await self._wait_for_streams(self.settings.drain_seconds)
        for stream in list(self._streams):
            stream.fail(UnavailableError(SHUTDOWN_MESSAGE))
        await self._wait_for_streams(SHUTDOWN_FLUSH_TIMEOUT_SECONDS)

    async def _wait_for_streams(self, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._no_streams.wait(), timeout_seconds)
