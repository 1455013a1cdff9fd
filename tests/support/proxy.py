"""A TCP proxy on loopback that can cut, freeze, delay and throttle its connections."""

import asyncio
import math
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from melwire.concurrency import cancel_and_wait
from support.servers import find_free_port

PACKET_HEADER_BYTES = 52  # IPv4, and TCP with timestamps
PACKET_PAYLOAD_BYTES = 1448
READ_BYTES = 1 << 16
OPPOSITE_DIRECTION = {"up": "down", "down": "up"}


@dataclass(eq=False, kw_only=True)
class ProxiedConnection:
    writers: list[asyncio.StreamWriter]
    remaining_bytes: float
    frozen_directions: set[str] = field(default_factory=set)

    def abort(self):
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    """With `bits_per_second`, each direction is a serial link that also carries headers and acknowledgements.

    `get_capacity_bytes` is called for each connection, which is dropped after that many bytes in both directions.
    """

    def __init__(self, target_port, delay_seconds=0.0, bits_per_second=None, get_capacity_bytes=lambda: math.inf):
        self.port = find_free_port()
        self.connection_count = 0
        self.is_down = False  # while set, new connections are dropped
        self.byte_counts = {"up": 0, "down": 0}
        self.sockets = []
        self._target_port = target_port
        self._delay_seconds = delay_seconds
        self._bits_per_second = bits_per_second
        self._get_capacity_bytes = get_capacity_bytes
        self._link_free_times = {"up": 0.0, "down": 0.0}
        self._open_connections = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run_coroutine(asyncio.start_server(self._handle_connection, "127.0.0.1", self.port))
        return self

    def __exit__(self, *_):
        async def stop_server():
            self._server.close()
            await cancel_and_wait(*asyncio.all_tasks() - {asyncio.current_task()})

        self._run_coroutine(stop_server())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def get_url(self, transport):
        return f"{transport}://127.0.0.1:{self.port}"

    @property
    def open_connection_count(self):
        return len(self._open_connections)

    def cut_connections(self):
        for connection in list(self._open_connections):
            self._loop.call_soon_threadsafe(connection.abort)

    def freeze_connections(self, directions=("up", "down")):
        """The open connections silently discard all further data in `directions`."""
        for connection in list(self._open_connections):
            connection.frozen_directions.update(directions)

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle_connection(self, client_reader, client_writer):
        connection = ProxiedConnection(writers=[client_writer], remaining_bytes=self._get_capacity_bytes())
        try:
            if self.is_down:
                return
            await asyncio.sleep(2 * self._delay_seconds)  # the TCP handshake
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            connection.writers.append(server_writer)
            self.connection_count += 1
            self.sockets.append(client_writer.get_extra_info("socket"))
            self._open_connections.append(connection)
            await asyncio.gather(
                self._forward_data(connection, client_reader, server_writer, "up"),
                self._forward_data(connection, server_reader, client_writer, "down"),
            )
        except OSError, asyncio.CancelledError:
            pass
        finally:
            connection.abort()
            with suppress(ValueError):
                self._open_connections.remove(connection)

    def _reserve_link(self, direction, byte_count):
        start_time = max(self._link_free_times[direction], self._loop.time())
        self._link_free_times[direction] = start_time + byte_count * 8 / self._bits_per_second

    async def _forward_data(self, connection, reader, writer, direction):
        arrival_time = 0.0
        with suppress(OSError):
            while data := await reader.read(PACKET_PAYLOAD_BYTES if self._bits_per_second else READ_BYTES):
                self.byte_counts[direction] += len(data)
                if direction in connection.frozen_directions:
                    continue
                if len(data) > connection.remaining_bytes:
                    writer.write(data[: int(connection.remaining_bytes)])
                    connection.abort()
                    return
                connection.remaining_bytes -= len(data)
                if self._bits_per_second:
                    self._reserve_link(direction, len(data) + PACKET_HEADER_BYTES)
                    self._reserve_link(OPPOSITE_DIRECTION[direction], PACKET_HEADER_BYTES)
                    arrival_time = self._link_free_times[direction] + self._delay_seconds
                    self._loop.call_at(arrival_time, writer.write, data)
                else:
                    writer.write(data)
                    await writer.drain()
        await asyncio.sleep(arrival_time + 0.001 - self._loop.time())
        if direction not in connection.frozen_directions:
            writer.close()
