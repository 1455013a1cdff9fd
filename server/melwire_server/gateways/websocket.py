"""The native protocol over WebSocket: one protobuf message in each binary message."""

from collections.abc import AsyncIterator
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from starlette.status import WS_1000_NORMAL_CLOSURE

from melwire import wire
from melwire.errors import ProtocolError
from melwire.v1 import speech_pb2 as pb
from melwire_server.auth import parse_bearer_key
from melwire_server.service import Service
from melwire_server.statuses import get_status
from melwire_server.stream import parse_client_message


async def _receive_message(socket: WebSocket) -> pb.ClientMessage:
    event = await socket.receive()
    if event["type"] != "websocket.receive":
        raise ConnectionResetError
    if event.get("bytes") is None:
        raise ProtocolError("messages must be binary, not text")
    return parse_client_message(event["bytes"])


async def _iterate_messages(socket: WebSocket) -> AsyncIterator[pb.ClientMessage]:
    while True:
        yield await _receive_message(socket)  # with no local variable, which an idle stream would keep alive


def create_router(service: Service) -> APIRouter:
    router = APIRouter()

    @router.websocket(wire.WEBSOCKET_PATH)
    async def handle_stream(socket: WebSocket) -> None:
        async def send_message(message: pb.ServerMessage) -> None:
            await socket.send_bytes(message.SerializeToString())

        await socket.accept()
        key = parse_bearer_key(socket.headers.get("authorization"))
        error = await service.run_stream("websocket", key, _iterate_messages(socket), send_message)
        with suppress(WebSocketDisconnect, RuntimeError):  # the client may have disconnected first
            await socket.close(
                get_status(error).close_code if error else WS_1000_NORMAL_CLOSURE, error.code if error else ""
            )

    return router
