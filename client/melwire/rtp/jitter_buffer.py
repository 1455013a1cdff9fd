"""Reorders packets, and declares a missing one lost after a timeout."""

import heapq
import math
from collections import deque

from melwire.rtp.packet import SEQUENCE_MODULUS, RtpPacket, subtract_serial
from melwire.rtp.results_channel import Acknowledgement
from melwire.rtp.sdp import SessionDescription
from melwire.rtp.statistics import RtpEvent, RtpEventCounts

MAX_BUFFERED_PACKETS = 2048
MAX_MISORDER = 256  # a packet further than this from the highest sequence number is on probation until its successor
MAX_DROPOUT = 3000  # a longer jump is a restart of the sender, not a loss (RFC 3550, A.1)


class JitterBuffer:
    """In-order packets are delivered without delay. A missing packet is declared lost after `timeout_seconds`.

    Sequence numbers in this class are extended: they continue past 16 bits. Times are in seconds.
    """

    def __init__(self, event_counts: RtpEventCounts, description: SessionDescription, timeout_seconds: float) -> None:
        self._event_counts = event_counts
        self._timeout_seconds = timeout_seconds
        self._sender_retransmits = description.retransmit
        self._next_sequence = description.start.sequence_number if description.start else None
        self._highest_sequence = None if self._next_sequence is None else self._next_sequence - 1
        self._buffered: dict[int, tuple[float, RtpPacket]] = {}  # by sequence number, with the arrival time
        self._sequence_heap: list[int] = []  # the keys of `_buffered`
        self._lost_sequences: deque[int] = deque(maxlen=MAX_MISORDER)
        self._probation_packet: RtpPacket | None = None
        self._delivered_arrival_time = -math.inf  # of the packet that was delivered last

    def __len__(self) -> int:
        return len(self._buffered)

    def push_packet(self, packet: RtpPacket, now: float) -> None:
        if self._highest_sequence is None:
            self._highest_sequence = packet.sequence_number
        delta = subtract_serial(packet.sequence_number, self._highest_sequence, SEQUENCE_MODULUS)
        # A sender that retransmits never restarts, and exceeds real time, so a duplicate may arrive far behind.
        if delta > MAX_MISORDER or (delta < -MAX_MISORDER and not self._sender_retransmits):
            previous = self._probation_packet
            self._probation_packet = packet
            if previous is None or packet.sequence_number != (previous.sequence_number + 1) % SEQUENCE_MODULUS:
                self._event_counts[RtpEvent.STRAY_PACKET] += 1
                return
            forward_jump = (previous.sequence_number - self._highest_sequence) % SEQUENCE_MODULUS
            self._insert_packet(self._highest_sequence + forward_jump, previous, now)
            delta = subtract_serial(packet.sequence_number, self._highest_sequence, SEQUENCE_MODULUS)
        self._probation_packet = None
        self._insert_packet(self._highest_sequence + delta, packet, now)

    @property
    def delivery_time(self) -> float:
        """When `pop_packet` will next return a packet, if no other arrives."""
        if not self._sequence_heap:
            return math.inf
        if self._sequence_heap[0] == self._next_sequence:
            return -math.inf
        # While earlier packets still arrive, one that is far ahead has a corrupt number, and must not make them late.
        arrival_time, _ = self._buffered[self._sequence_heap[0]]
        return max(arrival_time, self._delivered_arrival_time) + self._timeout_seconds

    def pop_packet(self, now: float) -> tuple[RtpPacket, int] | None:
        """The next packet, and the number of packets lost immediately before it. An infinite `now` drains."""
        if not self._sequence_heap or now < self.delivery_time:
            return None
        sequence = heapq.heappop(self._sequence_heap)
        lost_count = 0 if self._next_sequence is None else sequence - self._next_sequence
        if lost_count <= MAX_DROPOUT:
            self._event_counts[RtpEvent.LOST_PACKET] += lost_count
        self._lost_sequences.extend(range(sequence - min(lost_count, MAX_MISORDER), sequence))
        self._delivered_arrival_time, packet = self._buffered.pop(sequence)
        self._next_sequence = sequence + 1
        return packet, lost_count

    def build_acknowledgement(self) -> Acknowledgement:
        return Acknowledgement(
            next=(self._next_sequence or 0) % SEQUENCE_MODULUS,
            held=[sequence % SEQUENCE_MODULUS for sequence in sorted(self._buffered)],
        )

    def _insert_packet(self, sequence: int, packet: RtpPacket, now: float) -> None:
        assert self._highest_sequence is not None
        if sequence in self._buffered or (self._next_sequence is not None and sequence < self._next_sequence):
            is_late = sequence in self._lost_sequences
            self._event_counts[RtpEvent.LATE_PACKET if is_late else RtpEvent.DUPLICATE_PACKET] += 1
        elif len(self._buffered) >= MAX_BUFFERED_PACKETS and sequence != self._next_sequence:
            self._event_counts[RtpEvent.OVERFLOW_PACKET] += 1
        else:
            self._event_counts[RtpEvent.REORDERED_PACKET] += sequence < self._highest_sequence
            self._highest_sequence = max(self._highest_sequence, sequence)
            self._buffered[sequence] = (now, packet)
            heapq.heappush(self._sequence_heap, sequence)
