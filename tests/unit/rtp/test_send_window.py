import heapq
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from melwire.rtp.jitter_buffer import JitterBuffer
from melwire.rtp.packet import RtpPacket
from melwire.rtp.send_window import SendWindow
from melwire.rtp.statistics import RtpEventCounts
from support.rtp_packets import DESCRIPTION, PAIR, ZERO_START, build_packet

FIRST_SEQUENCE_NUMBER = 64000  # wraps around during the test
PACKET_COUNT = 3000
MAX_DELAY_SECONDS = 0.02
DUPLICATE_DELAY_SECONDS = 2


@pytest.mark.parametrize("loss_rate", [0, 0.05, 0.4])
def test_every_packet_is_delivered_once_despite_loss_and_late_duplicates(loss_rate):
    rng = random.Random(0)
    window = SendWindow(FIRST_SEQUENCE_NUMBER, round_trip_seconds=MAX_DELAY_SECONDS)
    description = replace(
        DESCRIPTION, start=ZERO_START._replace(sequence_number=FIRST_SEQUENCE_NUMBER), retransmit=True
    )
    jitter_buffer = JitterBuffer(RtpEventCounts(), description, timeout_seconds=math.inf)
    packets = [build_packet(FIRST_SEQUENCE_NUMBER + index, index, PAIR) for index in range(PACKET_COUNT)]
    window.unsent.extend(map(bytes, packets))
    in_transit = []  # a heap, by arrival time
    deliveries = []
    transmission_count = 0
    for now in np.arange(0, 600, 0.01):
        for datagram in window.take_retransmissions(now) + window.take_unsent(now):
            transmission_count += 1
            for delay_seconds in (rng.uniform(0, MAX_DELAY_SECONDS), DUPLICATE_DELAY_SECONDS):
                if rng.random() >= loss_rate:
                    heapq.heappush(in_transit, (now + delay_seconds, transmission_count, datagram))
        while in_transit and in_transit[0][0] <= now:
            *_, datagram = heapq.heappop(in_transit)
            jitter_buffer.push_packet(RtpPacket.from_bytes(datagram), now)
        while delivery := jitter_buffer.pop_packet(now):
            deliveries.append(delivery)
        window.record_acknowledgement(jitter_buffer.build_acknowledgement(), now)
        if window.delivered_count == PACKET_COUNT and not in_transit:
            break
    assert deliveries == [(packet, 0) for packet in packets]
    assert len(jitter_buffer) == 0
    assert transmission_count <= PACKET_COUNT / (1 - loss_rate) * 1.05
