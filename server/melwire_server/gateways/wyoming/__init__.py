"""The port for Wyoming, Home Assistant's protocol. The wyoming and zeroconf packages load only if it is enabled."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from melwire.concurrency import cancel_and_wait
from melwire.errors import UsageError
from melwire.transports.endpoint import format_address
from melwire_server.gateways.keyless import get_connection_limiter
from melwire_server.gateways.wyoming.events import CHUNK_BYTES
from melwire_server.service import Service
from melwire_server.sockets import open_listening_socket


@asynccontextmanager
async def serve_port(service: Service) -> AsyncIterator[dict[str, str]]:
    settings = service.settings
    if settings.wyoming_port is None:
        if settings.zeroconf:
            raise UsageError("--zeroconf announces the Wyoming port, so it needs --wyoming-port")
        yield {}
        return
    from melwire_server.gateways.wyoming.handler import WyomingHandler

    limiter = get_connection_limiter(service)
    handler_tasks: set[asyncio.Task[None]] = set()

    def start_handler(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(WyomingHandler(service, limiter, reader, writer).run())
        handler_tasks.add(task)
        task.add_done_callback(handler_tasks.discard)

    listener = open_listening_socket(settings.host, settings.wyoming_port)
    address, port = listener.getsockname()[:2]
    async with AsyncExitStack() as stack:
        stack.push_async_callback(lambda: cancel_and_wait(*handler_tasks))
        server = await asyncio.start_server(start_handler, sock=listener, limit=CHUNK_BYTES)
        stack.callback(server.close)
        if settings.zeroconf:
            from melwire_server.gateways.wyoming.discovery import announce_service

            await stack.enter_async_context(announce_service(settings, address, port))
        yield {"wyoming": f"tcp://{format_address(settings.host, port)}"}
