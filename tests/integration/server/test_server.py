import asyncio
import json
import ssl
import urllib.request
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.client import connect

import melwire
from melwire import errors, profiles, wire
from melwire.streaming.encoder import StreamEncoder
from melwire.v1 import speech_pb2 as pb
from melwire_server.statuses import STATUSES
from support.raw_client import (
    END,
    FRAME_PAIR,
    PING,
    PROFILE,
    SPEECH_METHOD_PATH,
    build_open_message,
    exchange_messages,
    is_grpc_serving,
    open_grpc_channel,
    serialize_message,
)
from support.servers import Server, create_certificate, run_melwire, wait_until
from support.speech import SAMPLE, SAMPLE_TEXT, build_speech, generate_noise, read_samples, split_chunks


def test_a_plain_client_needs_only_the_documented_messages(server, transport):
    encoder = StreamEncoder(PROFILE)
    replies, status = exchange_messages(server, transport, [build_open_message(), *encoder.push(read_samples()), END])
    assert replies[0].opened == wire.build_offer(PROFILE) and replies[-1].HasField("done")
    assert " ".join(word.text for reply in replies for word in reply.commit.words) == SAMPLE_TEXT
    assert replies[-2].commit.done_until == replies[-2].commit.resume_from == encoder.position
    assert status in (1000, grpc.StatusCode.OK)


FLOAT_PROFILE = profiles.shipped("es201108-float", 16000)
MALFORMED_STREAMS = {
    "not protobuf": ([b"\xff\xff\xff"], "not a melwire.v1.ClientMessage"),
    "empty": ([build_open_message(), b""], "empty"),
    "frames first": ([wire.build_frames_message(0, FRAME_PAIR)], "unexpected frames message before open"),
    "opened twice": ([build_open_message(), build_open_message()], "unexpected open message after open"),
    "no offer": ([pb.ClientMessage(open=pb.Open())], "must offer"),
    "half a pair": ([build_open_message(), wire.build_frames_message(0, FRAME_PAIR[:7])], "7 bytes"),
    "discontiguous frames": (
        [build_open_message(), wire.build_frames_message(0, FRAME_PAIR), wire.build_frames_message(4, FRAME_PAIR)],
        "stream is at 2",
    ),
    "first_frame out of range": (
        [build_open_message(), wire.build_frames_message(2**64 - 2, FRAME_PAIR)],
        "stream is at 0",
    ),
    "gap out of range": (
        [build_open_message(), wire.build_frames_message(0, FRAME_PAIR), wire.build_gap_message(90)],
        "outside the last block",
    ),
    "resumed backwards": ([build_open_message(resume_from=9)], "resume_from"),
    "not a index": (
        [build_open_message(FLOAT_PROFILE), wire.build_frames_message(0, np.full(28, np.nan, "<f4").tobytes())],
        "no front end",
    ),
    "too long": ([build_open_message(), wire.build_frames_message(0, FRAME_PAIR * 1501)], "30 s"),
    "too large": ([build_open_message(), bytes(wire.MAX_MESSAGE_BYTES + 1)], "bytes at most"),
    "too many phrases": ([build_open_message(phrases=["a"] * 1001)], "1000 phrases"),
    "unknown profile": ([pb.ClientMessage(open=pb.Open(offers=[pb.Offer(profile="x")]))], "it has es201108,"),
}


def test_a_malformed_message_ends_its_own_stream_and_no_other(server, transport):
    def generate_audio():
        yield read_samples()[:40000]
        for name, (messages, cause) in MALFORMED_STREAMS.items():
            replies, status = exchange_messages(server, transport, messages)
            assert cause in replies[-1].error.message, name
            assert status in STATUSES[type(errors.parse_wire_error(replies[-1].error.code, ""))], name
        yield read_samples()[40000:]

    status = melwire.Status()
    events = list(melwire.Client(server.get_url(transport)).stream(generate_audio(), status=status))
    assert events[-1].text == SAMPLE_TEXT and not status.breaks


def build_steps_strategy(profile):
    blocks = st.integers(0, 40).flatmap(
        lambda n: st.binary(min_size=n * profile.block_bytes, max_size=n * profile.block_bytes)
    )
    step = st.tuples(st.sampled_from(["frames"] * 4 + ["gap", "ping"]), blocks, st.sampled_from([0, 0, 0, 1, 2**40]))
    return st.tuples(st.just(profile), st.integers(0, 300), st.lists(step, max_size=12))


@given(st.sampled_from([PROFILE, profiles.shipped("mel-1200", 16000)]).flatmap(build_steps_strategy))
def test_any_payloads_end_in_order_with_all_committed(server, case):
    profile, done_until, steps = case
    messages = [build_open_message(profile, live=True, partials=True, done_until=done_until)]
    position = 0
    speaking = False
    for message_type, payload, skipped_frames in steps:
        if message_type == "frames":
            position += 0 if speaking else skipped_frames
            messages.append(wire.build_frames_message(position, payload))
            position += profile.count_frames(payload)
            speaking = True
        else:
            messages.append(wire.build_gap_message(position) if message_type == "gap" else PING)
            speaking &= message_type != "gap"
    replies, _ = exchange_messages(server, "ws", [*messages, END])
    commits = [reply.commit for reply in replies if reply.HasField("commit")]
    assert replies[-1].HasField("done"), replies[-1]
    assert [commit.done_until for commit in commits] == sorted(commit.done_until for commit in commits)
    assert not commits or (commits[-1].done_until, commits[-1].resume_from) == (max(position, done_until), position)


def test_health_reflection_and_metrics(server):
    assert (server.fetch_path("/healthz")[0], server.fetch_path("/readyz")[0]) == (200, 200)
    assert is_grpc_serving(server)
    with open_grpc_channel(server) as channel:
        descriptor = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol("melwire.v1.Speech")
        assert descriptor.service[0].method[0].name == "Recognise"
    initial_bytes = server.get_metric("melwire_payload_bytes_total", profile="mel-4800")
    sent = melwire.Client(server.get_url("ws"), profile="mel-4800").transcribe(SAMPLE).payload_bytes
    assert server.get_metric("melwire_payload_bytes_total", profile="mel-4800") == initial_bytes + sent


def test_unsafe_or_wrong_settings_are_refused_in_one_line(server):
    cases = [
        (["--host", "0.0.0.0"], {}, "needs a key"),
        (["--host", "0.0.0.0"], {"MELWIRE_API_KEY": "secret"}, "needs TLS"),
        (["--tls-cert", "cert.pem"], {}, "both --tls-cert and --tls-key"),
        (["--port", 0, "--tls-cert", "absent.pem", "--tls-key", "absent.pem"], {}, "cannot load absent.pem"),
        ([], {"MELWIRE_PAUSE_MS": "soon"}, "MELWIRE_PAUSE_MS"),
        (["--port", server.port], {}, "already in use"),
        (["--port", 0, "--grpc-port", server.grpc_port], {}, "in use"),
    ]
    for arguments, variables, cause in cases:
        result = run_melwire("serve", *arguments, env=variables)
        assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1, result.stderr


@pytest.fixture(scope="module")
def tls_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls_server")
    cert, flags = create_certificate(directory)
    flags += ["--sink", directory / "finals.jsonl", "--log-format", "json"]
    with Server(directory, *flags, env={"MELWIRE_API_KEY": "old-secret, new-secret"}) as running:
        running.cert = cert
        running.sink = directory / "finals.jsonl"
        yield running


def test_tls_and_keys(tls_server, transport):
    url = tls_server.get_url(transport + "s")
    for key in ("old-secret", "new-secret"):
        assert melwire.Client(url, api_key=key, ca_file=tls_server.cert).transcribe(SAMPLE).text == SAMPLE_TEXT
    refusal_count = tls_server.log.count('"unauthorised"')
    for key, cause in [("wrong-secret", "key is wrong"), (None, "needs a key")]:
        with pytest.raises(errors.UnauthorisedError, match=cause):
            list(melwire.Client(url, api_key=key, ca_file=tls_server.cert).stream([], wait_for_server=True))
    wait_until(lambda: tls_server.log.count('"unauthorised"') == refusal_count + 2)  # and neither was retried
    with pytest.raises(errors.StreamError, match=r"(?i)certificate"):
        melwire.Client(url, api_key="new-secret").transcribe(SAMPLE)
    with urllib.request.urlopen(
        f"https://127.0.0.1:{tls_server.port}/readyz", context=ssl.create_default_context(cafile=tls_server.cert)
    ) as reply:
        assert reply.status == 200


def test_the_wrong_port_or_scheme_is_named(server, tls_server):
    cases = [
        (f"grpc://127.0.0.1:{server.port}", "an HTTP port"),
        (f"grpcs://127.0.0.1:{tls_server.port}", "an HTTP port"),
        (f"ws://127.0.0.1:{server.grpc_port}", "its gRPC port"),
        *((server.get_url(scheme), "has no TLS") for scheme in ("grpcs", "wss", "rtp+https")),
        *((tls_server.get_url(scheme), "require TLS") for scheme in ("grpc", "ws")),
    ]
    for url, cause in cases:
        with pytest.raises(errors.StreamError, match=cause):
            melwire.Client(url, ca_file=tls_server.cert).transcribe(SAMPLE)


def test_the_sink_has_each_final_and_the_log_has_no_text_or_key(tls_server):
    client = melwire.Client(
        tls_server.get_url("wss"), api_key="new-secret", ca_file=tls_server.cert, device_id='buoy "7"\n'
    )
    for event in client.stream(split_chunks(build_speech(2)[0]), partials=False):
        lines = [json.loads(line) for line in tls_server.sink.read_text().splitlines()]
        (line,) = (line for line in lines if line["device_id"] == 'buoy "7"\n' and line["text"] == event.text)
        assert line["frame"] == round(event.start * 100) and line["stream_id"]
    assert all(json.loads(line)["message"] for line in tls_server.log.splitlines())
    assert not any(secret in tls_server.log for secret in ("secret", "engine", "weather"))


def test_limits_on_streams_and_idle_time(tmp_path):
    with Server(tmp_path, "--max-streams", 2, "--idle-seconds", 3) as server, ExitStack() as stack:
        websockets = [stack.enter_context(connect(server.get_url("ws") + "/v1/stream")) for _ in range(2)]
        for websocket in websockets:
            websocket.send(serialize_message(build_open_message()))
            websocket.recv()
        assert exchange_messages(server, "ws", [build_open_message()])[1] == 1013
        # The client retries until a stream closes.
        assert melwire.Client(server.get_url("grpc")).transcribe(SAMPLE).text == SAMPLE_TEXT
        assert pb.ServerMessage.FromString(websockets[0].recv()).error.code == "idle"


def test_memory_is_flat_over_a_long_stream_and_after_abandoned_ones(server, transport, soak):
    minutes = 600 if soak else 12
    abandoned_count = 2000 if soak else 100
    minute = np.concatenate([build_speech(3)[0], generate_noise(60)])[: 60 * 16000]
    client = melwire.Client(server.get_url(transport))
    stream = client.stream((minute for _ in range(minutes)), gate=False, partials=False, buffer_bytes=1 << 18)
    resident_mb = [server.read_resident_mb() for event in stream if "bridge" in event.text]
    assert len(resident_mb) == minutes and max(resident_mb[minutes // 2 :]) < max(resident_mb[: minutes // 2]) + 40

    messages = [
        build_open_message(live=True, partials=True),
        *StreamEncoder(PROFILE).push(read_samples()[:24000]),
        wire.build_gap_message(148),
        END,
    ]
    for index in range(abandoned_count):
        sent = [serialize_message(message) for message in messages[: index % (len(messages) + 1)]]
        if transport == "ws":
            with connect(server.get_url("ws") + "/v1/stream", close_timeout=0) as websocket:
                for message in sent:
                    websocket.send(message)
                websocket.close_socket()
        else:
            with open_grpc_channel(server) as channel:
                call = channel.stream_stream(SPEECH_METHOD_PATH)(iter(sent))
                if sent:
                    next(call)
                call.cancel()
    wait_until(lambda: server.get_metric("melwire_streams") == server.get_metric("melwire_queue_seconds") == 0)
    assert server.read_resident_mb() < max(resident_mb) + 40


def test_silence_keeps_a_stream_open(tmp_path, soak):
    seconds = 600 if soak else 26
    flags = [] if soak else ["--idle-seconds", 23]

    async def generate_audio():
        for second in range(seconds):
            await asyncio.sleep(1)
            yield generate_noise(1, seed=second)
        yield read_samples()

    async def run_stream(url):
        status = melwire.Status()
        events = [event async for event in melwire.AsyncClient(url).stream(generate_audio(), status=status)]
        assert events[-1].text == SAMPLE_TEXT and events[-1].start > seconds - 0.5 and not status.breaks

    async def run_both_transports(server):
        await asyncio.gather(run_stream(server.get_url("ws")), run_stream(server.get_url("grpc")))

    with Server(tmp_path, *flags) as server:
        asyncio.run(run_both_transports(server))
