"""The tests replay the behavior of Vosk's known clients."""

import json
import socket
import time

import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from melwire_server.gateways.vosk.handler import PROMPT_GAP_SECONDS
from support.gateways import EOF_TEXT, RESET_TEXT, exchange_message, join_vosk_text
from support.gateways import gateway_server as gateway_server
from support.gateways import restricted_server as restricted_server
from support.servers import wait_until
from support.speech import RECORDINGS, SAMPLE, build_speech, generate_noise, read_samples, split_chunks, split_words

LIGHTS = RECORDINGS[-1]
LIGHTS_TEXT = "turn on the lights in the living room"
WIDEBAND_CONFIG = {"sample_rate": 16000}


def build_chunks(rate=8000, size=3200):
    return split_chunks(read_samples(LIGHTS.path, rate).tobytes(), size)


def send_silence_until(connection, key):
    """Send silence until a reply has text under `key`."""
    for _ in range(100):
        if text := exchange_message(connection, bytes(3200)).get(key):
            return text
    raise AssertionError(f"no reply had {key!r}")


def test_the_python_sample_gets_one_reply_for_each_chunk_and_a_final_for_each_utterance(gateway_server):
    audio, text, starts = build_speech(2, pause=1.6)
    *chunk_replies, eof_reply = gateway_server.run_vosk_client(split_chunks(audio.tobytes(), 6400), WIDEBAND_CONFIG)
    finals = [reply for reply in chunk_replies if reply.keys() != {"partial"}]
    assert eof_reply == {"text": ""} and join_vosk_text(finals) == " ".join(split_words(text))
    assert [final["result"][0]["start"] for final in finals] == pytest.approx(starts, abs=0.3)
    for final in finals:
        assert [word["word"] for word in final["result"]] == final["text"].split()
        assert all(
            word.keys() == {"conf", "end", "start", "word"} and 0 < word["conf"] <= 1 for word in final["result"]
        )


def test_partial_has_the_text_of_the_current_utterance(gateway_server):
    with gateway_server.connect_vosk() as connection:
        exchange_message(connection, build_chunks(size=32000)[0])
        assert wait_until(lambda: exchange_message(connection, b"")["partial"].startswith("turn on"))


def test_with_no_config_the_rate_is_8000_and_the_path_is_ignored(gateway_server):
    assert join_vosk_text(gateway_server.run_vosk_client(build_chunks(), path="/asr/en/")) == LIGHTS_TEXT
    assert (
        join_vosk_text(gateway_server.run_vosk_client(build_chunks(16000), path="/?sample_rate=16000&language=en"))
        == LIGHTS_TEXT
    )


def test_reset_returns_a_final_and_word_times_continue(gateway_server):
    with gateway_server.connect_vosk() as connection:
        finals = []
        for end in (RESET_TEXT, '{"eof":1}'):
            assert all("partial" in exchange_message(connection, chunk) for chunk in build_chunks())
            finals.append(exchange_message(connection, end))
    assert [final["text"] for final in finals] == [LIGHTS_TEXT] * 2
    first, second = (final["result"][-1]["start"] for final in finals)
    assert second - first == pytest.approx(len(read_samples(LIGHTS.path)) / 16000, abs=0.25)


def test_config_selects_words_and_alternatives(gateway_server):
    ignored = {"model": "/no/such/model", "unknown_field": 1, "phrase_list": ["open the door", "[unk]"]}
    assert gateway_server.run_vosk_client(build_chunks(), {"words": 0, **ignored})[-1] == {"text": LIGHTS_TEXT}
    eof_reply = gateway_server.run_vosk_client(build_chunks(), {"max_alternatives": 3})[-1]
    (alternative,) = eof_reply.pop("alternatives")
    assert (
        eof_reply == {}
        and alternative["text"] == LIGHTS_TEXT
        and alternative.keys() == {"confidence", "result", "text"}
    )
    assert alternative["result"][0].keys() == {"end", "start", "word"}


def test_a_config_after_audio_has_no_reply_and_no_effect(gateway_server):
    first, *rest = build_chunks()
    with gateway_server.connect_vosk() as connection:
        exchange_message(connection, first)
        connection.send(json.dumps({"config": {"sample_rate": 48000}}))
        assert join_vosk_text([exchange_message(connection, chunk) for chunk in [*rest, EOF_TEXT]]) == LIGHTS_TEXT


def test_silence_and_empty_input_give_an_empty_final(gateway_server):
    assert gateway_server.run_vosk_client([]) == [{"text": ""}]
    assert gateway_server.run_vosk_client([b"", bytes(1), *[bytes(16000)] * 8]) == [{"partial": ""}] * 10 + [
        {"text": ""}
    ]


def test_node_sends_a_whole_wav_file_and_reads_only_at_the_end(gateway_server):
    chunks = split_chunks(SAMPLE.read_bytes(), 1000)
    with gateway_server.connect_vosk() as connection:
        for chunk in [*chunks, EOF_TEXT]:
            connection.send(chunk)
        replies = list(map(json.loads, connection))
    assert len(replies) == len(chunks) + 1 and join_vosk_text(replies).startswith(
        "the weather station on the northern ridge"
    )


def test_a_long_file_loses_nothing_and_its_replies_fit_the_c_sharp_sample(gateway_server):
    audio, text, _ = build_speech(12, pause=1.6)
    *chunk_replies, eof_reply = gateway_server.run_vosk_client(split_chunks(audio.tobytes(), 8000), WIDEBAND_CONFIG)
    assert join_vosk_text([*chunk_replies, eof_reply]) == " ".join(split_words(text))
    assert max(len(json.dumps(reply)) for reply in chunk_replies) <= 4096


def test_asterisk_gets_one_final_per_prompt_and_none_from_the_previous_prompt(gateway_server):
    with gateway_server.connect_vosk(subprotocols=["ws"]) as connection:
        assert connection.subprotocol is None and "sec-websocket-extensions" not in connection.response.headers
        for _ in range(2):
            assert not join_vosk_text([exchange_message(connection, chunk) for chunk in build_chunks()])
            assert send_silence_until(connection, "text") == LIGHTS_TEXT
            for chunk in build_chunks()[:6]:  # the caller goes on talking as the prompt ends
                exchange_message(connection, chunk)
            time.sleep(PROMPT_GAP_SECONDS + 0.5)
        connection.send(EOF_TEXT)


def test_freeswitch_sends_no_eof_and_drops_the_socket(gateway_server):
    with gateway_server.connect_vosk() as connection:
        for chunk in build_chunks():
            exchange_message(connection, chunk)
        assert send_silence_until(connection, "text") == LIGHTS_TEXT
        connection.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: gateway_server.get_metric("melwire_streams") == 0)


def test_jigasi_gives_a_float_rate_and_may_send_all_at_once(gateway_server):
    for size in (48000, 1 << 20):
        replies = gateway_server.run_vosk_client(build_chunks(48000, size), {"sample_rate": 48000.0})
        assert join_vosk_text(replies) == LIGHTS_TEXT and all(
            "partial" in reply or "text" in reply for reply in replies
        )


def test_idle_client_outlasts_idle_seconds(restricted_server):
    with restricted_server.connect_vosk() as connection:
        exchange_message(connection, generate_noise(0.2).tobytes())
        time.sleep(4.5)  # beyond this server's --idle-seconds
        assert exchange_message(connection, EOF_TEXT) == {"text": ""}


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        ("hello", 1002, "must be JSON with config, reset or eof"),
        ('{"config": 5}', 1002, "config: it must be a JSON object"),
        ('{"config": {"sample_rate": 0}}', 1002, "config.sample_rate"),
        ('{"config": {"language": "ja"}}', 1003, "lacks the language 'ja'"),
        (b"OggS" + bytes(100), 1002, "this is Ogg, not raw PCM"),
    ],
)
def test_invalid_message_closes_the_connection_with_its_cause(gateway_server, message, code, cause):
    with gateway_server.connect_vosk() as connection, pytest.raises(ConnectionClosed) as raised:
        connection.send(message)
        wait_until(lambda: not exchange_message(connection, bytes(100)))
    assert raised.value.rcvd.code == code and cause in raised.value.rcvd.reason


def test_a_script_may_give_the_servers_name_as_its_origin_and_a_browser_may_not(restricted_server):
    def connect_by_name(user_agent):
        tcp_socket = socket.create_connection(("127.0.0.1", restricted_server.vosk_port))
        return connect("ws://asr.example", sock=tcp_socket, origin="http://asr.example", user_agent_header=user_agent)

    with connect_by_name(None) as connection:
        assert exchange_message(connection, EOF_TEXT) == {"text": ""}
    with pytest.raises(InvalidStatus, match="403"):
        connect_by_name("Mozilla/5.0").__enter__()


def test_other_networks_and_other_origins_are_refused(restricted_server):
    for options, cause in [
        ({"source_address": ("127.0.0.2", 0)}, b"--allowed-network"),
        ({"origin": "http://elsewhere.example"}, b"--allowed-origin"),
    ]:
        with pytest.raises(InvalidStatus) as raised:
            restricted_server.connect_vosk(**options).__enter__()
        assert raised.value.response.status_code == 403 and cause in raised.value.response.body


def test_lone_surrogate_in_phrase_list_is_accepted(gateway_server):
    replies = gateway_server.run_vosk_client(build_chunks(), {"phrase_list": ["\ud800", "open \udfff door"]})
    assert join_vosk_text(replies) == LIGHTS_TEXT


def test_fragmented_messages_get_one_reply_each(gateway_server):
    config = json.dumps({"config": {"phrase_list": [f"Zürich {index}" for index in range(2000)]}}, ensure_ascii=False)
    with gateway_server.connect_vosk() as connection:
        connection.send(config)
        replies = [exchange_message(connection, build_chunks(size=20_001)), exchange_message(connection, EOF_TEXT)]
        assert list(connection) == []
    assert join_vosk_text(replies) == LIGHTS_TEXT
