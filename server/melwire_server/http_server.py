"""The HTTP port: uvicorn, with protocols that report each connection's requests and buffered input to the limiter."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import DATA_OPCODES

from melwire.errors import UsageError
from melwire.transports.endpoint import format_address
from melwire_server.app import create_app
from melwire_server.connections import Connection
from melwire_server.service import Service
from melwire_server.sockets import accept_connections, open_listening_socket
from melwire_server.stream import MAX_TRANSPORT_MESSAGE_BYTES

CONNECTION_KEY = "connection"  # in the ASGI scope's `state`
PARSED_ITEM_BYTES = 256  # the Python objects for one header or one WebSocket frame, however short it is
GRACEFUL_SHUTDOWN_SECONDS = 1


class _UvicornServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own handler would close the WebSockets before they had drained


class _HttpProtocol(H11Protocol):
    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.transport.get_protocol() is self:  # not upgraded to a WebSocket
            self._report_buffered_bytes()

    def on_response_complete(self) -> None:
        self._report_buffered_bytes()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.app_state[CONNECTION_KEY].release()
        super().connection_lost(exc)

    def _report_buffered_bytes(self) -> None:
        """An authenticated request is exempt: flow control bounds its body, and the upload limits bound their count."""
        connection: Connection = self.app_state[CONNECTION_KEY]
        if connection.is_authenticated:
            connection.buffered_bytes = 0
        elif not self.transport.is_closing():
            connection.buffered_bytes = (
                len(self.conn.trailing_data[0])
                + sum(len(name) + len(value) + PARSED_ITEM_BYTES for name, value in self.headers or ())
                + (len(self.cycle.body) if self.cycle else 0)
                + self.transport.get_write_buffer_size()  # responses that the peer does not read
            )


class _WebSocketProtocol(WebSocketsSansIOProtocol):
    """`_RequestTrackingMiddleware` subtracts each message from `buffered_bytes` when a handler receives it."""

    def data_received(self, data: bytes) -> None:
        self.app_state[CONNECTION_KEY].buffered_bytes += len(data)
        if not self.app_state[CONNECTION_KEY].is_released:
            super().data_received(data)

    def handle_events(self) -> None:
        frames = [event for event in self.conn.events if getattr(event, "opcode", None) in DATA_OPCODES]
        super().handle_events()
        if frames:
            frames[-1].data = b""  # type: ignore[union-attr]  # the parser keeps its last frame until the next one
            self.app_state[CONNECTION_KEY].buffered_bytes += len(frames) * PARSED_ITEM_BYTES

    def connection_lost(self, exc: Exception | None) -> None:
        self.app_state[CONNECTION_KEY].release()
        super().connection_lost(exc)
        # Reference cycles keep this object until a full garbage collection, so free an unfinished message now.
        self.conn.reader.buffer.clear()
        self.frames.clear()


class _RequestTrackingMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"][CONNECTION_KEY]

        async def receive_event() -> Message:
            event = await receive()
            if event["type"] == "websocket.receive":
                connection.consume_message(len(event.get("bytes") or event.get("text") or ""))
            return event

        with connection.track_request():
            await self._app(scope, receive_event, send)


@asynccontextmanager
async def serve_port(service: Service) -> AsyncIterator[dict[str, str]]:
    settings = service.settings
    config = uvicorn.Config(
        _RequestTrackingMiddleware(create_app(service)),
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        ws=_WebSocketProtocol,
        ws_max_size=MAX_TRANSPORT_MESSAGE_BYTES,
        ws_ping_interval=None,  # streams have their own keepalive
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise UsageError(f"cannot load {settings.tls_cert} and {settings.tls_key} for TLS: {error.strerror}") from error
    server = _UvicornServer(config)

    async def create_transport(sock: socket.socket, connection: Connection) -> asyncio.Transport:
        protocol = _HttpProtocol(config, server.server_state, {CONNECTION_KEY: connection})
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, sock, ssl=config.ssl)
        return transport

    listener = open_listening_socket(settings.host, settings.port)
    address = format_address(settings.host, listener.getsockname()[1])
    server_task = asyncio.create_task(server.serve(sockets=[]))
    try:
        async with accept_connections(listener, service.connection_limiter, create_transport):
            yield {"websocket": f"{'wss' if settings.tls_cert else 'ws'}://{address}"}
    finally:
        server.should_exit = True
        await server_task
