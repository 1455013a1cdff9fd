"""Wraps a device's connections, of any transport, to count them and to inject disconnects."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from melwire.errors import StreamError, UnavailableError
from melwire.transports.base import Connection
from melwire.transports.endpoint import Endpoint
from melwire.v1 import speech_pb2 as pb


class InjectedDisconnectError(UnavailableError):
    """The load test closed the connection on purpose."""

    code = "dropped"


class FaultInjector:
    def __init__(self) -> None:
        self.connection_count = 0
        self.refusals: Counter[str] = Counter()  # attempts that opened no stream, by error code
        self.was_deferred = False
        self.receive_timeout: asyncio.Timeout | None = None

    def wrap_endpoint(self, server: Endpoint) -> Endpoint:
        return _InstrumentedEndpoint(**vars(server), injector=self)

    def drop_connection(self) -> None:
        if self.receive_timeout and not self.receive_timeout.expired():
            self.receive_timeout.reschedule(0)


@dataclass(frozen=True)
class _InstrumentedEndpoint(Endpoint):
    injector: FaultInjector = field(default_factory=FaultInjector)

    def create_connection(self) -> Connection:
        return _InstrumentedConnection(super().create_connection(), self.injector)


class _InstrumentedConnection:
    def __init__(self, inner: Connection, injector: FaultInjector) -> None:
        self._inner = inner
        self._injector = injector
        self._refusal: str | None = UnavailableError.code  # until the server says otherwise

    async def open(self) -> None:
        try:
            await self._inner.open()
        except StreamError as error:
            self._refusal = error.code
            raise

    async def send_message(self, message: pb.ClientMessage) -> None:
        await self._inner.send_message(message)

    async def receive_message(self) -> pb.ServerMessage:
        injector = self._injector
        if self._refusal:
            message = await self._inner.receive_message()
            self._refusal = message.error.code or None
            injector.connection_count += not self._refusal
            return message
        try:
            async with asyncio.timeout(None) as injector.receive_timeout:
                message = await self._inner.receive_message()
        except TimeoutError:
            raise InjectedDisconnectError("the load test dropped the connection") from None
        finally:
            injector.receive_timeout = None
        injector.was_deferred |= message.progress.waiting
        return message

    async def close(self) -> None:
        if self._refusal:
            self._injector.refusals[self._refusal] += 1
        await self._inner.close()
