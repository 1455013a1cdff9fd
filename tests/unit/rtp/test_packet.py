import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.rtp import RTP, RTPExtension

from melwire.errors import ProtocolError
from melwire.rtp.packet import RtpPacket
from melwire.rtp.payload_format import parse_packet
from support.rtp_packets import PAIR

# Derived from RFC 3550, 5.1: two CSRCs, an extension of one word, a frame pair and four octets of padding.
GOLDEN_HEADER = bytes.fromhex("b2 e0 fffe fffffec0 01020304  0000000a 0000000b  bede 0001 10ff0000")
GOLDEN_DATAGRAM = GOLDEN_HEADER + PAIR + b"\0\0\0\4"


def generate_unsigned(bit_count):
    return st.integers(0, 2**bit_count - 1)


def test_golden_packet_parses_and_serializes():
    packet = RtpPacket.from_bytes(GOLDEN_DATAGRAM)
    assert packet == RtpPacket(
        payload_type=96, sequence_number=65534, timestamp=4294966976, ssrc=0x01020304, payload=PAIR, marker=True
    )
    assert bytes(packet) == bytes.fromhex("80 e0 fffe fffffec0 01020304") + PAIR


def test_truncated_packet_is_rejected():
    for length in range(len(GOLDEN_DATAGRAM)):
        with pytest.raises(ProtocolError):
            parse_packet(GOLDEN_DATAGRAM[:length])


@given(
    packet=st.builds(
        RtpPacket,
        payload_type=generate_unsigned(7),
        sequence_number=generate_unsigned(16),
        timestamp=generate_unsigned(32),
        ssrc=generate_unsigned(32),
        payload=st.binary(max_size=48),
        marker=st.booleans(),
    ),
    csrcs=st.lists(generate_unsigned(32), max_size=15),
    extension_words=st.lists(generate_unsigned(32), max_size=15),
    padding_bytes=generate_unsigned(8),
)
def test_every_field_matches_scapy(packet, csrcs, extension_words, padding_bytes):
    scapy_fields = {
        "payload_type": packet.payload_type,
        "sequence": packet.sequence_number,
        "timestamp": packet.timestamp,
        "sourcesync": packet.ssrc,
        "marker": int(packet.marker),
    }
    assert bytes(packet) == bytes(RTP(**scapy_fields) / packet.payload)
    header = RTP(**scapy_fields, sync=csrcs, extension=bool(extension_words), padding=bool(padding_bytes))
    extension = bytes(RTPExtension(header=extension_words)) if extension_words else b""
    padding = bytes([padding_bytes] * padding_bytes)
    assert RtpPacket.from_bytes(bytes(header) + extension + packet.payload + padding) == packet
