"""Misbehaving peers on loopback: each is bounded, and a client that has the key is still served."""

import asyncio
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect

from melwire import wire
from melwire.limits import raise_file_limit
from melwire.v1 import speech_pb2 as pb
from melwire_server import connections, sockets
from melwire_server.server import serve_until_stopped
from melwire_server.settings import Settings
from support.raw_client import END, PING, SPEECH_METHOD_PATH, build_open_message, exchange_messages
from support.servers import create_certificate, wait_until
from support.stub_model import StubModelBackend, create_stub_server

API_KEY = "secret"
MAX_STREAMS = 100
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000 04 00 00000000  000000 04 01 00000000")


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    raise_file_limit()
    with create_stub_server(
        tmp_path_factory.mktemp("keyed"), "--api-key", API_KEY, "--max-streams", MAX_STREAMS
    ) as server:
        yield server


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def send_bytes(stack, port, data=b""):
    sock = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
    with suppress(ConnectionError):
        sock.sendall(data)
    return sock


def is_open(sock):
    sock.setblocking(False)
    try:
        while sock.recv(1 << 16):
            pass
    except BlockingIOError:
        return True
    except ConnectionError:
        pass
    return False


def build_websocket_handshake(authorization=""):
    return (
        f"GET {wire.WEBSOCKET_PATH} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\nAuthorization: {authorization}\r\n\r\n"
    ).encode()


def build_grpc_headers_frame(stream_id, path):
    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in headers.items()).encode()
    return len(block).to_bytes(3) + b"\x01\x04" + stream_id.to_bytes(4) + block


def assert_key_holder_is_served(server):
    for transport in ("ws", "grpc"):
        replies, _ = exchange_messages(server, transport, [build_open_message(api_key=API_KEY), END])
        assert replies[-1].HasField("done")


def test_silent_connections_are_bounded_and_evict_no_stream(keyed_server, stack):
    websocket = stack.enter_context(connect(keyed_server.get_url("ws") + wire.WEBSOCKET_PATH))
    websocket.send(build_open_message(api_key=API_KEY).SerializeToString())
    websocket.recv()
    peers = [send_bytes(stack, port) for port in [keyed_server.port, keyed_server.grpc_port] * 400]
    assert_key_holder_is_served(keyed_server)
    assert sum(map(is_open, peers)) < MAX_STREAMS + connections.SPARE_CONNECTIONS
    websocket.send(PING.SerializeToString())
    assert pb.ServerMessage.FromString(websocket.recv()).progress.messages_read == 1


@pytest.mark.parametrize(("authorization", "max_open_count"), [("", 16), (f"Bearer {API_KEY}", 32)])
def test_unfinished_websocket_messages_are_bounded(keyed_server, stack, authorization, max_open_count):
    unfinished_message = b"\x82\xff" + (1 << 21).to_bytes(8) + bytes(4) + bytes(1 << 20)
    initial_mb = keyed_server.read_resident_mb()
    peers = []
    for _ in range(100):
        peer = send_bytes(stack, keyed_server.port, build_websocket_handshake(authorization))
        assert peer.recv(1024).startswith(b"HTTP/1.1 101")
        with suppress(ConnectionError):
            peer.sendall(unfinished_message)
        peers.append(peer)
    wait_until(lambda: sum(map(is_open, peers)) <= max_open_count, 10)  # before the open timeout closes them all
    assert keyed_server.read_resident_mb() < initial_mb + 2 * max_open_count
    assert_key_holder_is_served(keyed_server)


@pytest.mark.parametrize("path", [SPEECH_METHOD_PATH, "/grpc.health.v1.Health/Check"])
def test_grpc_calls_without_a_message_are_bounded(keyed_server, stack, path):
    calls = b"".join(build_grpc_headers_frame(stream_id, path) for stream_id in range(1, 1400, 2))
    peer = send_bytes(stack, keyed_server.grpc_port, HTTP2_PREFACE + calls)
    wait_until(lambda: not is_open(peer))
    assert_key_holder_is_served(keyed_server)
    assert "Traceback" not in keyed_server.log


@pytest.mark.parametrize(("has_distinct_phrases", "expected_open_count"), [(False, 80), (True, 38)])
def test_idle_streams_with_maximal_hints_are_bounded(keyed_server, stack, has_distinct_phrases, expected_open_count):
    """At 4 bytes a character, 38 distinct lists fit in 32 MiB."""
    wait_until(lambda: keyed_server.get_metric("melwire_streams") == 0)
    initial_mb = keyed_server.read_resident_mb()
    error_codes = []
    for index in range(80):
        phrase = chr(0x1F600 + index * has_distinct_phrases) * 200
        websocket = stack.enter_context(connect(keyed_server.get_url("ws") + wire.WEBSOCKET_PATH))
        websocket.send(build_open_message(api_key=API_KEY, phrases=[phrase] * 1000).SerializeToString())
        error_codes.append(pb.ServerMessage.FromString(websocket.recv()).error.code)
    assert error_codes == [""] * expected_open_count + ["busy"] * (80 - expected_open_count)
    assert keyed_server.read_resident_mb() < initial_mb + (60 if has_distinct_phrases else 20)
    assert_key_holder_is_served(keyed_server)


@pytest.mark.parametrize("uses_tls", [False, True])
def test_silent_and_slow_peers_time_out_and_an_open_stream_does_not(tmp_path, monkeypatch, uses_tls):
    monkeypatch.setattr(sockets, "FIRST_BYTE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(connections, "REQUEST_TIMEOUT_SECONDS", 1.5)
    monkeypatch.setattr("melwire_server.server.load_backend", StubModelBackend)
    tls_options = {}
    tls_context = None
    if uses_tls:
        certificate, flags = create_certificate(tmp_path)
        tls_options = {"tls_cert": certificate, "tls_key": flags[-1]}
        tls_context = ssl.create_default_context(cafile=certificate)
    tls_record_header = b"\x16\x03\x01\x02\x00"

    async def wait_for_disconnect(url, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(data)
        with suppress(ConnectionError):
            await reader.read()
        writer.close()

    async def run_scenario():
        stop = asyncio.Event()
        ready = asyncio.get_running_loop().create_future()
        settings = Settings(port=0, grpc_port=0, workers=1, **tls_options)
        server_task = asyncio.create_task(serve_until_stopped(settings, stop, ready.set_result))
        urls = await ready
        async with (
            asyncio.timeout(20),
            connect_async(urls["websocket"] + wire.WEBSOCKET_PATH, ssl=tls_context) as stream,
        ):
            await stream.send(build_open_message().SerializeToString())
            await stream.recv()
            await asyncio.gather(
                wait_for_disconnect(urls["websocket"], b""),
                wait_for_disconnect(urls["grpc"], b""),
                wait_for_disconnect(urls["websocket"], tls_record_header if uses_tls else b"GET / HTTP/1.1\r\nHo"),
                wait_for_disconnect(urls["grpc"], tls_record_header if uses_tls else HTTP2_PREFACE),
            )
            await stream.send(PING.SerializeToString())
            assert pb.ServerMessage.FromString(await stream.recv()).progress.messages_read == 1
        stop.set()
        await server_task

    asyncio.run(run_scenario())
