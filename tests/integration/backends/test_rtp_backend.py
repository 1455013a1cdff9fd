"""The example third-party backend, and the RTP forwarding backend with that example as its upstream."""

import signal
import threading

import numpy as np
import pytest
from websockets.sync.client import connect

import melwire
from melwire import wire
from melwire.errors import StreamError, UsageError
from melwire.v1 import speech_pb2 as pb
from melwire_server.backends.rtp import RtpBackend
from melwire_server.settings import Settings
from support.rtp import PROFILE, encode_sample_pairs, install_example_backend
from support.servers import Server, run_melwire, wait_until
from support.speech import SAMPLE, generate_noise, split_chunks, write_wav

LEVEL_PATTERN = ["loud", "quiet", "quiet", "loud", "quiet"]
UPSTREAM_KEY = "upstream-key"


def generate_pattern_audio(repeat_count=1):
    """One second for each level, with a noise burst in the middle of each loud second."""
    loud_second = np.concatenate([generate_noise(0.25), generate_noise(0.5, 3000), generate_noise(0.25)])
    seconds = [loud_second if level == "loud" else generate_noise(1) for level in LEVEL_PATTERN]
    return np.tile(np.concatenate(seconds), repeat_count)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    directory = tmp_path_factory.mktemp("upstream")
    with Server(directory, "--rtp", "--api-key", UPSTREAM_KEY, env=install_example_backend(directory)) as server:
        yield server


@pytest.fixture(scope="module")
def forwarder(upstream, tmp_path_factory):
    arguments = ["--backend", "rtp", "--upstream", upstream.get_url("rtp"), "--model", "/no/model/is/needed"]
    with Server(tmp_path_factory.mktemp("forwarder"), *arguments, env={"MELWIRE_UPSTREAM_KEY": UPSTREAM_KEY}) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("scheme", ["grpc", "ws", "rtp"])
@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_example_backend_labels_each_second(upstream, tmp_path, scheme, rate):
    path = write_wav(tmp_path / "pattern.wav", generate_pattern_audio()[:: 16000 // rate], rate)
    transcript = melwire.Client(upstream.get_url(scheme), api_key=UPSTREAM_KEY).transcribe(path)
    assert [(word.word, word.start) for word in transcript.words] == list(zip(LEVEL_PATTERN, range(5), strict=True))


def test_a_file_longer_than_the_queue_is_forwarded(forwarder, tmp_path, transport):
    path = write_wav(tmp_path / "long.wav", generate_pattern_audio(120))
    assert melwire.Client(forwarder.get_url(transport)).transcribe(path).text.split() == LEVEL_PATTERN * 120


def test_null_and_corrupt_pairs_from_a_client_keep_their_positions(upstream, forwarder):
    payload = (
        b"".join(encode_sample_pairs()[:70])
        + bytes(24)
        + b"".join(encode_sample_pairs()[70:90])
        + b"\x01" * 12
        + bytes(12)
    )
    open_message = pb.ClientMessage(open=pb.Open(offers=[wire.build_offer(PROFILE)], api_key=UPSTREAM_KEY))

    def collect_commits(server):
        with connect(server.get_url("ws") + wire.WEBSOCKET_PATH, proxy=None) as socket:
            for message in (open_message, wire.build_frames_message(7, payload), pb.ClientMessage(end=pb.End())):
                socket.send(message.SerializeToString())
            responses = map(pb.ServerMessage.FromString, socket)
            return [response.commit for response in responses if response.HasField("commit")]

    expected = collect_commits(upstream)
    assert [commit.done_until for commit in expected] == [107, 195]
    assert collect_commits(forwarder) == expected


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_client_resumes_after_the_upstream_fails(upstream, forwarder, fault):
    status = melwire.Status()
    chunks = split_chunks(generate_pattern_audio(4))
    event_received = threading.Event()

    def generate_chunks():
        yield from chunks[:75]
        assert event_received.wait(60)
        upstream.kill() if fault == "killed" else upstream.process.send_signal(signal.SIGSTOP)
        try:
            yield from chunks[75:130]
            wait_until(lambda: status.breaks["unavailable"])
        finally:
            upstream.start() if fault == "killed" else upstream.process.send_signal(signal.SIGCONT)
        yield from chunks[130:]

    actual = []
    for event in melwire.Client(forwarder.get_url("grpc")).stream(generate_chunks(), gate=False, status=status):
        actual.append((event.text, event.start))
        event_received.set()
    assert actual == list(zip(LEVEL_PATTERN * 4, range(20), strict=True))


def test_a_wrong_upstream_key_is_not_reported_as_the_clients(upstream, tmp_path):
    with (
        Server(tmp_path, "--backend", "rtp", "--upstream", upstream.get_url("rtp")) as server,
        pytest.raises(StreamError, match="--upstream-key"),
    ):
        melwire.Client(server.get_url("ws")).transcribe(SAMPLE)


def test_the_upstream_key_needs_tls_beyond_loopback():
    """The constructor opens no connection."""
    options = {"backend": "rtp", "upstream": "rtp://upstream.invalid", "upstream_key": UPSTREAM_KEY}
    with pytest.raises(UsageError, match=r"without TLS: use rtp\+https://"):
        RtpBackend(Settings(**options))
    assert RtpBackend(Settings(**options, allow_plaintext=True)).upstream.api_key == UPSTREAM_KEY


@pytest.mark.parametrize(("backend", "cause"), [("rtp", "needs --upstream rtp://"), ("nothing", "choose from local")])
def test_a_backend_that_cannot_start_reports_the_cause(backend, cause):
    result = run_melwire("serve", "--backend", backend)
    assert result.returncode
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
