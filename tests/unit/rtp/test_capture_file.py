"""Reading captures that Scapy wrote."""

import random
from contextlib import closing

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import CookedLinux, Dot1Q, Ether
from scapy.utils import wrpcap

from melwire import profiles
from melwire.errors import AudioError
from melwire.profiles import Tables
from melwire.recordings import open_recording
from melwire.rtp.capture_file import write_capture
from support.rtp import PAIR_TICKS, PROFILE, build_datagram, build_datagrams, build_offer, encode_sample_pairs
from support.rtp_packets import read_capture
from support.speech import SAMPLE

SPEECH_PAIRS = encode_sample_pairs()
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4 = IP(src="127.0.0.1", dst="127.0.0.1")


def write_scapy_capture(directory, datagrams, headers=ETHERNET / IPV4):
    path = directory / "scapy.pcap"
    wrpcap(str(path), [headers / UDP(sport=9, dport=9) / datagram for datagram in datagrams])
    return path


@pytest.mark.parametrize(
    "headers", [ETHERNET / Dot1Q() / IPV4, ETHERNET / IPv6(src="::1", dst="::1"), CookedLinux() / IPV4, IPV4]
)
def test_stream_is_found_among_other_traffic_on_each_link_type(tmp_path, headers):
    rng = random.Random(0)
    random_datagrams = [rng.randbytes(length) for length in range(1, 60)]
    other_rtp_stream = [build_datagram(index, 0, b"\x55" * 24, ssrc=8) for index in range(9)]
    stream = build_datagrams(SPEECH_PAIRS, first_sequence_number=65500, first_timestamp=2**32 - 999)
    path = write_scapy_capture(tmp_path, random_datagrams + other_rtp_stream + stream, headers)
    assert read_capture(path) == (PROFILE, b"".join(SPEECH_PAIRS), ())


@pytest.mark.parametrize("rate", [8000, 11000])
def test_without_sdp_the_rate_is_inferred_from_timestamps(tmp_path, rate):
    profile = profiles.shipped("es201108", rate)
    pairs = encode_sample_pairs(profile)[:250]
    packet_ticks = rate // 25  # two pairs
    datagrams = [
        build_datagram(index, index * packet_ticks, pairs[2 * index] + pairs[2 * index + 1]) for index in range(125)
    ]
    assert read_capture(write_scapy_capture(tmp_path, datagrams)) == (profile, b"".join(pairs), ())


def test_other_codebooks_are_never_mistaken_for_the_shipped_ones(tmp_path):
    permute = np.random.default_rng(0).permutation
    arrays = {name: permute(array) if "codebook" in name else array for name, array in PROFILE.tables.arrays.items()}
    other_profile = profiles.from_tables(Tables("es201108", 16000, {**arrays, "etsi": np.array(1)}))
    pairs = encode_sample_pairs(other_profile)
    expected = (other_profile, b"".join(pairs), ())
    for sdp_datagrams, cause in [
        ([], "no known codebooks match"),
        ([build_offer().encode()], "means ETSI's codebooks"),
    ]:
        path = write_scapy_capture(tmp_path, sdp_datagrams + build_datagrams(pairs))
        with pytest.raises(AudioError, match=cause):
            read_capture(path)
        assert read_capture(path, [other_profile]) == expected

    path = tmp_path / "with_fingerprint.pcap"
    with closing(open_recording(SAMPLE)) as recording, path.open("wb") as file:
        write_capture(file, other_profile, recording.iter_messages(other_profile))
    assert read_capture(path) == expected


def test_capture_without_a_stream_is_rejected(tmp_path):
    with pytest.raises(AudioError, match="no RFC 3557 packets"):
        read_capture(write_scapy_capture(tmp_path, [b"hello"]))


def test_capture_with_two_streams_is_rejected(tmp_path):
    datagrams = [
        build_datagram(index, PAIR_TICKS * index, SPEECH_PAIRS[index], ssrc=ssrc)
        for index in range(9)
        for ssrc in (1, 2)
    ]
    with pytest.raises(AudioError, match="2 streams"):
        read_capture(write_scapy_capture(tmp_path, datagrams))
