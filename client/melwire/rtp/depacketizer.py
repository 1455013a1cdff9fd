"""Converts ordered RTP packets to a stream's frames and gaps, and distinguishes silence from packet loss."""

import math

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.profiles import rfc3557
from melwire.profiles.es201108 import Es201108Profile
from melwire.profiles.rfc3557 import NULL_PAIR, PAIR_BYTES, PAIR_FRAMES
from melwire.rtp.concealer import Concealer
from melwire.rtp.packet import TIMESTAMP_MODULUS, RtpPacket, subtract_serial
from melwire.rtp.payload_format import ODD_END_PAYLOAD, PAIR_MS
from melwire.rtp.sdp import SessionDescription
from melwire.rtp.statistics import RtpEvent, RtpEventCounts
from melwire.v1 import speech_pb2 as pb

MAX_CONCEALED_PAIRS = 50  # consecutive; a longer loss ends the talkspurt
MESSAGE_FLUSH_BYTES = 250 * PAIR_BYTES
PAIR_PADDING_MASK = 0xF0  # in the last octet of a pair


class Depacketizer:
    """`first_frame` has the timestamp of `description.start`, or else that of the first packet."""

    def __init__(
        self,
        profile: Es201108Profile,
        description: SessionDescription,
        event_counts: RtpEventCounts,
        first_frame: int = 0,
    ) -> None:
        self._profile = profile
        self._description = description
        self._event_counts = event_counts
        self._ticks_per_frame = profile.rate // FRAMES_PER_SECOND
        self._last_timestamp = description.start.timestamp if description.start else None
        self._extended_timestamp = first_frame * self._ticks_per_frame  # unwrapped, and 0 at the stream's frame 0
        self._next_frame = first_frame  # after the last frame that was received, valid or not
        self._emitted_until = first_frame
        self._talkspurt_start = first_frame
        self._concealer: Concealer | None = None  # during a talkspurt
        self._messages: list[pb.ClientMessage] = []
        # The range of frames with a loss or a CRC failure that no warning has reported yet.
        self._first_loss_frame = math.inf
        self._last_loss_frame = -math.inf

    @property
    def in_talkspurt(self) -> bool:
        return self._concealer is not None

    def push_packet(self, packet: RtpPacket, lost_packet_count: int) -> None:
        """`lost_packet_count` packets were lost immediately before `packet`."""
        payload = packet.payload
        frame = self._convert_timestamp_to_frame(packet.timestamp)
        crc_results: list[bool] = rfc3557.unpack_pairs(payload)[1].tolist()
        pair_count = len(crc_results)
        maxptime_pairs = self._description.maxptime_ms // PAIR_MS
        if lost_packet_count or not all(crc_results):
            self._first_loss_frame = min(self._first_loss_frame, frame)
            self._last_loss_frame = frame
        self._event_counts[RtpEvent.MARKER] += packet.marker
        self._event_counts[RtpEvent.OVERLONG_PACKET] += pair_count > maxptime_pairs

        missing_pairs = max(0, frame - self._next_frame) // PAIR_FRAMES
        max_lost_pairs = lost_packet_count * max(maxptime_pairs, pair_count)
        if self._concealer and lost_packet_count and not packet.marker and missing_pairs <= max_lost_pairs:
            self._event_counts[RtpEvent.LOST_PAIR] += missing_pairs
            self._concealer.add_erasures(missing_pairs)
            self._next_frame += PAIR_FRAMES * missing_pairs
            self._end_talkspurt_after_long_loss()
        elif missing_pairs or (lost_packet_count and packet.marker):
            self._start_silence()
        elif self._concealer and payload == ODD_END_PAYLOAD:
            self._start_silence(drop_last_frame=self._concealer.ends_with_repeated_frame)

        for index, crc_passed in enumerate(crc_results):
            pair = payload[index * PAIR_BYTES : (index + 1) * PAIR_BYTES]
            self._push_pair(pair, crc_passed, frame + PAIR_FRAMES * index)
        if self._concealer and len(self._concealer.output) >= MESSAGE_FLUSH_BYTES:
            self._emit_frames()

    def end_talkspurt(self, *, conceal_trailing: bool = True, drop_last_frame: bool = False) -> None:
        if self._concealer is None:
            return
        self._concealer.flush(conceal_trailing=conceal_trailing)
        self._emit_frames()
        self._concealer = None
        self._next_frame = self._emitted_until - drop_last_frame
        if self._emitted_until > self._talkspurt_start:
            self._messages.append(wire.build_gap_message(self._next_frame))

    def pop_messages(self) -> list[pb.ClientMessage]:
        self._emit_frames()
        messages = self._messages
        self._messages = []
        return messages

    def pop_warnings(self, until_frame: float) -> list[str]:
        """Report a loss or a CRC failure up to `until_frame`, once."""
        if self._first_loss_frame > until_frame or self._first_loss_frame == math.inf:
            return []
        self._first_loss_frame = until_frame + 1 if self._last_loss_frame > until_frame else math.inf
        return ["packets_lost"]

    def _convert_timestamp_to_frame(self, timestamp: int) -> int:
        """Advance the extended timestamp, and return the nearest frame. Call it once for each packet, in order."""
        if self._last_timestamp is not None:
            self._extended_timestamp += subtract_serial(timestamp, self._last_timestamp, TIMESTAMP_MODULUS)
        self._last_timestamp = timestamp
        if self._extended_timestamp < (self._next_frame - 1) * self._ticks_per_frame:
            self._event_counts[RtpEvent.TIMESTAMP_BACKWARDS] += 1
            self._extended_timestamp = self._next_frame * self._ticks_per_frame
        return (self._extended_timestamp + self._ticks_per_frame // 2) // self._ticks_per_frame

    def _push_pair(self, pair: bytes, crc_passed: bool, frame: int) -> None:
        if pair == NULL_PAIR:
            self._event_counts[RtpEvent.NULL_PAIR] += 1
            self._start_silence()
            return
        if self._concealer is None:
            self._concealer = Concealer(self._profile, self._event_counts, enabled=self._description.conceal)
            self._next_frame = max(frame, self._next_frame)
            self._talkspurt_start = self._next_frame
            self._emitted_until = self._next_frame
        self._event_counts[RtpEvent.BAD_PADDING_PAIR] += bool(pair[-1] & PAIR_PADDING_MASK)
        self._concealer.push_pair(pair, crc_passed)
        self._next_frame += PAIR_FRAMES
        self._end_talkspurt_after_long_loss()

    def _end_talkspurt_after_long_loss(self) -> None:
        if self._concealer and self._concealer.erasure_count > MAX_CONCEALED_PAIRS:
            self.end_talkspurt(conceal_trailing=False)

    def _start_silence(self, *, drop_last_frame: bool = False) -> None:
        self._event_counts[RtpEvent.SILENCE] += self.in_talkspurt
        self.end_talkspurt(drop_last_frame=drop_last_frame)

    def _emit_frames(self) -> None:
        if self._concealer and (payload := bytes(self._concealer.output)):
            self._messages.append(wire.build_frames_message(self._emitted_until, payload))
            self._emitted_until += self._profile.count_frames(payload)
            self._concealer.output.clear()
