"""A WebSocket connection whose buffers stay small whatever the peer sends."""

import asyncio
from typing import Any, cast

from websockets import State
from websockets.asyncio.server import ServerConnection
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Event

from melwire.errors import StreamError
from melwire_server.gateways.keyless import WRITE_BUFFER_BYTES, ConnectionLimiter
from melwire_server.gateways.vosk.fragmenter import FrameFragmenter

MAX_MESSAGE_BYTES = 16 << 20  # Jigasi can send a whole recording as one message
MAX_HANDSHAKE_BYTES = 32 << 10


class VoskConnection(ServerConnection):
    def __init__(self, limiter: ConnectionLimiter, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.limiter = limiter
        self.rejection: StreamError | None = None
        self._fragmenter = FrameFragmenter(MAX_MESSAGE_BYTES)
        self._handshake_bytes = 0
        self._unsent_pong_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.rejection = self.limiter.add_connection(cast(asyncio.Transport, transport))

    def connection_lost(self, error: Exception | None) -> None:
        self.limiter.remove_connection(self.transport)
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        if self.state is State.CONNECTING:
            self._handshake_bytes += len(data)
        else:
            data = self._fragmenter.push(data)
        buffered_bytes = self.transport.get_write_buffer_size()
        super().data_received(data)
        # The library answers each ping without backpressure, even if the peer reads nothing.
        pong_bytes = self.transport.get_write_buffer_size() - buffered_bytes
        self._unsent_pong_bytes = self._unsent_pong_bytes + pong_bytes if buffered_bytes else 0
        if self._handshake_bytes > MAX_HANDSHAKE_BYTES or self._unsent_pong_bytes > WRITE_BUFFER_BYTES:
            self.transport.abort()

    def process_event(self, event: Event) -> None:
        is_data = isinstance(event, Frame) and event.opcode in DATA_OPCODES
        if not (is_data and self.protocol.close_sent and not self.protocol.close_rcvd_then_sent):
            super().process_event(event)

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Discard the input from now on, so that a peer that is still sending gets to read the close frame."""
        self.transport.resume_reading()
        await super().close(code, reason)
