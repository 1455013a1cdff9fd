"""The depacketizer and its concealer, behind a jitter buffer."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire.profiles import rfc3557
from melwire.profiles.rfc3557 import NULL_PAIR, PAIR_BYTES, PAIR_FRAMES
from melwire.rtp.depacketizer import Depacketizer
from melwire.rtp.jitter_buffer import JitterBuffer
from melwire.rtp.sdp import StreamStart
from melwire.rtp.statistics import RtpEvent, RtpEventCounts
from support.rtp import PAIR_TICKS, PROFILE, encode_sample_pairs
from support.rtp_packets import DESCRIPTION, PAIR, Talkspurt, build_packet, packetize_talkspurts

SPEECH_PAIRS = encode_sample_pairs()[20:]


def depacketize_packets(packets, description=DESCRIPTION):
    """Return the talkspurts and the event counts."""
    event_counts = RtpEventCounts()
    jitter_buffer = JitterBuffer(event_counts, description, timeout_seconds=math.inf)
    depacketizer = Depacketizer(PROFILE, description, event_counts)
    for packet in packets:
        jitter_buffer.push_packet(packet, now=0)
    while delivery := jitter_buffer.pop_packet(math.inf):
        depacketizer.push_packet(*delivery)
    depacketizer.end_talkspurt()

    talkspurts = []
    payload = b""
    for message in depacketizer.pop_messages():
        if not payload:
            assert message.HasField("frames")
            first_frame = message.frames.first_frame
        if message.HasField("gap"):
            talkspurts.append(Talkspurt(first_frame, payload, message.gap.from_frame))
            payload = b""
        else:
            assert message.frames.first_frame == first_frame + PROFILE.count_frames(payload)
            payload += message.frames.payload
    assert not payload
    return talkspurts, event_counts


def unpack_indices(payload):
    return rfc3557.unpack_pairs(payload)[0]


def corrupt_pair(pair):
    return bytes([pair[0] ^ 1]) + pair[1:]


@given(
    frame_counts=st.lists(st.tuples(st.sampled_from([0, 1, 2, 77, 10**8]), st.integers(1, 40)), min_size=1, max_size=4),
    ptime_ms=st.sampled_from([20, 40, 80, 200]),
    rng=st.randoms(),
)
def test_stream_round_trips_with_reordering_duplicates_and_wraparound(frame_counts, ptime_ms, rng):
    speech_indices = unpack_indices(b"".join(SPEECH_PAIRS))
    expected = []
    end_frame = 0
    for silence_frames, speech_frames in frame_counts:
        first_frame = end_frame + silence_frames
        end_frame = first_frame + speech_frames
        expected.append(Talkspurt(first_frame, rfc3557.pack_pairs(speech_indices[:speech_frames]), end_frame))
    start = StreamStart(ssrc=7, sequence_number=65530, timestamp=2**32 - 1000)
    description = replace(DESCRIPTION, ptime_ms=ptime_ms, maxptime_ms=200, start=start)
    packets = packetize_talkspurts(expected, description, start)
    packets += rng.choices(packets, k=5)
    actual, event_counts = depacketize_packets(rng.sample(packets, len(packets)), description)
    assert actual == expected
    assert event_counts[RtpEvent.DUPLICATE_PACKET] == 5
    assert event_counts[RtpEvent.LOST_PACKET] == 0
    assert event_counts[RtpEvent.MARKER] == len(expected)


def test_lost_pairs_are_concealed_by_the_nearest_valid_frame():
    """Clause 7's rule, for ten frames of which 2 to 7 are lost."""
    packets = [build_packet(0, 0, SPEECH_PAIRS[0]), build_packet(4, 4, SPEECH_PAIRS[4])]
    expected_indices = unpack_indices(b"".join(SPEECH_PAIRS[:5]))[[0, 1, 1, 1, 1, 8, 8, 8, 8, 9]]
    talkspurts, event_counts = depacketize_packets(packets)
    assert talkspurts == [(0, rfc3557.pack_pairs(expected_indices), 10)]
    assert +event_counts == {RtpEvent.LOST_PACKET: 3, RtpEvent.LOST_PAIR: 3, RtpEvent.CONCEALED_PAIR: 3}


def test_without_concealment_lost_pairs_become_null_pairs():
    packets = [build_packet(0, 0, PAIR), build_packet(2, 2, PAIR)]
    talkspurts, _ = depacketize_packets(packets, replace(DESCRIPTION, conceal=False))
    assert talkspurts == [(0, PAIR + NULL_PAIR + PAIR, 6)]


@pytest.mark.parametrize(
    ("second_packet", "lost_count"),
    [
        pytest.param(build_packet(1, 10, PAIR), 0, id="timestamp jump"),
        pytest.param(build_packet(1, 1, NULL_PAIR * 9 + PAIR), 0, id="null pairs"),
        pytest.param(build_packet(4, 10, PAIR, marker=True), 3, id="marker after lost null pairs"),
        pytest.param(build_packet(2, 10, PAIR), 1, id="jump longer than the lost packet"),
    ],
)
def test_silence_is_not_concealed(second_packet, lost_count):
    talkspurts, event_counts = depacketize_packets([build_packet(0, 0, PAIR), second_packet])
    assert talkspurts == [(0, PAIR, 2), (20, PAIR, 22)]
    assert event_counts[RtpEvent.SILENCE] == 1
    assert event_counts[RtpEvent.LOST_PACKET] == lost_count
    assert event_counts[RtpEvent.CONCEALED_PAIR] == 0


def test_long_loss_and_maximal_timestamp_jump_use_bounded_memory():
    last_index = 2**31 // PAIR_TICKS - 1
    packets = [
        build_packet(0, 0, PAIR),
        build_packet(200, 200, PAIR),
        build_packet(30000, last_index, PAIR),
        build_packet(30001, last_index + 1, PAIR),
    ]
    depacketize_packets(packets[:1])  # loads the kernels
    tracemalloc.start()
    talkspurts, _ = depacketize_packets(packets)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert talkspurts == [(0, PAIR, 2), (400, PAIR, 402), (2 * last_index, PAIR * 2, 2 * last_index + 4)]
    assert peak_bytes < 200_000


def test_backwards_timestamp_loses_no_frames():
    packets = [build_packet(0, 500, PAIR), build_packet(1, 3, PAIR), build_packet(2, 4, PAIR)]
    talkspurts, event_counts = depacketize_packets(packets)
    assert talkspurts == [(0, PAIR * 3, 6)]
    assert event_counts[RtpEvent.TIMESTAMP_BACKWARDS] == 1


def test_consistency_is_checked_only_next_to_a_crc_failure():
    extremes = [[select(codebook[:, 0]) for codebook in PROFILE.codebooks] for select in (np.argmin, np.argmax)]
    inconsistent = rfc3557.pack_pairs(np.array(extremes, np.uint8))
    consistent = rfc3557.pack_pairs(unpack_indices(PAIR)[:1])

    around_loss = [build_packet(0, 0, consistent + inconsistent), build_packet(2, 3, inconsistent + consistent)]
    talkspurts, _ = depacketize_packets(around_loss)
    assert talkspurts[0].payload[PAIR_BYTES : 2 * PAIR_BYTES] == inconsistent

    before_failure = inconsistent + consistent + inconsistent
    after_failure = inconsistent + inconsistent + consistent + inconsistent
    payload = before_failure + corrupt_pair(consistent) + after_failure
    talkspurts, event_counts = depacketize_packets([build_packet(0, 0, payload)])
    assert talkspurts == [(0, inconsistent + consistent * 6 + inconsistent, 16)]
    assert event_counts[RtpEvent.BAD_CRC_PAIR] == 1
    assert event_counts[RtpEvent.INCONSISTENT_PAIR] == 3
    assert event_counts[RtpEvent.CONCEALED_PAIR] == 4


def test_stream_without_a_valid_pair_produces_no_message():
    talkspurts, _ = depacketize_packets([build_packet(index, index, corrupt_pair(PAIR)) for index in range(70)])
    assert talkspurts == []


def test_loss_is_reported_once_with_the_commit_that_covers_it():
    depacketizer = Depacketizer(PROFILE, DESCRIPTION, RtpEventCounts())
    depacketizer.push_packet(build_packet(0, 0, PAIR), lost_packet_count=0)
    depacketizer.push_packet(build_packet(2, 100, PAIR), lost_packet_count=1)
    assert [depacketizer.pop_warnings(frame) for frame in (100, 300, 400)] == [[], ["packets_lost"], []]


PAYLOADS = st.lists(st.sampled_from([PAIR, NULL_PAIR, corrupt_pair(PAIR)]), max_size=5).map(b"".join)


@given(steps=st.lists(st.tuples(st.integers(-2, 60), st.integers(-9, 300), PAYLOADS)))
def test_arbitrary_packets_produce_a_valid_stream(steps):
    packets = []
    sequence_number = 0
    timestamp = 0
    for sequence_step, time_step, payload in steps:
        sequence_number += sequence_step
        timestamp += 53 * time_step  # not aligned to frames
        packet = build_packet(sequence_number, 0, payload, marker=sequence_step == 9)
        packets.append(replace(packet, timestamp=timestamp % 2**32))
    talkspurts, _ = depacketize_packets(packets)
    previous_end_frame = 0
    for first_frame, payload, end_frame in talkspurts:
        assert first_frame >= previous_end_frame
        assert 0 <= first_frame + PROFILE.count_frames(payload) - end_frame < PAIR_FRAMES
        assert rfc3557.unpack_pairs(payload)[1].all()
        assert not rfc3557.find_null_pairs(payload).any()
        previous_end_frame = end_frame
