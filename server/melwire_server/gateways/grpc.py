"""The gRPC port: the speech service, health and reflection."""

import asyncio
import inspect
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self

os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
from grpc import aio
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from melwire import wire
from melwire.concurrency import cancel_and_wait
from melwire.errors import UsageError
from melwire.transports.endpoint import format_address
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import parse_bearer_key
from melwire_server.connections import REQUEST_TIMEOUT_SECONDS, Connection
from melwire_server.service import Service
from melwire_server.settings import Settings
from melwire_server.sockets import accept_connections, open_listening_socket
from melwire_server.statuses import get_status
from melwire_server.stream import MAX_TRANSPORT_MESSAGE_BYTES, parse_client_message
from melwire_server.tcp_proxy import UPSTREAM_HOST, TcpProxy

SPEECH_METHOD_PATH = f"/{wire.GRPC_SERVICE}/{wire.GRPC_METHOD}"
FLOW_CONTROL_WINDOW_BYTES = 256 << 10
CALL_BYTES = 32 << 10  # the memory of a call. It counts as buffered input until the call opens a stream.
MAX_CONNECTION_IDLE_SECONDS = 120  # gRPC then sends GOAWAY
IDLE_EVICTION_SECONDS = 3 * MAX_CONNECTION_IDLE_SECONDS  # for a client that ignores it
GRACEFUL_SHUTDOWN_SECONDS = 0.5

type Context = aio.ServicerContext[Any, Any]
type MethodHandler = grpc.RpcMethodHandler[Any, Any]


SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or another process could share the port unnoticed
    ("grpc.max_receive_message_length", MAX_TRANSPORT_MESSAGE_BYTES),
    ("grpc.compression_enabled_algorithms_bitset", 1),  # none: the buffer budgets count bytes on the wire
    ("grpc.http2.bdp_probe", 0),  # its pings cost a slow link as much as the speech
    ("grpc.http2.lookahead_bytes", FLOW_CONTROL_WINDOW_BYTES),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # let third-party clients use keepalive
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.max_connection_idle_ms", MAX_CONNECTION_IDLE_SECONDS * 1000),
    ("grpc.server.max_pending_requests", 2500),  # calls that wait for the event loop, as when a fleet reconnects
    ("grpc.server.max_pending_requests_hard_limit", 3000),
]


def _filter_disconnect_errors(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback when a client disconnects just as its call finishes, which any peer can cause."""
    return not str(record.msg).startswith("ExecuteBatchError")


class _Call:
    """Accounts for one call in its connection's `buffered_bytes`, and iterates over a speech call's messages.

    A generator would keep its last message alive for as long as the stream is idle.
    """

    def __init__(self, connection: Connection, context: Context) -> None:
        self._connection = connection
        self._context = context
        self._charged_bytes = CALL_BYTES
        connection.buffered_bytes += CALL_BYTES

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> pb.ClientMessage:
        data = await self._context.read()
        if not isinstance(data, bytes):  # aio.EOF
            raise StopAsyncIteration
        self._connection.consume_message(len(data) + self._charged_bytes)
        self._charged_bytes = 0
        return parse_client_message(data)

    def release_buffers(self) -> None:
        """gRPC frees the call's unread input, whose size is unknown unless the connection has no other call."""
        connection = self._connection
        other_call_count = connection.request_count - 1
        remaining_bytes = connection.buffered_bytes - self._charged_bytes
        if connection.is_authenticated or not other_call_count:
            remaining_bytes = min(remaining_bytes, other_call_count * (MAX_TRANSPORT_MESSAGE_BYTES + CALL_BYTES))
        connection.buffered_bytes = remaining_bytes


async def _run_speech_call(service: Service, call: _Call, context: Context) -> None:
    headers = {name: value for name, value in context.invocation_metadata() or ()}  # noqa: C416
    key = parse_bearer_key(str(headers.get("authorization")))
    if error := await service.run_stream("grpc", key, call, context.write):
        context.set_code(get_status(error).grpc)
        context.set_details(str(error))


async def _run_library_call(handler: MethodHandler, requests: AsyncIterator[Any], context: Context) -> None:
    """Run a handler of the health or reflection service as a bidirectional stream, which is the same on the wire."""
    behavior: Any = handler.unary_unary or handler.unary_stream or handler.stream_stream
    if handler.request_streaming:
        result = behavior(requests, context)
    else:
        try:
            request = await asyncio.wait_for(anext(requests), REQUEST_TIMEOUT_SECONDS)
        except TimeoutError, StopAsyncIteration:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the call has no request message")
        result = behavior(request, context)
    if inspect.isasyncgen(result):
        async for response in result:
            await context.write(response)
    elif (response := await result) is not None:
        await context.write(response)


class _CallRouter(aio.ServerInterceptor):
    """Tracks every call from its headers on. A unary handler would only start once its whole request was buffered."""

    proxy: TcpProxy

    def __init__(self, service: Service) -> None:
        self._service = service

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[MethodHandler | None]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> MethodHandler | None:
        if handler_call_details.method == SPEECH_METHOD_PATH:
            return grpc.stream_stream_rpc_method_handler(
                partial(self._run_call, None), response_serializer=pb.ServerMessage.SerializeToString
            )
        if handler := await continuation(handler_call_details):
            return grpc.stream_stream_rpc_method_handler(
                partial(self._run_call, handler), handler.request_deserializer, handler.response_serializer
            )
        return None

    async def _run_call(
        self, library_handler: MethodHandler | None, requests: AsyncIterator[Any], context: Context
    ) -> None:
        source_port = context.peer().rpartition(":")[2]
        connection = self.proxy.find_connection(int(source_port)) if source_port.isdigit() else None
        if connection is None or connection.is_released:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the connection is closed, or bypassed --grpc-port")
        with connection.track_request(IDLE_EVICTION_SECONDS):
            call = _Call(connection, context)
            try:
                if library_handler:
                    await _run_library_call(library_handler, requests, context)
                else:
                    await _run_speech_call(self._service, call, context)
            finally:
                call.release_buffers()


def _bind_upstream_port(server: aio.Server, settings: Settings) -> int:
    address = format_address(UPSTREAM_HOST, 0)
    try:
        if settings.tls_cert and settings.tls_key:
            key_and_chain = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            return server.add_secure_port(address, grpc.ssl_server_credentials([key_and_chain]))
        return server.add_insecure_port(address)
    except RuntimeError as error:
        cause = f"load {settings.tls_cert} and {settings.tls_key}, or " if settings.tls_cert else ""
        raise UsageError(f"gRPC cannot {cause}listen on {UPSTREAM_HOST}") from error


async def _publish_readiness(service: Service, health_servicer: Any) -> None:
    statuses = health_pb2.HealthCheckResponse
    while True:
        service.readiness_changed.clear()
        for name in ("", wire.GRPC_SERVICE):
            await health_servicer.set(name, statuses.SERVING if service.is_ready else statuses.NOT_SERVING)
        await service.readiness_changed.wait()


@asynccontextmanager
async def serve_port(service: Service) -> AsyncIterator[dict[str, str]]:
    settings = service.settings
    logging.getLogger("grpc._cython.cygrpc").addFilter(_filter_disconnect_errors)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(open_listening_socket(settings.host, settings.grpc_port))
        address = format_address(settings.host, listener.getsockname()[1])

        router = _CallRouter(service)
        server = aio.server(interceptors=[router], options=SERVER_OPTIONS)
        health_servicer = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
        reflection.enable_server_reflection([wire.GRPC_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        router.proxy = TcpProxy(_bind_upstream_port(server, settings))

        stack.push_async_callback(cancel_and_wait, asyncio.create_task(_publish_readiness(service, health_servicer)))
        await server.start()
        stack.push_async_callback(server.stop, GRACEFUL_SHUTDOWN_SECONDS)
        await stack.enter_async_context(
            accept_connections(listener, service.connection_limiter, router.proxy.create_transport)
        )
        yield {"grpc": f"{'grpcs' if settings.tls_cert else 'grpc'}://{address}"}
