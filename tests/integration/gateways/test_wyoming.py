import json
import socket
import subprocess
import sys

import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, read_event
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong

from support import delay_backend
from support.gateways import build_wyoming_events
from support.gateways import gateway_server as gateway_server
from support.gateways import restricted_server as restricted_server
from support.requirements import require_program, skip_missing
from support.servers import run_melwire, wait_until
from support.speech import RECORDINGS, SAMPLE_TEXT, build_speech, read_samples, split_chunks, split_words

LIGHTS = RECORDINGS[-1]

DISCOVERY_SCRIPT = """
import asyncio, pathlib, sys
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe
from zeroconf import ServiceBrowser, Zeroconf
from support.servers import Server, wait_until

async def get_program_name(host, port):
    async with AsyncTcpClient(host, port) as client:
        await client.write_event(Describe().event())
        return (await client.read_event()).data["asr"][0]["name"]

flags = "--host 0.0.0.0 --allow-anonymous --allow-plaintext"
flags += " --allowed-network 10.9.0.0/24 --wyoming-port 10300 --zeroconf"
with Server(pathlib.Path(sys.argv[1]), *flags.split()) as server, Zeroconf() as zeroconf:
    changes = []
    ServiceBrowser(zeroconf, "_wyoming._tcp.local.", [lambda name, state_change, **_: changes.append(name)])
    service_info = zeroconf.get_service_info("_wyoming._tcp.local.", wait_until(lambda: changes)[0], 30000)
    addresses = service_info.parsed_addresses()
    print(addresses, asyncio.run(get_program_name(addresses[0], service_info.port)))
"""


def send_raw_bytes(server, data, source="127.0.0.1"):
    """Return every event until the server closes the connection."""
    with socket.create_connection(("127.0.0.1", server.wyoming_port), 120, (source, 0)) as connection:
        connection.sendall(data)
        with connection.makefile("rb") as file:
            return list(iter(lambda: read_event(file), None))


def test_home_assistant_finds_a_program_with_languages(gateway_server):
    (event,) = gateway_server.run_wyoming_client(Describe())
    info = Info.from_event(event)
    (program,) = info.asr
    assert program.installed and program.models[0].installed and info.satellite is None
    assert {"en", "de", "fr"} < set(program.models[0].languages)


def test_home_assistant_gets_one_transcript_for_all_segments(gateway_server):
    audio, text, _ = build_speech(2, pause=2)
    (event,) = gateway_server.run_wyoming_client(*build_wyoming_events(split_chunks(audio.tobytes(), 320)))
    transcript = Transcript.from_event(event)
    assert split_words(transcript.text) == split_words(text) and transcript.language == "en"
    wait_until(lambda: gateway_server.get_metric("melwire_streams") == 0)


def test_connection_takes_several_utterances_and_hints_apply_to_one(gateway_server):
    utterance = [
        AudioChunk(16000, 2, 1, read_samples().tobytes()),
        Event("unknown-type", {}, b"x"),
        Ping("hi"),
        AudioStop(),
    ]
    hints = Event("transcribe", {"name": "any", "context": {}, "transcript_names": ["Northern Ridge", "x" * 999]})
    pong, hinted, _, plain = gateway_server.run_wyoming_client(hints, *utterance, *utterance, reply_count=4)
    assert Pong.from_event(pong).text == "hi"
    assert "Northern Ridge" in hinted.data["text"] and plain.data["text"] == SAMPLE_TEXT


def test_32_bit_stereo_at_44100_hz(gateway_server):
    stereo = (read_samples(LIGHTS.path, 44100).astype("<i4") << 16).repeat(2).tobytes()
    (event,) = gateway_server.run_wyoming_client(
        *build_wyoming_events(split_chunks(stereo, 4099), rate=44100, width=4, channels=2)
    )
    assert event.data["text"] == LIGHTS.text


def test_silence_and_empty_input_give_empty_text(gateway_server):
    for events in (build_wyoming_events([]), build_wyoming_events([bytes(32000)] * 7), [Transcribe(), AudioStop()]):
        assert Transcript.from_event(*gateway_server.run_wyoming_client(*events)).text == ""


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (build_wyoming_events([bytes(32000)] * 50, language="ja"), "lacks the language 'ja'"),
        (build_wyoming_events([b"fLaC" + bytes(100)]), "this is FLAC, not raw PCM"),
        ([AudioStart(0, 2, 1)], "a sample rate of 0 Hz"),
        ([AudioStart(16000, 5, 1)], "samples of 5 bytes"),
        ([Event("audio-start", {"rate": 16000})], "audio-start.width: Field required"),
    ],
)
def test_an_error_is_followed_by_the_end_of_the_connection(gateway_server, events, cause):
    error, end = gateway_server.run_wyoming_client(*events, reply_count=2)
    assert cause in Error.from_event(error).text and end is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not a Wyoming event"),
        (b"[1]\n", "not a Wyoming event"),
        (b"x" * 100_000, "not a Wyoming event"),
        (json.dumps({"type": "audio-chunk", "payload_length": 1 << 40}).encode() + b"\n", "bytes at most"),
        (b"", "idle for 3 s"),
    ],
    ids=["http", "list", "endless", "huge", "idle"],
)
def test_malformed_or_missing_event_gets_an_error(restricted_server, data, cause):
    (error,) = send_raw_bytes(restricted_server, data)
    assert cause in error.data["text"]


def test_a_listed_network_needs_no_key_and_others_are_refused(restricted_server):
    assert (
        restricted_server.run_wyoming_client(*build_wyoming_events([read_samples().tobytes()]))[0]
        .data["text"]
        .startswith("word")
    )
    assert (
        "longer than 0.005 hours"
        in restricted_server.run_wyoming_client(*build_wyoming_events([bytes(32000)] * 30))[0].data["text"]
    )
    (error,) = send_raw_bytes(restricted_server, b'{"type": "describe"}\n', source="127.0.0.2")
    assert error.data["code"] == "unauthorised" and "--allowed-network" in error.data["text"]


def test_lone_surrogates_in_hints_and_echoed_fields_are_replaced(gateway_server):
    audio = read_samples(LIGHTS.path).tobytes()
    hints = {"language": "en-\ud800", "transcript_names": ["\udc00"], "transcript_terms": ["a\ud800b"]}
    headers = [
        {"type": "ping", "data": {"text": "\ud800"}},
        {"type": "transcribe", "data": hints},
        {"type": "audio-chunk", "data": {"rate": 16000, "width": 2, "channels": 1}, "payload_length": len(audio)},
    ]
    data = "".join(json.dumps(header) + "\n" for header in headers).encode() + audio + b'{"type": "audio-stop"}\nend\n'
    pong, transcript, _ = send_raw_bytes(gateway_server, data)
    assert pong.data["text"] == "\ufffd"
    assert transcript.data == {"text": LIGHTS.text, "language": "en-\ufffd"}


def test_zeroconf_needs_the_port():
    assert "needs --wyoming-port" in run_melwire("serve", "--port", 0, "--grpc-port", 0, "--zeroconf").stderr


def test_zeroconf_announces_the_address_on_the_allowed_network(tmp_path):
    """In a network namespace, so that nothing is announced on a real network."""
    unshare_command = [require_program("unshare"), "--net", "--map-root-user"]
    if subprocess.run(
        [*unshare_command, require_program("ip"), "link", "add", "type", "veth"], capture_output=True
    ).returncode:
        skip_missing("network namespaces")
    network = (
        "ip link add type veth && ip address add 10.9.0.1/24 dev veth0 && ip address add 10.8.0.1/24 dev veth1"
        ' && for link in lo veth0 veth1; do ip link set $link up; done && exec "$@"'
    )
    variables = [f"{name}={value}" for name, value in delay_backend.build_environment(tmp_path, 0).items()]
    command = [
        *unshare_command,
        "sh",
        "-c",
        network,
        "-",
        "env",
        *variables,
        sys.executable,
        "-c",
        DISCOVERY_SCRIPT,
        tmp_path,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout == "['10.9.0.1'] melwire\n", result.stderr
