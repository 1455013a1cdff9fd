import math
from dataclasses import replace

from melwire.rtp.jitter_buffer import MAX_BUFFERED_PACKETS, JitterBuffer
from melwire.rtp.results_channel import Acknowledgement
from melwire.rtp.statistics import RtpEvent, RtpEventCounts
from support.rtp_packets import DESCRIPTION, PAIR, ZERO_START, build_packet


def test_missing_packet_is_declared_lost_after_the_timeout():
    event_counts = RtpEventCounts()
    jitter_buffer = JitterBuffer(event_counts, replace(DESCRIPTION, start=ZERO_START), timeout_seconds=0.5)
    for sequence_number in (0, 2, 4, 3):
        jitter_buffer.push_packet(build_packet(sequence_number, sequence_number, PAIR), now=10)
    assert jitter_buffer.pop_packet(now=10) == (build_packet(0, 0, PAIR), 0)
    assert jitter_buffer.pop_packet(now=10.4) is None
    assert jitter_buffer.build_acknowledgement() == Acknowledgement(next=1, held=[2, 3, 4])
    lost_counts = [jitter_buffer.pop_packet(now=10.5)[1] for _ in range(3)]
    assert lost_counts == [1, 0, 0]

    jitter_buffer.push_packet(build_packet(1, 1, PAIR), now=11)
    jitter_buffer.push_packet(build_packet(9000, 1, PAIR), now=11)
    assert jitter_buffer.pop_packet(now=99) is None
    assert +event_counts == {
        RtpEvent.REORDERED_PACKET: 1,
        RtpEvent.LOST_PACKET: 1,
        RtpEvent.LATE_PACKET: 1,
        RtpEvent.STRAY_PACKET: 1,
    }


def test_packets_beyond_the_capacity_are_dropped():
    event_counts = RtpEventCounts()
    jitter_buffer = JitterBuffer(event_counts, DESCRIPTION, timeout_seconds=math.inf)
    for sequence_number in range(MAX_BUFFERED_PACKETS + 10):
        jitter_buffer.push_packet(build_packet(sequence_number, 0, PAIR), now=0)
    assert len(jitter_buffer) == MAX_BUFFERED_PACKETS
    assert event_counts[RtpEvent.OVERFLOW_PACKET] == 10
