"""Helpers that build packets and read captures with `melwire.rtp`."""

from contextlib import closing
from typing import NamedTuple

from melwire import profiles, wire
from melwire.recordings import open_recording
from melwire.rtp.packet import RtpPacket
from melwire.rtp.packetizer import Packetizer
from melwire.rtp.sdp import PayloadFormat, SessionDescription, StreamStart
from support.rtp import PAIR_TICKS

DESCRIPTION = SessionDescription(formats=(PayloadFormat(96, 16000),))
ZERO_START = StreamStart(ssrc=7, sequence_number=0, timestamp=0)
PAIR = bytes.fromhex("81 30 10 85 71 80 24 ca c2 34 0e 08")  # has a valid CRC


class Talkspurt(NamedTuple):
    first_frame: int
    payload: bytes
    end_frame: int  # of the gap message that follows


def build_packet(sequence_number, pair_index, payload, marker=False):
    """The timestamp is that of the stream's pair number `pair_index`."""
    return RtpPacket(
        payload_type=96,
        sequence_number=sequence_number % 2**16,
        timestamp=PAIR_TICKS * pair_index % 2**32,
        ssrc=ZERO_START.ssrc,
        payload=payload,
        marker=marker,
    )


def packetize_talkspurts(talkspurts, description=DESCRIPTION, start=ZERO_START, uses_dtx=True):
    packetizer = Packetizer(description, start, uses_dtx=uses_dtx)
    packets = []
    for first_frame, payload, end_frame in talkspurts:
        packets += packetizer.push_message(wire.build_frames_message(first_frame, payload))
        packets += packetizer.push_message(wire.build_gap_message(end_frame))
    return packets


def read_capture(source, custom_profiles=()):
    """Return the profile, the payload and the warnings."""
    with closing(open_recording(source)) as recording:
        (profile,) = recording.list_offers(lambda rate: [profiles.choose_profile("es201108", rate, custom_profiles)])
        payload = b"".join(message.frames.payload for message in recording.iter_messages(profile))
        return profile, payload, recording.warnings
