"""The server process: opens the ports, starts the backend, and drains the streams on a signal."""

import asyncio
import logging
import os
import signal
import sys
from asyncio.sslproto import SSLProtocol
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from melwire.concurrency import cancel_and_wait
from melwire.limits import raise_file_limit
from melwire_server import http_server
from melwire_server.backends import load_backend
from melwire_server.gateways import grpc, vosk, wyoming
from melwire_server.service import Service
from melwire_server.settings import Settings

logger = logging.getLogger(__name__)

GIL_SWITCH_INTERVAL_SECONDS = 0.0005  # a worker needs the GIL between kernels, and should not wait the default 5 ms
TLS_BUFFER_BYTES = 8 << 10  # asyncio allocates 256 KiB for each TLS connection, and has no option for it

Urls = dict[str, str]  # by gateway

# Each listens on its port, if the settings enable it, until its context exits.
LISTENERS: list[Callable[[Service], AbstractAsyncContextManager[Urls]]] = [
    http_server.serve_port,
    grpc.serve_port,
    vosk.serve_port,
    wyoming.serve_port,
]


async def serve_until_stopped(
    settings: Settings, stop: asyncio.Event, on_ready: Callable[[Urls], None] | None = None
) -> None:
    """Serve until `stop` is set."""
    service = Service(load_backend(settings))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(service.stop)
        urls: Urls = {}
        for listen in LISTENERS:
            urls |= await stack.enter_async_context(listen(service))
        logger.info("Starting", extra={"backend": settings.backend})

        startup = asyncio.create_task(service.start())
        stop_requested = asyncio.create_task(stop.wait())
        tick_loop = asyncio.create_task(service.run_tick_loop())
        stack.push_async_callback(cancel_and_wait, startup, stop_requested, tick_loop)
        await asyncio.wait([startup, stop_requested], return_when=asyncio.FIRST_COMPLETED)
        if stop.is_set():
            return
        startup.result()
        logger.info("Ready", extra=urls)
        if on_ready:
            on_ready(urls)

        await stop_requested
        logger.info("Draining")
        await service.drain_streams()


def serve_until_signal(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. A second signal exits at once."""
    configure_process()

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, lambda: os._exit(1) if stop.is_set() else stop.set())
        await serve_until_stopped(settings, stop)

    asyncio.run(main())


def configure_process() -> None:
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    SSLProtocol.max_size = TLS_BUFFER_BYTES
    raise_file_limit()
