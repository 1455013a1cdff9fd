"""Flow control, congestion control and retransmission for a sender whose packets are acknowledged."""

import math
from collections import deque
from typing import NamedTuple

from melwire.rtp.jitter_buffer import MAX_MISORDER
from melwire.rtp.packet import SEQUENCE_MODULUS, subtract_serial
from melwire.rtp.results_channel import Acknowledgement

MAX_WINDOW_PACKETS = MAX_MISORDER // 2  # sent but not delivered; this many fit the receiver's socket buffer
MIN_CONGESTION_WINDOW_PACKETS = 8
BASE_RTO_SECONDS = 0.1
RTO_ROUND_TRIPS = 2
RTO_BACKOFF = 1.5
MAX_RTO_MULTIPLIER = 8.0
ROUND_TRIP_SMOOTHING = 0.25  # the weight of a new sample


class InFlightPacket(NamedTuple):
    datagram: bytes
    send_time: float
    is_retransmission: bool


class SendWindow:
    """Packets are indexed from 0, in the order of `unsent`. `round_trip_seconds` is the initial estimate."""

    def __init__(self, first_sequence_number: int, round_trip_seconds: float) -> None:
        self.unsent: deque[bytes] = deque()
        self.sent_count = 0
        self.delivered_count = 0  # acknowledged cumulatively
        self.has_acknowledged_packet = False
        self._first_sequence_number = first_sequence_number
        self._round_trip_seconds = round_trip_seconds
        self._in_flight: dict[int, InFlightPacket] = {}  # by index, in the order of their send times
        self._congestion_window = MIN_CONGESTION_WINDOW_PACKETS
        self._rto_multiplier = 1.0
        self._last_backoff_time = -math.inf

    @property
    def is_drained(self) -> bool:
        return not self.unsent and self.delivered_count == self.sent_count

    @property
    def retransmit_time(self) -> float:
        """When the retransmission timeout (RTO) of the oldest packet in flight expires."""
        oldest = next(iter(self._in_flight.values()), None)
        rto_seconds = (BASE_RTO_SECONDS + RTO_ROUND_TRIPS * self._round_trip_seconds) * self._rto_multiplier
        return oldest.send_time + rto_seconds if oldest else math.inf

    def take_retransmissions(self, now: float) -> list[bytes]:
        """Return the datagrams whose RTO has expired, and record them as sent at `now`."""
        datagrams: list[bytes] = []
        is_new_loss_event = False
        while len(datagrams) < len(self._in_flight) and now >= self.retransmit_time:
            index = next(iter(self._in_flight))
            expired = self._in_flight.pop(index)
            self._in_flight[index] = InFlightPacket(expired.datagram, now, is_retransmission=True)
            datagrams.append(expired.datagram)
            is_new_loss_event |= expired.send_time >= self._last_backoff_time  # one backoff for each window of losses
        if is_new_loss_event:
            self._congestion_window = max(MIN_CONGESTION_WINDOW_PACKETS, self._congestion_window // 2)
            self._rto_multiplier = min(self._rto_multiplier * RTO_BACKOFF, MAX_RTO_MULTIPLIER)
            self._last_backoff_time = now
        return datagrams

    def take_unsent(self, now: float) -> list[bytes]:
        """Return the unsent datagrams that the window allows, and record them as sent at `now`."""
        usable_window = min(
            self._congestion_window - len(self._in_flight),
            self.delivered_count + MAX_WINDOW_PACKETS - self.sent_count,
        )
        datagrams = [self.unsent.popleft() for _ in range(min(len(self.unsent), usable_window))]
        for datagram in datagrams:
            self._in_flight[self.sent_count] = InFlightPacket(datagram, now, is_retransmission=False)
            self.sent_count += 1
        return datagrams

    def record_acknowledgement(self, acknowledgement: Acknowledgement, now: float) -> None:
        delivered_count = min(self._get_index(acknowledgement.next), self.sent_count)
        indices = [*range(self.delivered_count, delivered_count), *map(self._get_index, acknowledgement.held)]
        self.delivered_count = max(self.delivered_count, delivered_count)
        for packet in filter(None, [self._in_flight.pop(index, None) for index in indices]):
            self.has_acknowledged_packet = True
            if not packet.is_retransmission:  # Karn's algorithm: otherwise the round-trip sample is ambiguous
                self._round_trip_seconds += ROUND_TRIP_SMOOTHING * (now - packet.send_time - self._round_trip_seconds)
                self._congestion_window = min(self._congestion_window + 1, MAX_WINDOW_PACKETS)
                self._rto_multiplier = 1.0

    def _get_index(self, sequence_number: int) -> int:
        next_to_deliver = self._first_sequence_number + self.delivered_count
        return self.delivered_count + subtract_serial(sequence_number, next_to_deliver, SEQUENCE_MODULUS)
