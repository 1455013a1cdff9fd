"""Forwards accepted connections to a loopback port, and reports their input to the connection limiter.

The gRPC library owns its sockets, and can neither evict a connection nor bound what one buffers. So it listens on
loopback, behind this proxy. TLS passes through.
"""

import asyncio
import socket
import struct
from typing import cast
from weakref import WeakValueDictionary

from melwire_server.connections import Connection

UPSTREAM_HOST = "127.0.0.1"
_LINGER_ZERO = struct.pack("ii", 1, 0)


class _ForwardingProtocol(asyncio.Protocol):
    """One side of a proxied connection. It writes what it reads to `peer`, with flow control."""

    transport: asyncio.Transport
    peer: _ForwardingProtocol | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self.peer:
            self.peer.peer = self
            self.peer.transport.resume_reading()
        else:
            self.transport.pause_reading()

    def data_received(self, data: bytes) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def pause_writing(self) -> None:
        if self.peer:
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer:
            self.peer.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.peer:
            self.peer.transport.close()  # after what it has buffered is sent


class _ClientProtocol(_ForwardingProtocol):
    def __init__(self, connection: Connection, upstream: _ForwardingProtocol) -> None:
        self.peer = upstream
        self._connection = connection

    def data_received(self, data: bytes) -> None:
        self._connection.buffered_bytes += len(data)
        if not self._connection.is_released:
            super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.release()
        assert self.peer
        self.peer.transport.abort()


class TcpProxy:
    def __init__(self, upstream_port: int) -> None:
        self._upstream_port = upstream_port
        self._connections: WeakValueDictionary[int, Connection] = WeakValueDictionary()

    def find_connection(self, source_port: int) -> Connection | None:
        """Return the connection that reaches the upstream server from `source_port`."""
        return self._connections.get(source_port)

    async def create_transport(self, sock: socket.socket, connection: Connection) -> asyncio.Transport:
        loop = asyncio.get_running_loop()
        upstream_transport, upstream = await loop.create_connection(
            _ForwardingProtocol, UPSTREAM_HOST, self._upstream_port
        )
        try:
            # Close with a reset, or a flood of connections would leave every source port in TIME_WAIT.
            upstream_transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_ZERO)
            self._connections[upstream_transport.get_extra_info("sockname")[1]] = connection
            transport, _ = await loop.connect_accepted_socket(lambda: _ClientProtocol(connection, upstream), sock)
        except BaseException:
            upstream_transport.abort()
            raise
        return transport
