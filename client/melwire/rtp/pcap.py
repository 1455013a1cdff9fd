"""Reads the UDP and TCP payloads of a pcap or pcapng file, and writes UDP datagrams to a pcap file."""

import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import dpkt

from melwire.errors import AudioError

# Reserved for documentation (RFC 5737), so that a replay reaches no host.
SOURCE_ADDRESS = "192.0.2.1"
DESTINATION_ADDRESS = "192.0.2.2"
LOCAL_MAC_PREFIX = b"\2\0"  # locally administered

PARSE_ERRORS = (dpkt.Error, ValueError, IndexError, AttributeError, struct.error, RecursionError)
MAX_RECORD_BYTES = 1 << 24
PCAPNG_FIRST_BYTE = b"\n"
SNAPSHOT_BYTES = 65535
# Truncation to a snapshot length of at least this is ignored, since RFC 3557 packets are seldom so long.
MIN_SUFFICIENT_SNAPSHOT_BYTES = 256

LOOPBACK_LINK_TYPES = (0, 108)  # BSD
LOOPBACK_HEADER_BYTES = 4
RAW_IP_LINK_TYPES = (12, 14, 101, 228, 229)


class TransportPayload(NamedTuple):
    is_udp: bool
    destination_port: int
    payload: bytes


def _parse_ip_packet(data: bytes) -> Any:
    ip_version = data[0] >> 4
    return dpkt.ip6.IP6(data) if ip_version == 6 else dpkt.ip.IP(data)


# Each returns the IP packet in a link-layer frame.
PARSER_BY_LINK_TYPE: dict[int, Callable[[bytes], Any]] = {
    dpkt.pcap.DLT_EN10MB: lambda frame: dpkt.ethernet.Ethernet(frame).data,
    dpkt.pcap.DLT_LINUX_SLL: lambda frame: dpkt.sll.SLL(frame).data,
    dpkt.pcap.DLT_LINUX_SLL2: lambda frame: dpkt.sll2.SLL2(frame).data,
    **dict.fromkeys(LOOPBACK_LINK_TYPES, lambda frame: _parse_ip_packet(frame[LOOPBACK_HEADER_BYTES:])),
    **dict.fromkeys(RAW_IP_LINK_TYPES, _parse_ip_packet),
}


class _ValidatingReader:
    """Wraps a file for dpkt, which treats a truncated record as the end of the file, and accepts any length."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._short_read_count = 0
        self._has_partial_read = False

    @property
    def ended_at_record_boundary(self) -> bool:
        """A complete file causes exactly one short read: an empty one, where the next record would start."""
        return self._short_read_count == 1 and not self._has_partial_read

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_RECORD_BYTES:
            raise ValueError(f"a record has an invalid length of {size} bytes")
        data = self._file.read(size)
        if len(data) < size:
            self._short_read_count += 1
            self._has_partial_read |= bool(data)
        return data


class PcapReader:
    """Can be iterated repeatedly. After a full iteration, `is_complete` is false if data was truncated or corrupt."""

    def __init__(self, file: BinaryIO) -> None:
        self.is_complete = True
        self._file = file
        self._start_offset = file.tell()

    def __iter__(self) -> Iterator[TransportPayload]:
        self._file.seek(self._start_offset)
        format_module = dpkt.pcapng if self._file.read(1) == PCAPNG_FIRST_BYTE else dpkt.pcap
        self._file.seek(self._start_offset)
        file = _ValidatingReader(self._file)
        try:
            records = format_module.Reader(file)
        except PARSE_ERRORS as error:
            raise AudioError("the header of the capture is corrupt or truncated") from error
        link_type = records.datalink()
        if link_type not in PARSER_BY_LINK_TYPE:
            raise AudioError(f"the capture has link type {link_type}: only Ethernet, loopback and IP are supported")
        try:
            for _, frame in records:
                with suppress(*PARSE_ERRORS):
                    transport = PARSER_BY_LINK_TYPE[link_type](frame).data
                    is_udp = isinstance(transport, dpkt.udp.UDP)
                    if is_udp and len(transport) < transport.ulen and len(frame) < MIN_SUFFICIENT_SNAPSHOT_BYTES:
                        self.is_complete = False
                    if is_udp or isinstance(transport, dpkt.tcp.TCP):
                        yield TransportPayload(is_udp=is_udp, destination_port=transport.dport, payload=transport.data)
            self.is_complete &= file.ended_at_record_boundary
        except PARSE_ERRORS:
            self.is_complete = False


def write_datagrams(file: BinaryIO, datagrams: Iterable[tuple[float, int, bytes]]) -> None:
    """Write each (time in seconds, port, payload) as UDP over IPv4 over Ethernet."""
    writer = dpkt.pcap.Writer(file, snaplen=SNAPSHOT_BYTES)
    source = socket.inet_aton(SOURCE_ADDRESS)
    destination = socket.inet_aton(DESTINATION_ADDRESS)
    for time_seconds, port, payload in datagrams:
        udp = dpkt.udp.UDP(sport=port, dport=port, ulen=dpkt.udp.UDP_HDR_LEN + len(payload), data=payload)
        ip = dpkt.ip.IP(src=source, dst=destination, p=dpkt.ip.IP_PROTO_UDP, df=1, data=udp)
        frame = dpkt.ethernet.Ethernet(src=LOCAL_MAC_PREFIX + source, dst=LOCAL_MAC_PREFIX + destination, data=ip)
        writer.writepkt(frame, round(time_seconds, 3))
