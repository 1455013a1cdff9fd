"""A stream as RFC 3557 packets over UDP. An SDP offer over HTTP sets it up, and a WebSocket carries the results."""

import asyncio
import http.client
import math
import socket
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from melwire.concurrency import cancel_and_wait
from melwire.errors import ProtocolError, StreamError, UnavailableError, UnsupportedError
from melwire.rtp import results_channel
from melwire.rtp.packetizer import Packetizer
from melwire.rtp.sdp import SessionDescription, StreamStart
from melwire.rtp.send_window import MAX_WINDOW_PACKETS, SendWindow
from melwire.transports.endpoint import Endpoint, format_address
from melwire.transports.rtp_signaling import build_offer, post_offer
from melwire.v1 import speech_pb2 as pb

HANDSHAKE_ROUND_TRIPS = 4  # TCP and HTTP, for the offer and for the results channel
MAX_INITIAL_ROUND_TRIP_SECONDS = 1.0
# Until a packet is acknowledged, each retransmission comes with a ping. After this many replies, UDP counts as blocked.
MAX_PINGS_WITHOUT_ACKNOWLEDGEMENT = 6


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "that is not an HTTP port" if isinstance(error, http.client.HTTPException) else str(error)


class Connection:
    """`offer_template` sets the packet times and the extension attributes.

    Without its `retransmit` there is no flow control, so the caller must send in real time.
    """

    _websocket: ClientConnection | None = None
    _udp_socket: socket.socket | None = None
    # Set by the handshake:
    _udp_destination: str
    _packetizer: Packetizer
    _window: SendWindow

    def __init__(self, endpoint: Endpoint, offer_template: SessionDescription | None = None) -> None:
        self._endpoint = endpoint
        self._offer_template = offer_template or SessionDescription(retransmit=True)
        self._received: asyncio.Queue[pb.ServerMessage | StreamError] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []
        self._send_wakeup = asyncio.Event()
        self._window_advanced = asyncio.Event()
        # For each unacknowledged message, the window's `delivered_count` at which it counts as read.
        self._message_end_counts: deque[int] = deque()
        self._last_progress = pb.Progress()
        self._pings_without_acknowledgement = 0
        self._input_ended = False
        self._has_failed = False

    async def open(self) -> None:
        """The SDP offer depends on the `Open` message, so `send_message` does the handshake."""

    async def send_message(self, message: pb.ClientMessage) -> None:
        if message.HasField("open"):
            await self._open_session(message.open)
            return
        window = self._window
        if message.HasField("ping"):
            await self._send_control_message(message)
        elif self._offer_template.retransmit:
            window.unsent.extend(map(bytes, self._packetizer.push_message(message)))
        else:
            self._send_datagrams(map(bytes, self._packetizer.push_message(message)))
        self._message_end_counts.append(window.sent_count + len(window.unsent))
        self._input_ended |= message.HasField("end")
        self._send_wakeup.set()
        while len(window.unsent) > MAX_WINDOW_PACKETS and not self._has_failed:
            self._window_advanced.clear()
            await self._window_advanced.wait()

    async def receive_message(self) -> pb.ServerMessage:
        message = await self._received.get()
        if isinstance(message, StreamError):
            raise message
        return message

    async def close(self) -> None:
        if self._websocket:
            self._websocket.transport.abort()
        if self._udp_socket:
            self._udp_socket.close()
        await cancel_and_wait(*self._tasks)

    async def _open_session(self, open_message: pb.Open) -> None:
        endpoint = self._endpoint
        start_time = monotonic()
        start = self._offer_template.start or StreamStart.generate_random()
        offer = build_offer(replace(self._offer_template, start=start), open_message)
        try:
            answer, peer_address = await post_offer(endpoint, offer)
            if isinstance(answer, pb.Error):
                self._received.put_nowait(pb.ServerMessage(error=answer))
                return
            if answer.formats[0] not in offer.formats or not answer.results_url:
                raise ProtocolError(f"the SDP answer from {endpoint} lacks an offered format or a=melwire-results")
            await self._connect_sockets(answer, peer_address)
        except (OSError, ValueError, http.client.HTTPException, WebSocketException) as error:
            raise UnavailableError(endpoint.describe_failure(_describe_error(error))) from error
        round_trip_seconds = min((monotonic() - start_time) / HANDSHAKE_ROUND_TRIPS, MAX_INITIAL_ROUND_TRIP_SECONDS)
        self._packetizer = Packetizer(answer, start, open_message.resume_from, uses_dtx=open_message.live)
        self._window = SendWindow(start.sequence_number, round_trip_seconds)
        self._tasks = [
            asyncio.create_task(self._run_until_failure(self._run_read_loop)),
            asyncio.create_task(self._run_until_failure(self._run_write_loop)),
        ]

    async def _connect_sockets(self, answer: SessionDescription, peer_address: str) -> None:
        """A host name may resolve to several servers, and the session exists only at `peer_address`."""
        endpoint = self._endpoint
        self._websocket = await connect(
            f"{'wss' if endpoint.uses_tls else 'ws'}://{endpoint.address}{urlsplit(answer.results_url).path}",
            host=peer_address,
            ssl=endpoint.tls_context,
            proxy=None,
            compression=None,
            open_timeout=None,
            ping_interval=None,
        )
        host = peer_address if answer.address == endpoint.host else answer.address
        family, *_, socket_address = (await asyncio.get_running_loop().getaddrinfo(host, answer.port))[0]
        self._udp_socket = socket.socket(family, socket.SOCK_DGRAM)
        self._udp_socket.setblocking(False)
        self._udp_socket.connect(socket_address)
        self._udp_destination = format_address(host, answer.port)

    async def _run_until_failure(self, run_loop: Callable[[], Awaitable[None]]) -> None:
        """A `StreamError` from `run_loop` goes to `receive_message`, and unblocks `send_message`."""
        try:
            await run_loop()
        except StreamError as error:
            self._received.put_nowait(error)
            self._has_failed = True
            self._window_advanced.set()

    async def _send_control_message(self, message: pb.ClientMessage) -> None:
        assert self._websocket
        with suppress(ConnectionClosed):
            await self._websocket.send(results_channel.serialize_message(message))

    def _send_datagrams(self, datagrams: Iterable[bytes]) -> None:
        assert self._udp_socket
        for datagram in datagrams:
            with suppress(OSError):  # a full socket buffer or an ICMP error is equivalent to packet loss
                self._udp_socket.send(datagram)

    async def _run_write_loop(self) -> None:
        window = self._window
        while not (self._input_ended and window.is_drained):
            self._send_wakeup.clear()
            retransmissions = window.take_retransmissions(monotonic())
            self._send_datagrams(retransmissions + window.take_unsent(monotonic()))
            self._window_advanced.set()
            if retransmissions and not window.has_acknowledged_packet:
                await self._send_control_message(pb.ClientMessage(ping=pb.Ping()))
            timeout_seconds = window.retransmit_time - monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if timeout_seconds == math.inf else timeout_seconds):
                    await self._send_wakeup.wait()
        await self._send_control_message(pb.ClientMessage(end=pb.End()))

    async def _run_read_loop(self) -> None:
        assert self._websocket
        with suppress(ConnectionClosed):
            async for text in self._websocket:
                message = results_channel.parse_server_message(text)
                if isinstance(message, results_channel.Acknowledgement):
                    self._window.record_acknowledgement(message, monotonic())
                    self._send_wakeup.set()
                    self._report_progress(pb.Progress(waiting=self._last_progress.waiting))
                elif message.HasField("progress"):
                    self._check_udp_reachability()
                    self._report_progress(message.progress)
                else:
                    self._received.put_nowait(message)
        raise UnavailableError(f"{self._endpoint} closed the connection")

    def _check_udp_reachability(self) -> None:
        if self._window.sent_count and not self._window.has_acknowledged_packet:
            self._pings_without_acknowledgement += 1
        if self._pings_without_acknowledgement > MAX_PINGS_WITHOUT_ACKNOWLEDGEMENT:
            raise UnsupportedError(f"{self._endpoint} responds, but no UDP packet reaches {self._udp_destination}")

    def _report_progress(self, progress: pb.Progress) -> None:
        """The server's `messages_read` counts its depacketizer's messages. Replace it by a count of the caller's."""
        progress.messages_read = self._last_progress.messages_read
        while self._message_end_counts and self._message_end_counts[0] <= self._window.delivered_count:
            self._message_end_counts.popleft()
            progress.messages_read += 1
        if progress.holding or progress != self._last_progress:
            self._last_progress = progress
            self._received.put_nowait(pb.ServerMessage(progress=progress))
