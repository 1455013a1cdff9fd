"""One connection of any transport, with the handshake, the read and write loops, pings and the keepalive timeout."""

import asyncio
from typing import Protocol

from melwire import errors
from melwire.concurrency import cancel_and_wait
from melwire.errors import UnavailableError
from melwire.streaming.keepalive import KeepaliveMonitor
from melwire.streaming.status import Status
from melwire.transports.endpoint import Endpoint
from melwire.v1 import speech_pb2 as pb

MIN_WATCHDOG_SECONDS = 0.01
MAX_WATCHDOG_SECONDS = 3.0  # under the shortest keepalive timeout, since any write may set a new deadline


class HandshakeTimeoutError(UnavailableError):
    """The server did not respond to `Open` in time."""


class KeepaliveTimeoutError(UnavailableError):
    """The server did not acknowledge a message in time."""


class MessageHandler(Protocol):
    """The source and the consumer of a connection's messages. `now` is the event loop's time.

    An exception from any method ends the connection.
    """

    def take_message(self, now: float) -> pb.ClientMessage | None:
        """The next message to send, if there is one."""

    def handle_message(self, message: pb.ServerMessage, now: float) -> None:
        """Called for each message other than `Error` and `Done`."""

    def get_ping_time(self) -> float: ...

    def get_poll_time(self) -> float:
        """When to call `take_message` again without a wakeup. It may be infinite."""


class MonitoredConnection:
    """Call `open`, then `run`, and always `close`. Byte counts are added to `status`."""

    keepalive: KeepaliveMonitor  # once open

    def __init__(self, endpoint: Endpoint, status: Status | None = None) -> None:
        self.endpoint = endpoint
        self.has_response = False
        self.has_server_error = False  # an `Error` message ended it, and not the network
        self._status = status or Status()
        self._transport = endpoint.create_connection()
        self._loop = asyncio.get_running_loop()

    async def open(self, open_message: pb.Open, timeout_seconds: float, timeout_multiplier: float = 1.0) -> pb.Offer:
        """Return the offer that the server accepted. `timeout_multiplier` scales the keepalive timeout."""
        try:
            async with asyncio.timeout(timeout_seconds):
                await self._transport.open()
                send_time = self._loop.time()
                await self._transport.send_message(pb.ClientMessage(open=open_message))
                response = await self._receive_message()
        except TimeoutError:
            raise HandshakeTimeoutError(f"no response from {self.endpoint} within {timeout_seconds:.0f} s") from None
        now = self._loop.time()
        self.keepalive = KeepaliveMonitor(now, now - send_time, timeout_multiplier)
        return response.opened

    async def run(self, handler: MessageHandler, send_wakeup: asyncio.Event) -> None:
        """Exchange messages until `Done`. Set `send_wakeup` whenever `handler` may have a new message."""
        tasks = [
            asyncio.create_task(self._run_read_loop(handler)),
            asyncio.create_task(self._run_write_loop(handler, send_wakeup)),
        ]
        try:
            while True:
                # A write may block, so the deadline is checked from here.
                remaining_seconds = self.keepalive.deadline - self._loop.time()
                timeout = min(max(remaining_seconds, MIN_WATCHDOG_SECONDS), MAX_WATCHDOG_SECONDS)
                finished, _ = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                if finished:
                    return next(task for task in tasks if task in finished).result()
                if self._loop.time() >= self.keepalive.deadline:
                    raise KeepaliveTimeoutError(
                        f"no acknowledgement from {self.endpoint} within {self.keepalive.timeout_seconds:.1f} s"
                    )
        finally:
            await cancel_and_wait(*tasks)

    async def close(self) -> None:
        await self._transport.close()

    async def _receive_message(self) -> pb.ServerMessage:
        message = await self._transport.receive_message()
        self.has_response = True
        self._status.bytes_received += message.ByteSize()
        if message.HasField("error"):
            self.has_server_error = True
            raise errors.parse_wire_error(message.error.code, message.error.message)
        return message

    async def _run_read_loop(self, handler: MessageHandler) -> None:
        while not (message := await self._receive_message()).HasField("done"):
            now = self._loop.time()
            if message.HasField("progress"):
                self.keepalive.record_progress(now, message.progress)
            handler.handle_message(message, now)

    async def _run_write_loop(self, handler: MessageHandler, send_wakeup: asyncio.Event) -> None:
        while True:
            send_wakeup.clear()
            now = self._loop.time()
            message = handler.take_message(now)
            if message is None and now >= handler.get_ping_time():
                message = pb.ClientMessage(ping=pb.Ping())
            if message is None:
                timer = self._loop.call_at(min(handler.get_ping_time(), handler.get_poll_time()), send_wakeup.set)
                await send_wakeup.wait()
                timer.cancel()
            else:
                self.keepalive.record_send(now)
                self._status.bytes_sent += message.ByteSize()
                await self._transport.send_message(message)
