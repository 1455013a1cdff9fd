"""The RFC 3557 payload format: which profile it carries, and which payloads are valid."""

from typing import TypeIs

from melwire.errors import ProtocolError
from melwire.profiles import Profile, rfc3557
from melwire.profiles.es201108 import Es201108Profile
from melwire.profiles.rfc3557 import NULL_PAIR, PAIR_BYTES
from melwire.rtp.packet import RtpPacket

PROFILE_NAME = "es201108"
PAIR_MS = 20
MAX_PACKET_PAIRS = 120  # fits the Ethernet MTU
# As a whole payload, this ends a talkspurt whose last frame is a repeat that only completes its pair.
ODD_END_PAYLOAD = 2 * NULL_PAIR


def is_rtp_profile(profile: Profile) -> TypeIs[Es201108Profile]:
    return profile.name == PROFILE_NAME


def parse_packet(datagram: bytes) -> RtpPacket:
    """Parse an RTP packet, and require a payload of whole frame pairs."""
    packet = RtpPacket.from_bytes(datagram)
    payload_bytes = len(packet.payload)
    if payload_bytes % PAIR_BYTES or payload_bytes > MAX_PACKET_PAIRS * PAIR_BYTES:
        raise ProtocolError(f"a payload of {payload_bytes} bytes is not 0 to {MAX_PACKET_PAIRS} whole frame pairs")
    return packet


def has_valid_pairs(packet: RtpPacket) -> bool:
    """Whether `packet` has at least one frame pair, and every pair passes its CRC."""
    _, crc_passed = rfc3557.unpack_pairs(packet.payload)
    return bool(packet.payload) and bool(crc_passed.all())
