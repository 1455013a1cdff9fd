"""Captures from `melwire encode`, checked and converted with Wireshark's tools."""

import io
import json
import random
import subprocess

import numpy as np
import pytest

from melwire.errors import AudioError
from support.requirements import require_program
from support.rtp import PAIR_BYTES, PAIR_TICKS, encode_sample_pairs, run_tshark
from support.rtp_packets import read_capture
from support.servers import run_melwire
from support.speech import SAMPLE, SAMPLE_TEXT, split_words

SPEECH_PAYLOAD = b"".join(encode_sample_pairs())


@pytest.fixture(scope="module")
def capture_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("captures") / "sample.pcap"
    assert run_melwire("encode", SAMPLE, path).returncode == 0
    return path


def run_editcap(*arguments):
    subprocess.run([require_program("editcap"), *arguments], check=True)


def test_tshark_decodes_the_capture_without_hints(capture_path):
    options = ["-Y", "rtp && !_ws.malformed && udp.checksum.status == 1", "-o", "udp.check_checksum:TRUE"]
    rows = run_tshark(capture_path, "_ws.col.Info", "rtp.timestamp", "rtp.marker", "rtp.payload", options=options)
    summaries, timestamps, markers, payloads = zip(*rows, strict=True)
    assert all("PT=dsr-es201108" in summary for summary in summaries)
    assert set(markers) <= {"0", "False"}
    assert set(np.diff(list(map(int, timestamps[:-1]))) % 2**32) == {4 * PAIR_TICKS}
    assert bytes.fromhex("".join(payloads)) == SPEECH_PAYLOAD + bytes(PAIR_BYTES)


def test_transcribe_reads_pcap_and_pcapng_and_warns_of_loss(server, capture_path, tmp_path):
    complete_path = tmp_path / "complete.pcapng"
    lossy_path = tmp_path / "lossy.pcapng"
    run_editcap(capture_path, complete_path)
    run_editcap(capture_path, lossy_path, "30")  # deletes that packet
    paths = [SAMPLE, capture_path, complete_path, lossy_path]
    process = run_melwire("transcribe", *paths, "--server", server.get_url("grpc"), "--format", "json")
    from_audio, from_pcap, from_pcapng, from_lossy = map(json.loads, process.stdout.splitlines())
    assert split_words(from_audio["text"]) == split_words(SAMPLE_TEXT)
    assert from_pcap["words"] == from_pcapng["words"] == from_audio["words"]
    assert from_lossy["words"]
    assert process.stderr.count("lost") == 1
    assert "lossy.pcapng" in process.stderr
    assert "lost" in run_melwire("encode", lossy_path, tmp_path / "lossy.melwire").stderr


@pytest.fixture(params=["pcap", "pcapng"])
def capture_bytes(request, capture_path, tmp_path):
    run_editcap("-F", request.param, capture_path, tmp_path / "converted")
    return (tmp_path / "converted").read_bytes()


def test_truncated_capture_yields_a_prefix_and_a_warning(capture_bytes):
    for removed_bytes in range(1, 200, 26):
        _, payload, warnings = read_capture(io.BytesIO(capture_bytes[:-removed_bytes]))
        assert warnings == ("cut_short",)
        assert payload
        assert SPEECH_PAYLOAD.startswith(payload)


def test_corrupt_capture_is_read_or_raises_audio_error(capture_bytes):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(80):
        corrupt_bytes = bytearray(capture_bytes[: rng.choice([30, 700, 2000])])
        for _ in range(4):
            corrupt_bytes[rng.randrange(4, len(corrupt_bytes))] = rng.randrange(256)
        try:
            read_capture(io.BytesIO(corrupt_bytes))
            outcomes.add("read")
        except AudioError:
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}


def test_encode_rejects_other_profiles_for_a_capture(tmp_path):
    process = run_melwire("encode", SAMPLE, tmp_path / "out.pcap", "--profile", "mel-2400")
    assert process.returncode
    assert "RTP carries only es201108" in process.stderr
    assert not list(tmp_path.iterdir())
