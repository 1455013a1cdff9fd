"""The RTP header (RFC 3550, 5.1), and serial number arithmetic for its fields that wrap around."""

import struct
from dataclasses import dataclass, field
from typing import Self

from melwire.errors import ProtocolError

SEQUENCE_MODULUS = 1 << 16
TIMESTAMP_MODULUS = 1 << 32
MAX_SSRC = (1 << 32) - 1
MAX_PAYLOAD_TYPE = 127

_FIXED_HEADER = struct.Struct("!BBHII")
_WORD_BYTES = 4

# The first octet.
_VERSION_MASK = 0xC0
_VERSION_2 = 0x80
_PADDING_BIT = 0x20
_EXTENSION_BIT = 0x10
_CSRC_COUNT_MASK = 0x0F

# The second octet, whose other bits are the payload type.
_MARKER_BIT = 0x80


def subtract_serial(value: int, reference: int, modulus: int) -> int:
    """`value - reference` with wraparound, in [-modulus / 2, modulus / 2). It is negative if `value` is earlier."""
    return (value - reference + modulus // 2) % modulus - modulus // 2


@dataclass(frozen=True, slots=True, kw_only=True)
class RtpPacket:
    payload_type: int
    sequence_number: int
    timestamp: int
    ssrc: int
    payload: bytes = field(repr=False)
    marker: bool = False

    @classmethod
    def from_bytes(cls, datagram: bytes) -> Self:
        """The CSRC list, the header extension and the padding are validated, then discarded."""
        if len(datagram) < _FIXED_HEADER.size:
            raise ProtocolError(f"a datagram of {len(datagram)} bytes is shorter than an RTP header")
        flags, marker_and_type, sequence_number, timestamp, ssrc = _FIXED_HEADER.unpack_from(datagram)
        if flags & _VERSION_MASK != _VERSION_2:
            raise ProtocolError("the datagram is not RTP version 2")
        payload_start = _FIXED_HEADER.size + _WORD_BYTES * (flags & _CSRC_COUNT_MASK)
        payload_end = len(datagram)
        if flags & _EXTENSION_BIT:
            extension_words = int.from_bytes(datagram[payload_start + 2 : payload_start + _WORD_BYTES], "big")
            payload_start += _WORD_BYTES * (1 + extension_words)
        if payload_start > payload_end:
            raise ProtocolError("the packet is truncated in its CSRC list or its header extension")
        if flags & _PADDING_BIT:
            padding_bytes = datagram[-1]
            if not 0 < padding_bytes <= payload_end - payload_start:
                raise ProtocolError(f"the packet has an invalid padding count of {padding_bytes}")
            payload_end -= padding_bytes
        return cls(
            payload_type=marker_and_type & ~_MARKER_BIT,
            sequence_number=sequence_number,
            timestamp=timestamp,
            ssrc=ssrc,
            payload=datagram[payload_start:payload_end],
            marker=bool(marker_and_type & _MARKER_BIT),
        )

    def __bytes__(self) -> bytes:
        marker_and_type = self.payload_type | _MARKER_BIT * self.marker
        header = _FIXED_HEADER.pack(_VERSION_2, marker_and_type, self.sequence_number, self.timestamp, self.ssrc)
        return header + self.payload
