"""The port for Vosk's WebSocket protocol."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import cast

from websockets import Request, Response
from websockets.asyncio.server import ServerConnection, serve

from melwire.errors import StreamError, UnauthorisedError
from melwire.transports.endpoint import format_address
from melwire_server.auth import AUTHENTICATED
from melwire_server.gateways.keyless import get_connection_limiter
from melwire_server.gateways.vosk.connection import MAX_MESSAGE_BYTES, VoskConnection
from melwire_server.gateways.vosk.fragmenter import MAX_FRAGMENT_BYTES
from melwire_server.gateways.vosk.handler import VoskHandler
from melwire_server.origins import is_origin_allowed
from melwire_server.service import Service
from melwire_server.settings import Settings
from melwire_server.sockets import open_listening_socket
from melwire_server.statuses import get_status

CLOSE_TIMEOUT_SECONDS = 2

# The library logs each connection, and a traceback for each TCP health check, which sends no handshake.
library_log = logging.getLogger("melwire_server.vosk.websockets")
library_log.addFilter(lambda record: record.levelno >= logging.WARNING and "handshake" not in str(record.msg))


def _check_origin(settings: Settings, request: Request) -> None:
    origin = ", ".join(request.headers.get_all("origin"))
    host = ", ".join(request.headers.get_all("host"))
    # Python's websocket-client sends the server's name as its Origin. Unlike a browser, it sends no User-Agent.
    if origin == f"http://{host}" and "user-agent" not in request.headers:
        return
    keyless_settings = settings.model_copy(update={"api_key": []})  # no API key protects this port
    if not is_origin_allowed(keyless_settings, origin or None, host):
        raise UnauthorisedError("a page from this origin may not use the server: see --allowed-origin")


def _check_handshake(service: Service, connection: ServerConnection, request: Request) -> Response | None:
    try:
        if rejection := cast(VoskConnection, connection).rejection:
            raise rejection
        _check_origin(service.settings, request)
        service.check_admission(AUTHENTICATED)
    except StreamError as error:
        status = HTTPStatus.FORBIDDEN if isinstance(error, UnauthorisedError) else get_status(error).http
        return connection.respond(status, f"{error}\n")
    return None


@asynccontextmanager
async def serve_port(service: Service) -> AsyncIterator[dict[str, str]]:
    settings = service.settings
    if settings.vosk_port is None:
        yield {}
        return
    listener = open_listening_socket(settings.host, settings.vosk_port)
    # Asterisk and FreeSWITCH answer no pings between prompts, so TCP keepalive detects dead peers.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    async with serve(
        lambda connection: VoskHandler(service, cast(VoskConnection, connection)).run(),
        sock=listener,
        create_connection=cast(type[ServerConnection], partial(VoskConnection, get_connection_limiter(service))),
        process_request=partial(_check_handshake, service),
        ping_interval=None,
        compression=None,
        max_size=(MAX_MESSAGE_BYTES, MAX_FRAGMENT_BYTES),
        max_queue=2,
        close_timeout=CLOSE_TIMEOUT_SECONDS,
        server_header=None,
        logger=library_log,
    ):
        yield {"vosk": f"ws://{format_address(settings.host, listener.getsockname()[1])}"}
