"""Creates the server's listening TCP sockets, and accepts connections on them."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from melwire.concurrency import cancel_and_wait
from melwire.errors import UsageError
from melwire.transports.endpoint import format_address
from melwire_server.connections import Connection, ConnectionLimiter

logger = logging.getLogger(__name__)

LISTEN_BACKLOG = 4096  # a whole fleet may reconnect at once
FIRST_BYTE_TIMEOUT_SECONDS = 10.0
ACCEPT_RETRY_SECONDS = 0.5
MAX_READ_BYTES = 32 << 10  # asyncio's default is 256 KiB, which a paused connection then holds

type TransportFactory = Callable[[socket.socket, Connection], Awaitable[asyncio.Transport]]


def open_listening_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on {format_address(host, port)}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it created
    return listener


async def _wait_until_readable(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(sock, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sock)


async def _set_up_connection(sock: socket.socket, connection: Connection, create_transport: TransportFactory) -> None:
    """The client speaks first in HTTP, HTTP/2 and TLS, so a silent connection gets no buffer and no TLS state."""
    try:
        await asyncio.wait_for(_wait_until_readable(sock), FIRST_BYTE_TIMEOUT_SECONDS)
    except TimeoutError:
        connection.evict("timeout")
        raise
    transport = await create_transport(sock, connection)
    vars(transport)["max_size"] = MAX_READ_BYTES  # asyncio has no option for it; TLS transports ignore it
    connection.abort = transport.abort


@asynccontextmanager
async def accept_connections(
    listener: socket.socket, limiter: ConnectionLimiter, create_transport: TransportFactory
) -> AsyncIterator[None]:
    """Accept connections until the context exits, and then close `listener`.

    Unlike `loop.create_server`, this counts a connection against the limits before its TLS handshake.
    """
    loop = asyncio.get_running_loop()
    setup_tasks: set[asyncio.Task[None]] = set()

    def start_setup(sock: socket.socket, connection: Connection) -> None:
        def finish_setup(task: asyncio.Task[None]) -> None:
            setup_tasks.discard(task)
            if task.cancelled() or task.exception():  # an eviction, a reset or a failed TLS handshake
                connection.release()
                sock.close()

        task = asyncio.create_task(_set_up_connection(sock, connection, create_transport))
        setup_tasks.add(task)
        task.add_done_callback(finish_setup)
        connection.abort = task.cancel
        if connection.is_released:
            task.cancel()

    async def run_accept_loop() -> None:
        while True:
            try:
                sock, (peer_host, *_) = await loop.sock_accept(listener)
            except ConnectionError:
                continue  # the peer reset the connection while it was in the backlog
            except OSError as error:
                logger.warning("Cannot accept a connection", extra={"cause": error.strerror})
                await asyncio.sleep(ACCEPT_RETRY_SECONDS)
            else:
                start_setup(sock, limiter.add_connection(peer_host))
                await asyncio.sleep(0)  # sock_accept does not yield while the backlog has connections

    with listener:
        listener.setblocking(False)
        listener.listen(LISTEN_BACKLOG)
        accept_loop = asyncio.create_task(run_accept_loop())
        try:
            yield
        finally:
            await cancel_and_wait(accept_loop, *setup_tasks)
