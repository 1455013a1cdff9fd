"""Connections that reach every limit of the uploads and of the Vosk and Wyoming ports stay within their memory budget.

`pytest -s` prints the measurements.
"""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from websockets.frames import Frame, Opcode

from melwire.limits import raise_file_limit
from melwire_server.gateways.uploads.store import MAX_UPLOADS, MIN_DECODER_SLOTS
from melwire_server.settings import Settings
from support.gateways import (
    FORM_CONTENT_TYPE,
    build_form,
    build_wyoming_events,
    create_delay_server,
    join_vosk_text,
    read_response,
)
from support.servers import wait_until
from support.speech import SAMPLE, read_samples

MEMORY_BUDGET_MB = 200
ALLOCATOR_MARGIN = 1.15  # the peak depends on how the threads interleave
CONNECTION_COUNT = Settings().max_audio_connections // 2  # on each port
PHRASES = [f"{index:x<200}" for index in range(1000)]
LARGE_FIELDS = [("metadata", "x" * 60_000)] * 16
HANDSHAKE = (
    b"GET /?sample_rate=44101 HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


def read_status_mb(server, field):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def serialize_frame(opcode, payload):
    return Frame(opcode, payload).serialize(mask=True)


def serialize_wyoming_event(event_type, data, payload_length=0):
    block = json.dumps(data).encode()
    header = {"type": event_type, "data_length": len(block), "payload_length": payload_length}
    return json.dumps(header).encode() + b"\n" + block


def build_vosk_inputs():
    audio = serialize_frame(Opcode.BINARY, bytes(20_000))
    return [
        audio + serialize_frame(Opcode.BINARY, bytes(16 << 20))[: 1 << 20],
        audio + serialize_frame(Opcode.TEXT, b" " * (1 << 20))[:-1],
        serialize_frame(Opcode.TEXT, json.dumps({"config": {"phrase_list": PHRASES}}).encode()),
        audio + serialize_frame(Opcode.TEXT, b" " * 100_000) + serialize_frame(Opcode.BINARY, b"") * 50_000,
    ]


def build_wyoming_inputs():
    audio_format = {"rate": 44101, "width": 4, "channels": 2}
    start = serialize_wyoming_event("audio-start", audio_format)
    return [
        serialize_wyoming_event("audio-chunk", audio_format, 16 << 20) + bytes(1 << 20),
        start + serialize_wyoming_event("transcribe", {"context": [{}] * 250_000})[:-1],
        serialize_wyoming_event("transcribe", {"transcript_names": PHRASES}),
        start + b" " * 65_000,
    ]


def build_upload_inputs():
    def build_request(body):
        head = f"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {FORM_CONTENT_TYPE}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    return [
        build_request(build_form(SAMPLE.read_bytes())),
        build_request(build_form(bytes(1 << 20)))[:-100],
        *[build_request(build_form(SAMPLE.read_bytes(), *LARGE_FIELDS))] * 2,
    ]


def open_connections(stack, port, inputs, count, handshake=b""):
    """Return pairs of a non-blocking socket and its data, which is taken from `inputs` in rotation."""
    connections = []
    for index in range(count):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
        if handshake:
            connection.sendall(handshake)
            assert connection.recv(1000).startswith(b"HTTP/1.1 101")
        connection.setblocking(False)
        connections.append([connection, memoryview(inputs[index % len(inputs)])])
    return connections


def send_available(connections):
    """Send what the sockets accept, and return the number of bytes."""
    total_bytes = 0
    for entry in connections:
        with suppress(BlockingIOError, ConnectionError):  # the server closes a connection after invalid JSON
            sent_bytes = entry[0].send(entry[1])
            entry[1] = entry[1][sent_bytes:]
            total_bytes += sent_bytes
    return total_bytes


def wait_until_quiescent(server, connections):
    """Send until the server uses no more CPU, which means that it has read all that it will."""
    cpu_ticks = []

    def is_quiescent():
        fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        cpu_ticks.append(int(fields[11]) + int(fields[12]))
        is_sleeping = fields[0] == "S"
        return not send_available(connections) and is_sleeping and cpu_ticks[-10:] == cpu_ticks[-1:] * 10

    wait_until(is_quiescent, 300)


def test_every_limit_at_once_stays_within_the_memory_budget(tmp_path):
    raise_file_limit()
    with (
        create_delay_server(tmp_path, "--workers", 2, "--idle-seconds", 600, delay=3600) as server,
        ExitStack() as stack,
    ):
        stack.callback(server.post_form(build_form(SAMPLE.read_bytes())).close)  # loads FFmpeg before the baseline
        wait_until(lambda: server.get_metric("melwire_streams", gateway="openai") == 1)
        wait_until_quiescent(server, [])
        baseline_mb = read_status_mb(server, "VmRSS")
        for name, arguments in {
            "uploads": (server.port, build_upload_inputs(), MAX_UPLOADS - 1),
            "and Vosk": (server.vosk_port, build_vosk_inputs(), CONNECTION_COUNT, HANDSHAKE),
            "and Wyoming": (server.wyoming_port, build_wyoming_inputs(), CONNECTION_COUNT),
        }.items():
            wait_until_quiescent(server, open_connections(stack, *arguments))
            growth_mb = read_status_mb(server, "VmHWM") - baseline_mb
            print(f"{name}: peak growth {growth_mb:.0f} MB")
        assert growth_mb < MEMORY_BUDGET_MB * ALLOCATOR_MARGIN
        assert server.get_metric("melwire_streams", gateway="openai") == MIN_DECODER_SLOTS
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small_server")
    with create_delay_server(directory, "--workers", 2, "--max-audio-connections", 4) as server:
        yield server
    assert "Traceback" not in server.log


def test_uploads_beyond_the_decoder_slots_and_the_text_budget_wait_and_succeed(small_server):
    body = build_form(SAMPLE.read_bytes(), *LARGE_FIELDS)
    with ThreadPoolExecutor(40) as pool:
        responses = list(pool.map(lambda _: read_response(small_server.post_form(body)), range(40)))
    assert all(status == 200 and body["text"].startswith("word") for status, body in responses)


def test_silent_connections_are_evicted_for_real_clients(small_server):
    audio = read_samples().tobytes()
    with ExitStack() as stack:
        for port in (small_server.vosk_port, small_server.wyoming_port):
            oldest, *_ = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 5)) for _ in range(20)]
            assert oldest.recv(1) == b""
        assert join_vosk_text(small_server.run_vosk_client([audio])).startswith("word")
        assert small_server.run_wyoming_client(*build_wyoming_events([audio]))[0].data["text"].startswith("word")


@pytest.mark.parametrize("is_upgraded", [False, True], ids=["endless handshake", "pings that are never read"])
def test_vosk_resets_a_peer_that_fills_a_library_buffer(small_server, is_upgraded):
    with socket.create_connection(("127.0.0.1", small_server.vosk_port), 60) as connection:
        if is_upgraded:
            connection.sendall(HANDSHAKE)
            connection.recv(1000)
            data = serialize_frame(Opcode.PING, bytes(125)) * 300_000
        else:
            data = HANDSHAKE[:-2] + b"Header: %b\r\n" % (b"x" * 8000) * 100
        with pytest.raises(ConnectionError):
            connection.sendall(data)
            connection.recv(1)
