from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire.errors import ProtocolError, StreamError, UnsupportedError
from melwire.rtp.sdp import PayloadFormat, SessionDescription, StreamStart
from support.rtp import build_offer


def test_parameters_are_parsed():
    text = "v=0\nm=audio 49120 RTP/AVP 101\na=rtpmap:101 dsr-es201108/8000\na=maxptime:40"
    description = SessionDescription.from_text(text)
    assert description.formats == (PayloadFormat(101, 8000),)
    assert (description.port, description.ptime_ms, description.maxptime_ms) == (49120, 20, 40)


def test_missing_parameters_get_the_rfc_defaults():
    description = SessionDescription.from_text(build_offer(rate_suffix=""))
    assert (description.formats[0].rate, description.ptime_ms, description.maxptime_ms) == (8000, 20, 80)


def test_ptime_is_rounded_down_and_limited_by_maxptime():
    assert SessionDescription.from_text(build_offer("a=ptime:70")).ptime_ms == 60
    assert SessionDescription.from_text(build_offer("a=ptime:200", "a=maxptime:100")).ptime_ms == 100


def test_other_media_are_rejected_in_their_original_order():
    video_line = "m=video 5000 RTP/AVP 31\r\n"
    pcmu_line = "m=audio 5002 RTP/AVP 0\r\n"
    offer = build_offer().replace("m=audio", video_line + "m=audio") + pcmu_line
    answer_lines = str(SessionDescription.from_text(offer)).splitlines()
    assert [line for line in answer_lines if line.startswith("m=")] == [
        "m=video 0 RTP/AVP 31",
        "m=audio 9 RTP/AVP 101",
        "m=audio 0 RTP/AVP 0",
    ]


def test_extension_attributes_round_trip_under_their_wire_names():
    description = SessionDescription(
        formats=(PayloadFormat(96, 16000, "abc"), PayloadFormat(97, 8000)),
        address="::1",
        port=5004,
        ptime_ms=40,
        maxptime_ms=100,
        direction="recvonly",
        start=StreamStart(ssrc=1, sequence_number=2, timestamp=3),
        retransmit=True,
        conceal=False,
        open_json='{"a":"b c"}',
        results_url="ws://h",
    )
    assert SessionDescription.from_text(str(description)) == description
    assert [line for line in str(description).splitlines() if line.startswith("a=melwire-")] == [
        "a=melwire-codebooks:96 abc",
        "a=melwire-start:1 2 3",
        "a=melwire-resend:yes",
        "a=melwire-conceal:no",
        'a=melwire-stream:{"a":"b c"}',
        "a=melwire-results:ws://h",
    ]


@pytest.mark.parametrize(
    ("text", "error_type", "cause"),
    [
        ("", ProtocolError, "not SDP"),
        ("v=0\nm=audio", ProtocolError, "m= line"),
        (build_offer().replace("dsr-es201108", "PCMU"), UnsupportedError, "no audio"),
        (build_offer().replace("RTP/AVP", "RTP/SAVP"), UnsupportedError, "no audio"),
        (build_offer().replace("101", "128"), ProtocolError, "payload type"),
        (build_offer(rate_suffix="/fast"), ProtocolError, "the rate"),
        (build_offer("a=maxptime:10"), UnsupportedError, "maxptime"),
        (build_offer("a=melwire-start:1 65536 1"), ProtocolError, "sequence"),
    ],
)
def test_invalid_sdp_is_rejected_with_the_cause(text, error_type, cause):
    with pytest.raises(error_type, match=cause):
        SessionDescription.from_text(text)


@given(offset=st.integers(0, 160), deleted_count=st.integers(0, 5), inserted_text=st.text(max_size=6))
def test_corrupt_sdp_is_rejected_or_round_trips(offset, deleted_count, inserted_text):
    offer = build_offer("a=ptime:40", "a=melwire-start:1 2 3")
    with suppress(StreamError):
        description = SessionDescription.from_text(offer[:offset] + inserted_text + offer[offset + deleted_count :])
        assert SessionDescription.from_text(str(description)).formats == description.formats
