"""Converts a stream's frames and gaps to RTP packets."""

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import LimitError
from melwire.profiles.rfc3557 import NULL_PAIR, PAIR_BYTES, PAIR_FRAMES
from melwire.rtp.packet import SEQUENCE_MODULUS, TIMESTAMP_MODULUS, RtpPacket
from melwire.rtp.payload_format import ODD_END_PAYLOAD, PAIR_MS
from melwire.rtp.sdp import SessionDescription, StreamStart
from melwire.v1 import speech_pb2 as pb

MAX_SILENCE_FRAMES = 366 * 86400 * FRAMES_PER_SECOND
MAX_TIMESTAMP_STEP = TIMESTAMP_MODULUS // 4  # a receiver reads a step of half the modulus as negative


class Packetizer:
    """Uses the first format and the packet times of `description`. `first_frame` has the timestamp of `start`.

    With `uses_dtx`, the first packet of each talkspurt has the marker bit. Without it, only a packet that follows
    untransmitted frames does (RFC 3551, 4.1).
    """

    def __init__(
        self, description: SessionDescription, start: StreamStart, first_frame: int = 0, *, uses_dtx: bool
    ) -> None:
        self._payload_type = description.formats[0].payload_type
        self._ticks_per_frame = description.formats[0].rate // FRAMES_PER_SECOND
        self._packet_payload_bytes = description.ptime_ms // PAIR_MS * PAIR_BYTES
        self._odd_end_payload = ODD_END_PAYLOAD if description.maxptime_ms >= 2 * PAIR_MS else NULL_PAIR
        self._start = start
        self._first_frame = first_frame
        self._uses_dtx = uses_dtx
        self._next_sequence = start.sequence_number
        self._next_frame = first_frame  # the first that is not in a packet yet
        self._pending_payload = b""  # less than a full packet
        self._in_talkspurt = False
        self._next_marker = False

    def push_message(self, message: pb.ClientMessage) -> list[RtpPacket]:
        """Any message other than frames ends the talkspurt."""
        if not message.HasField("frames"):
            return self._end_talkspurt(message.gap.from_frame if message.HasField("gap") else None)
        packets = [] if self._in_talkspurt else self._start_talkspurt(message.frames.first_frame)
        payload = self._pending_payload + message.frames.payload
        step = self._packet_payload_bytes
        full_packet_bytes = len(payload) - len(payload) % step
        self._pending_payload = payload[full_packet_bytes:]
        for offset in range(0, full_packet_bytes, step):
            packets.append(self._build_speech_packet(payload[offset : offset + step]))
        return packets

    def _start_talkspurt(self, start_frame: int) -> list[RtpPacket]:
        """Return null pairs that divide a silence of many hours into steps of at most `MAX_TIMESTAMP_STEP`."""
        if start_frame - self._next_frame > MAX_SILENCE_FRAMES:
            raise LimitError("RTP cannot carry a silence of more than a year")
        step_frames = MAX_TIMESTAMP_STEP // self._ticks_per_frame
        null_pair_frames = range(self._next_frame + step_frames, start_frame, step_frames)
        self._next_marker = self._uses_dtx or start_frame > self._next_frame
        self._next_frame = start_frame
        self._in_talkspurt = True
        return [self._build_packet(frame, NULL_PAIR) for frame in null_pair_frames]

    def _end_talkspurt(self, end_frame: int | None) -> list[RtpPacket]:
        if not self._in_talkspurt:
            return []
        packets = [self._build_speech_packet(self._pending_payload)] if self._pending_payload else []
        self._pending_payload = b""
        self._in_talkspurt = False
        self._next_marker = False
        end_payload = self._odd_end_payload if end_frame == self._next_frame - 1 else NULL_PAIR
        return [*packets, self._build_packet(self._next_frame, end_payload)]

    def _build_speech_packet(self, payload: bytes) -> RtpPacket:
        packet = self._build_packet(self._next_frame, payload, marker=self._next_marker)
        self._next_frame += len(payload) // PAIR_BYTES * PAIR_FRAMES
        self._next_marker = False
        return packet

    def _build_packet(self, frame: int, payload: bytes, *, marker: bool = False) -> RtpPacket:
        packet = RtpPacket(
            payload_type=self._payload_type,
            sequence_number=self._next_sequence,
            timestamp=(self._start.timestamp + (frame - self._first_frame) * self._ticks_per_frame) % TIMESTAMP_MODULUS,
            ssrc=self._start.ssrc,
            payload=payload,
            marker=marker,
        )
        self._next_sequence = (self._next_sequence + 1) % SEQUENCE_MODULUS
        return packet
