"""RTP sessions on real sockets."""

import json
import random
import socket
import subprocess
from itertools import pairwise

import jiwer
import numpy as np
import onnx
import pytest
from scapy.layers.rtp import RTP, RTPExtension
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import melwire
from melwire.errors import UnauthorisedError, UnavailableError, UnsupportedError
from melwire.profiles import Tables
from melwire.profiles.tables import SHIPPED_DIRECTORY
from support.requirements import require_program
from support.rtp import (
    CODEBOOKS_ATTRIBUTE,
    PAIR_BYTES,
    PAIR_TICKS,
    PAYLOAD_TYPE,
    PROFILE,
    RtpDevice,
    build_datagram,
    build_datagrams,
    build_offer,
    encode_sample_pairs,
    fetch_event_counts,
    install_example_backend,
    is_udp_port_free,
    post_offer,
    run_tshark,
)
from support.servers import Server, create_certificate, find_free_port, run_melwire, wait_until
from support.speech import (
    MANIFEST,
    SAMPLE,
    SAMPLE_TEXT,
    build_speech,
    read_samples,
    split_chunks,
    split_words,
    write_wav,
)

API_KEY = "sesame"
SPEECH_PAIRS = encode_sample_pairs()
NULL_PAIR = bytes(PAIR_BYTES)
OFFER = build_offer(CODEBOOKS_ATTRIBUTE)


@pytest.fixture(scope="module")
def rtp_server(tmp_path_factory):
    """Has the real model. ETSI's codebooks are not available, so a copy of the 16 kHz tables is marked as ETSI's."""
    directory = tmp_path_factory.mktemp("rtp")
    tables = Tables("es201108", 16000, {**PROFILE.tables.arrays, "etsi": np.array(1)})
    tables.save_file(directory / "etsi.npz")
    adapter = onnx.load(SHIPPED_DIRECTORY / "es201108-16000.onnx")
    next(entry for entry in adapter.metadata_props if entry.key == "fingerprint").value = tables.fingerprint
    onnx.save(adapter, directory / "etsi.onnx")
    with Server(directory, "--rtp", "--api-key", API_KEY, "--tables", directory) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def forwarder(rtp_server, tmp_path_factory):
    arguments = ["--backend", "rtp", "--upstream", rtp_server.get_url("rtp"), "--upstream-key", API_KEY]
    with Server(tmp_path_factory.mktemp("forwarder"), *arguments) as server:
        yield server


def create_client(url, **options):
    return melwire.Client(url, api_key=API_KEY, **options)


@pytest.mark.parametrize("rate", [8000, 11000, 16000])
def test_file_transcript_is_the_same_over_grpc_rtp_and_the_forwarder(rtp_server, forwarder, tmp_path, rate):
    skipped_samples = rate // 100 if rate == 11000 else 0  # one frame, to cover both odd and even frame counts
    path = write_wav(tmp_path / "speech.wav", read_samples(rate=rate)[skipped_samples:], rate)
    expected = create_client(rtp_server.get_url("grpc")).transcribe(path)
    assert expected.words
    assert create_client(rtp_server.get_url("rtp")).transcribe(path) == expected
    assert create_client(forwarder.get_url("ws")).transcribe(path) == expected
    assert create_client(forwarder.get_url("grpc"), profile="es201108-float").transcribe(path).words == expected.words


def test_live_finals_are_the_same_over_grpc_rtp_and_the_forwarder(rtp_server, forwarder):
    audio, text, _ = build_speech(2, pause=3)
    sample = read_samples()
    source = [*split_chunks(audio), *split_chunks(sample[:40_100]), melwire.FLUSH, *split_chunks(sample[40_100:])]

    def stream_finals(url):
        events = create_client(url, phrases=["ridge"], language="en").stream(source)
        return [event.words for event in events if event.is_final]

    expected = stream_finals(rtp_server.get_url("grpc"))
    assert split_words(" ".join(word.word for final in expected[:2] for word in final)) == split_words(text)
    assert stream_finals(rtp_server.get_url("rtp")) == expected
    assert stream_finals(forwarder.get_url("grpc")) == expected


def test_tshark_and_scapy_decode_a_live_capture(rtp_server, tmp_path):
    audio, text, _ = build_speech(2, pause=3)
    path = tmp_path / "live.pcapng"
    capture_filter = f"tcp port {rtp_server.port} or udp portrange 49152-65535"
    command = [require_program("dumpcap"), "-q", "-i", "lo", "-f", capture_filter, "-a", "duration:300", "-w", path]

    def wait_for_capture(sentinel):
        """Request the path `sentinel` until it appears in the capture file."""
        wait_until(
            lambda: rtp_server.fetch_path(f"/{sentinel}") and path.exists() and sentinel.encode() in path.read_bytes()
        )

    with subprocess.Popen(command) as dumpcap:
        try:
            wait_for_capture("before-the-session")
            arguments = ["listen", "--server", rtp_server.get_url("rtp")]
            environment = {"MELWIRE_API_KEY": API_KEY}
            process = run_melwire(*arguments, env=environment, stdin=None, input=audio.tobytes(), text=False)
            wait_for_capture("after-the-session")
        finally:
            dumpcap.terminate()
    assert split_words(process.stdout.decode()) == split_words(text)

    # tshark identifies the RTP packets and their payload format from the SDP alone.
    options = ["-d", f"tcp.port=={rtp_server.port},http"]
    assert not run_tshark(path, "frame.number", options=[*options, "-Y", "_ws.malformed"])
    header_fields = ["version", "padding", "ext", "cc", "marker", "p_type", "seq", "timestamp", "ssrc"]
    fields = ["_ws.col.Info", "udp.payload", "rtp.payload", *(f"rtp.{name}" for name in header_fields)]
    packet_by_datagram = {}  # removes retransmissions
    for summary, datagram_hex, payload_hex, *header in run_tshark(path, *fields, options=[*options, "-Y", "rtp"]):
        packet = RTP(bytes.fromhex(datagram_hex))
        packet_by_datagram[datagram_hex] = packet
        header_values = [int({"True": "1", "False": "0"}.get(value, value), 0) for value in header]
        assert header_values == [packet.getfieldval(field.name) for field in RTP.fields_desc[: len(header_fields)]]
        assert header_values[:4] == [2, 0, 0, 0]
        assert packet.load.hex() == payload_hex
        assert "PT=dsr-es201108" in summary
    packets = list(packet_by_datagram.values())
    assert sum(packet.marker for packet in packets) == 2
    assert packets[0].marker
    assert not any(packets[-1].load)
    for previous, current in pairwise(packets):
        assert (current.sequence - previous.sequence) % 2**16 == 1
        assert current.marker == (not any(previous.load))
        timestamp_step = (current.timestamp - previous.timestamp) % 2**32
        if current.marker:
            assert timestamp_step > 8000
        else:
            assert timestamp_step == len(previous.load) // PAIR_BYTES * PAIR_TICKS
    assert split_words(create_client(rtp_server.get_url("grpc")).transcribe(path).text) == split_words(text)


def test_device_with_every_header_option_is_transcribed_despite_network_faults(rtp_server):
    initial_counts = fetch_event_counts(rtp_server)
    datagrams = []
    for index, pair in enumerate([*SPEECH_PAIRS, NULL_PAIR]):
        header = RTP(payload_type=PAYLOAD_TYPE, sourcesync=7, marker=index == 0, sync=[1, 2], extension=1, padding=1)
        header.sequence = (65500 + index) % 2**16
        header.timestamp = (PAIR_TICKS * index - 9999) % 2**32
        datagrams.append(bytearray(bytes(header / RTPExtension(header=[5]) / (pair + b"\0\0\3"))))
    datagrams.insert(35, datagrams.pop(36))  # reordering
    datagrams.insert(60, datagrams[50])  # duplication
    del datagrams[100]  # loss
    datagrams[150][-10] ^= 4  # a bit error
    with RtpDevice(rtp_server, build_offer("a=ptime:20", "a=maxptime:40"), API_KEY) as device:
        assert {"a=rtpmap:101 dsr-es201108/16000", "a=ptime:20", "a=maxptime:40"} < set(device.answer.splitlines())
        device.send_datagrams(datagrams)
        assert jiwer.wer(" ".join(split_words(SAMPLE_TEXT)), " ".join(split_words(device.end_stream()))) < 0.15
    commits = [message["commit"] for message in device.received_messages if "commit" in message]
    assert any("packets_lost" in commit.get("warnings", []) for commit in commits)
    expected_counts = {
        "packet": len(datagrams),
        "marker": 1,
        "null_pair": 1,
        "reordered_packet": 1,
        "duplicate_packet": 1,
        "lost_packet": 1,
        "lost_pair": 1,
        "bad_crc_pair": 1,
    }
    assert (fetch_event_counts(rtp_server) - initial_counts).items() >= expected_counts.items()
    wait_until(lambda: is_udp_port_free(device.server_address))


def test_final_arrives_when_the_null_pair_is_lost(rtp_server):
    with RtpDevice(rtp_server, OFFER, API_KEY) as device:
        device.send_datagrams(build_datagrams(SPEECH_PAIRS[:100]))
        assert "weather station" in device.wait_for_field("text").lower()


def test_random_and_corrupt_datagrams_affect_no_other_session(rtp_server):
    rng = random.Random(0)
    valid_datagrams = build_datagrams(SPEECH_PAIRS)
    initial_counts = fetch_event_counts(rtp_server)

    def generate_corrupt_datagram():
        candidates = [rng.choice(valid_datagrams)] * 3 + [rng.randbytes(rng.randrange(1, 1400))]
        datagram = bytearray(rng.choice(candidates))
        for _ in range(rng.randrange(4)):
            datagram[rng.randrange(len(datagram))] = rng.randrange(256)
        return datagram[: rng.choice([None, None, rng.randrange(30)])]

    def list_commits(device):
        return [message for message in device.received_messages if "commit" in message]

    # With retransmission the receiver has no timeouts, so the commits are deterministic.
    reliable_offer = build_offer(CODEBOOKS_ATTRIBUTE, "a=melwire-start:7 0 0", "a=melwire-resend:yes")
    with RtpDevice(rtp_server, reliable_offer, API_KEY) as reference_device:
        reference_device.send_datagrams(valid_datagrams)
        reference_device.end_stream()
    with (
        RtpDevice(rtp_server, reliable_offer, API_KEY) as device,
        RtpDevice(rtp_server, OFFER, API_KEY) as faulty_device,
        socket.socket(type=socket.SOCK_DGRAM) as other_host_socket,
    ):
        other_host_socket.bind(("127.0.0.2", 0))
        # This arrives first, but from a host that made no offer.
        device.send_datagrams([build_datagram(0, 0, SPEECH_PAIRS[99])], other_host_socket)
        device.send_datagrams(valid_datagrams[:100])
        corrupt_datagrams = [generate_corrupt_datagram() for _ in range(2500)]
        faulty_device.send_datagrams([valid_datagrams[0], bytes(60_000), *corrupt_datagrams[:1500]])
        device.send_datagrams(corrupt_datagrams[1500:], faulty_device.udp_socket)
        device.send_datagrams([build_datagram(100, PAIR_TICKS * 100, NULL_PAIR, ssrc=9), *valid_datagrams[100:]])
        device.end_stream()
        faulty_device.end_stream()
    assert "text" in list_commits(reference_device)[0]
    assert list_commits(device) == list_commits(reference_device)
    new_counts = fetch_event_counts(rtp_server) - initial_counts
    assert {"malformed_packet", "foreign_packet", "stray_packet", "bad_crc_pair"} < new_counts.keys()


@pytest.mark.parametrize(
    ("offer", "api_key", "expected_status", "cause"),
    [
        (OFFER, "wrong", 401, "key is wrong"),
        (build_offer(rate_suffix=""), API_KEY, 400, "means ETSI's codebooks, and this server has none for 8000 Hz"),
        (build_offer("a=melwire-codebooks:101 0123"), API_KEY, 400, "fingerprint of the tables differs"),
        (build_offer(rate_suffix="/44100"), API_KEY, 400, "not at 44100"),
        (build_offer("a=recvonly"), API_KEY, 400, "only receives"),
        (build_offer("a=melwire-resend:yes"), API_KEY, 400, "needs a=melwire-start"),
        (build_offer('a=melwire-stream:{"language":"xx"}'), API_KEY, 400, "lacks the language"),
        (build_offer('a=melwire-stream:{"\\ud800":1}'), API_KEY, 400, "as JSON"),
        (build_offer("a=melwire-stream:" + "[" * 50_000), API_KEY, 400, "as JSON"),
        ("{}", API_KEY, 400, "not SDP"),
    ],
    ids=range(10),
)
def test_invalid_offer_is_rejected_with_the_cause(rtp_server, offer, api_key, expected_status, cause):
    status, message = post_offer(rtp_server, offer, api_key)
    assert status == expected_status
    assert cause in message


@pytest.mark.parametrize("invalid_message", ["nonsense", "5", '{"frames": {}}', '{"\\ud800": 1}'])
def test_results_channel_accepts_one_client_and_only_ping_and_end(rtp_server, invalid_message):
    with RtpDevice(rtp_server, build_offer(), API_KEY) as device:
        with pytest.raises(InvalidStatus):
            connect(device.results_url, proxy=None).__enter__()
        device.websocket.send('{"ping": {}}')
        device.wait_for_field("progress")
        device.websocket.send(invalid_message)
        assert device.wait_for_field("error")["code"] == "protocol"


def test_client_errors_name_the_cause(rtp_server, forwarder):
    for url, options, error_type, cause in [
        (forwarder.get_url("rtp"), {}, UnsupportedError, "serve --rtp"),
        (rtp_server.get_url("rtp"), {"api_key": "wrong"}, UnauthorisedError, "key is wrong"),
        (rtp_server.get_url("rtp"), {"profile": "mel-2400"}, UnsupportedError, "only es201108"),
        (forwarder.get_url("ws"), {"profile": "pcm"}, UnsupportedError, "lacks the profile"),
        (forwarder.get_url("ws"), {"language": "xx"}, UnsupportedError, "upstream recognizer: .* lacks the language"),
        (f"rtp://127.0.0.1:{rtp_server.grpc_port}", {}, UnavailableError, "cannot reach"),
        (f"rtp://127.0.0.1:{find_free_port()}", {}, UnavailableError, "connection refused"),
    ]:
        with pytest.raises(error_type, match=cause):
            melwire.Client(url, **options).transcribe(SAMPLE)


def test_load_test_runs_over_rtp(rtp_server, tmp_path):
    report_path = tmp_path / "report.json"
    arguments = ["--server", rtp_server.get_url("rtp"), "--streams", 2, "--seconds", 4, "--json", report_path]
    process = run_melwire("load", MANIFEST.with_name("lights.flac"), *arguments, env={"MELWIRE_API_KEY": API_KEY})
    assert process.returncode == 0
    report = json.loads(report_path.read_text())
    assert report["failed_streams"] == 0
    assert report["final_latency_ms"]["p50"] is not None


def test_ports_are_limited_and_released_on_idle_timeout_or_disconnect(tmp_path):
    port = find_free_port()
    address = ("127.0.0.1", port)
    arguments = ["--rtp", "--rtp-ports", f"{port}-{port}", "--idle-seconds", 2]
    with Server(tmp_path, *arguments, env=install_example_backend(tmp_path)) as server:
        unconnected_device = RtpDevice(server, OFFER)
        assert unconnected_device.server_address == address
        assert post_offer(server, OFFER)[0] == 429
        wait_until(lambda: is_udp_port_free(address))
        with RtpDevice(server, OFFER) as idle_device:
            assert idle_device.wait_for_field("error")["code"] == "idle"
        wait_until(lambda: is_udp_port_free(address))
        with RtpDevice(server, OFFER) as disconnecting_device:
            disconnecting_device.send_datagrams(build_datagrams(SPEECH_PAIRS[:9]))
        wait_until(lambda: is_udp_port_free(address))
        assert server.get_metric("melwire_errors_total", code="idle") == 2
        assert "Traceback" not in server.log


def test_offer_and_results_channel_work_over_tls(tmp_path):
    certificate_path, tls_flags = create_certificate(tmp_path)
    with Server(tmp_path, "--rtp", *tls_flags, env=install_example_backend(tmp_path)) as server:
        assert "loud" in melwire.Client(server.get_url("rtp+https"), ca_file=certificate_path).transcribe(SAMPLE).text
        with pytest.raises(UnavailableError, match="certificate"):
            melwire.Client(server.get_url("rtp+https")).transcribe(SAMPLE)
