import pytest

from melwire.errors import LimitError
from melwire.profiles.rfc3557 import NULL_PAIR
from melwire.rtp.sdp import PayloadFormat, SessionDescription, StreamStart
from support.rtp_packets import PAIR, packetize_talkspurts


@pytest.mark.parametrize(("rate", "pair_ticks"), [(8000, 160), (11000, 220), (16000, 320)])
def test_timestamps_markers_and_null_pairs_follow_rfc_3557(rate, pair_ticks):
    description = SessionDescription(formats=(PayloadFormat(96, rate),), ptime_ms=40)
    start = StreamStart(ssrc=7, sequence_number=65534, timestamp=2**32 - pair_ticks)
    packets = packetize_talkspurts([(0, PAIR * 3, 6), (100, PAIR * 2, 104)], description, start)
    assert [(packet.sequence_number, packet.timestamp, packet.marker, packet.payload) for packet in packets] == [
        (65534, 2**32 - pair_ticks, True, PAIR * 2),
        (65535, pair_ticks, False, PAIR),
        (0, 2 * pair_ticks, False, NULL_PAIR),
        (1, 49 * pair_ticks, True, PAIR * 2),
        (2, 51 * pair_ticks, False, NULL_PAIR),
    ]


def test_without_dtx_the_marker_is_set_only_after_untransmitted_frames():
    packets = packetize_talkspurts([(0, PAIR, 2), (2, PAIR, 4), (50, PAIR, 52)], uses_dtx=False)
    assert [packet.marker for packet in packets if any(packet.payload)] == [False, False, True]


def test_silence_longer_than_a_year_is_rejected():
    with pytest.raises(LimitError, match="silence"):
        packetize_talkspurts([(2**47, PAIR, 2**47 + 2)])
