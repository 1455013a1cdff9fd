"""A stream as binary WebSocket messages."""

import os
from contextlib import suppress
from http import HTTPStatus

from google.protobuf.message import DecodeError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException

from melwire import wire
from melwire.errors import ProtocolError, UnauthorisedError, UnavailableError, UsageError
from melwire.transports.endpoint import Endpoint, is_loopback
from melwire.v1 import speech_pb2 as pb


class Connection:
    _socket: ClientConnection | None = None

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def open(self) -> None:
        endpoint = self._endpoint
        try:
            self._socket = await connect(
                f"{endpoint}{wire.WEBSOCKET_PATH}",
                additional_headers=endpoint.headers,
                ssl=endpoint.tls_context,
                proxy=None if is_loopback(endpoint.host) else True,
                compression=None,
                user_agent_header=None,
                open_timeout=None,  # `MonitoredConnection` has its own timeouts and keepalive
                ping_interval=None,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            is_unauthorized = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            error_type = UnauthorisedError if is_unauthorized else UnavailableError
            raise error_type(f"{endpoint} responded with HTTP status {status}") from error
        except InvalidProxy as error:  # its own message has the proxy's URL, which may hold a password
            raise UsageError(f"cannot use the proxy in the environment for {endpoint}: {error.msg}") from None
        except ImportError as error:
            raise UsageError(f"cannot use the proxy in the environment for {endpoint}: {error}") from error
        except ConnectionError as error:
            cause = os.strerror(error.errno).lower() if error.errno else "connection reset"
            raise UnavailableError(endpoint.describe_failure(cause)) from error
        except (OSError, ValueError, WebSocketException) as error:  # ValueError: a proxy's or a redirect's port
            raise UnavailableError(endpoint.describe_failure(str(error))) from error

    async def send_message(self, message: pb.ClientMessage) -> None:
        assert self._socket
        with suppress(ConnectionClosed):
            await self._socket.send(message.SerializeToString())

    async def receive_message(self) -> pb.ServerMessage:
        assert self._socket
        try:
            return pb.ServerMessage.FromString(await self._socket.recv(decode=False))
        except ConnectionClosed as error:
            raise UnavailableError(f"{self._endpoint} closed the connection") from error
        except DecodeError as error:
            raise ProtocolError(f"{self._endpoint} sent a message that is not a melwire.v1.ServerMessage") from error

    async def close(self) -> None:
        if self._socket:
            self._socket.transport.abort()
