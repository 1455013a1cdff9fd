"""Converts the datagrams at one session's UDP port to the messages of a stream."""

import asyncio
import ipaddress
import math
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from time import monotonic

from melwire.errors import ProtocolError
from melwire.profiles.es201108 import Es201108Profile
from melwire.rtp.depacketizer import Depacketizer
from melwire.rtp.jitter_buffer import JitterBuffer
from melwire.rtp.packet import RtpPacket
from melwire.rtp.payload_format import has_valid_pairs, parse_packet
from melwire.rtp.results_channel import Acknowledgement
from melwire.rtp.sdp import SessionDescription
from melwire.rtp.statistics import RtpEvent, RtpEventCounts
from melwire.v1 import speech_pb2 as pb
from melwire_server.gateways.rtp import metrics
from melwire_server.stream import CLIENT_ACTIVE, StreamInput

JITTER_TIMEOUT_SECONDS = 0.3
TALKSPURT_TIMEOUT_SECONDS = 1.0  # beyond maxptime; after this long without a packet, the null pair counts as lost
MAX_BATCH_PACKETS = 64  # before yielding to other sessions
MAX_DATAGRAM_BYTES = 1 << 16


def _normalize_host(host: str) -> str:
    """The canonical form of an IP address. An IPv4-mapped IPv6 address becomes IPv4, and a host name is unchanged."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host.partition("%")[0])
        return str(getattr(address, "ipv4_mapped", None) or address)
    return host


class RtpReceiver:
    """The first valid packet from one of `allowed_hosts` latches the peer's address, port and SSRC."""

    def __init__(
        self,
        udp_socket: socket.socket,
        *,
        allowed_hosts: Iterable[str],
        offer: SessionDescription,
        profile: Es201108Profile,
        first_frame: int,
    ) -> None:
        self.acknowledgement_due = asyncio.Event()
        self.offer = offer  # with only the selected format
        self._udp_socket = udp_socket
        self._allowed_hosts = set(map(_normalize_host, allowed_hosts))
        self._peer: tuple[object, int] | None = None  # the socket address and the SSRC
        self._event_counts = RtpEventCounts()
        timeout_seconds = math.inf if offer.retransmit else JITTER_TIMEOUT_SECONDS
        self._jitter_buffer = JitterBuffer(self._event_counts, offer, timeout_seconds)
        self._depacketizer = Depacketizer(profile, offer, self._event_counts, first_frame)
        self._wakeup = asyncio.Event()
        self._last_packet_time = math.inf
        self._end_time = math.inf
        self._is_ping_pending = False
        self._has_ended = False
        self._error: Exception | None = None
        udp_socket.setblocking(False)
        asyncio.get_running_loop().add_reader(udp_socket, self._read_datagrams)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._udp_socket)
        self._udp_socket.close()
        metrics.flush_event_counts(self._event_counts)

    def abort(self, error: Exception) -> None:
        """Make `iter_messages` raise `error`."""
        self._error = error
        self._wakeup.set()

    def build_acknowledgement(self) -> Acknowledgement:
        return self._jitter_buffer.build_acknowledgement()

    def pop_warnings(self, until_frame: int) -> list[str]:
        return self._depacketizer.pop_warnings(until_frame)

    def handle_control_message(self, message: pb.ClientMessage) -> None:
        """`message` comes from the results channel."""
        if message.HasField("ping"):
            self._is_ping_pending = True
        elif message.HasField("end"):
            # It may arrive before the last packets, unless the sender waited for their acknowledgement.
            delay_seconds = 0 if self.offer.retransmit else JITTER_TIMEOUT_SECONDS
            self._end_time = min(self._end_time, monotonic() + delay_seconds)
        else:
            raise ProtocolError("the results channel accepts only ping and end")
        self._wakeup.set()

    async def iter_messages(self) -> AsyncIterator[StreamInput]:
        while True:
            self._wakeup.clear()
            if self._error:
                raise self._error
            if not self._has_ended:
                for message in self._deliver_packets(monotonic()):
                    yield message
            if self._is_ping_pending:
                self._is_ping_pending = False
                yield pb.ClientMessage(ping=pb.Ping())
            deadline = self._next_deadline
            with suppress(TimeoutError):
                async with asyncio.timeout(None if deadline == math.inf else max(0, deadline - monotonic())):
                    await self._wakeup.wait()

    @property
    def _next_deadline(self) -> float:
        if self._has_ended:
            return math.inf
        return min(self._jitter_buffer.delivery_time, self._talkspurt_deadline, self._end_time)

    @property
    def _talkspurt_deadline(self) -> float:
        if self.offer.retransmit or len(self._jitter_buffer) or not self._depacketizer.in_talkspurt:
            return math.inf
        return self._last_packet_time + self.offer.maxptime_ms / 1000 + TALKSPURT_TIMEOUT_SECONDS

    def _read_datagrams(self) -> None:
        with suppress(OSError):  # the socket has no more datagrams
            for _ in range(MAX_BATCH_PACKETS):
                self._handle_datagram(*self._udp_socket.recvfrom(MAX_DATAGRAM_BYTES))
        metrics.flush_event_counts(self._event_counts)

    def _handle_datagram(self, datagram: bytes, source: tuple[str, int]) -> None:
        try:
            packet = parse_packet(datagram)
        except ProtocolError:
            self._event_counts[RtpEvent.MALFORMED_PACKET] += 1
            return
        if not self._match_peer(packet, source):
            self._event_counts[RtpEvent.FOREIGN_PACKET] += 1
            return
        self._event_counts[RtpEvent.PACKET] += 1
        self._last_packet_time = monotonic()
        self._jitter_buffer.push_packet(packet, self._last_packet_time)
        self._wakeup.set()
        self.acknowledgement_due.set()

    def _match_peer(self, packet: RtpPacket, source: tuple[str, int]) -> bool:
        """Whether `packet` is from the peer. If there is no peer yet, `packet` may latch it."""
        offer = self.offer
        if packet.payload_type != offer.formats[0].payload_type:
            return False
        if self._peer is None and _normalize_host(source[0]) in self._allowed_hosts:
            is_valid = packet.ssrc == offer.start.ssrc if offer.start else has_valid_pairs(packet)
            self._peer = (source, packet.ssrc) if is_valid else None
        return self._peer == (source, packet.ssrc)

    def _deliver_packets(self, now: float) -> list[StreamInput]:
        """Move a batch of packets from the jitter buffer through the depacketizer."""
        is_ending = now >= self._end_time
        pop_time = math.inf if is_ending else now
        packet_count = 0
        while packet_count < MAX_BATCH_PACKETS and (delivery := self._jitter_buffer.pop_packet(pop_time)):
            self._depacketizer.push_packet(*delivery)
            self.acknowledgement_due.set()
            packet_count += 1
        self._has_ended = is_ending and not len(self._jitter_buffer)
        if self._has_ended or now >= self._talkspurt_deadline:
            self._depacketizer.end_talkspurt()
        metrics.flush_event_counts(self._event_counts)
        messages: list[StreamInput] = [*self._depacketizer.pop_messages()]
        if packet_count and not messages and not self._depacketizer.in_talkspurt:
            messages.append(CLIENT_ACTIVE)  # null pairs and empty packets are keepalives during silence
        if self._has_ended:
            messages.append(pb.ClientMessage(end=pb.End()))
        return messages
