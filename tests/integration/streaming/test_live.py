"""Live streams from the client to a real server. Exact words and times are checked against the stub model."""

import asyncio
import itertools
import json
import signal
import subprocess
import sys
import threading

import jiwer
import numpy as np
import pytest

import melwire
from melwire import profiles
from melwire.errors import UsageError
from support.proxy import Proxy
from support.servers import MELWIRE, find_free_port, run_melwire, wait_until
from support.speech import (
    RECORDINGS,
    ROOT,
    SAMPLE,
    SAMPLE_TEXT,
    build_speech,
    generate_noise,
    read_samples,
    split_chunks,
    split_words,
)
from support.stub_model import TONE_PERIOD_SECONDS, compute_expected_words, generate_tone_words

SAMPLES_PER_FRAME = 160
ES201108_BYTES_PER_SECOND = 600
MAX_WORD_ERROR_RATE = 0.04  # the real model may get one word of three sentences wrong


def select_finals(events):
    return [event for event in events if event.is_final]


def collect_final_words(events):
    return split_words(" ".join(event.text for event in select_finals(events)))


def build_tone_utterances(utterance_count, *, word_count=3, silence_seconds=2.0):
    """Each utterance has half of `silence_seconds` on either side."""
    utterance = np.pad(generate_tone_words(word_count), round(silence_seconds * 16000 / 2))
    return np.tile(utterance, utterance_count)


async def stream_with_flushes(client, clip, rate, clip_count):
    """The finals of `clip`, sent `clip_count` times. Each is sent only after the final of the one before it."""
    final_received = asyncio.Event()

    async def generate_audio():
        for _ in range(clip_count):
            yield clip
            yield melwire.FLUSH
            await final_received.wait()
            final_received.clear()

    events = []
    async with asyncio.timeout(120):
        async for event in client.stream(generate_audio(), rate, partials=False):
            events.append(event)
            final_received.set()
    return events


@pytest.mark.parametrize("profile", ["es201108", "mel-2400", "pcm"])
def test_final_follows_each_pause_and_times_include_dtx_silence(stub_server, transport, profile):
    audio = build_tone_utterances(3, silence_seconds=8)
    status = melwire.Status()
    with melwire.Client(stub_server.get_url(transport), profile=profile) as client:
        finals = select_finals(client.stream(split_chunks(audio.tobytes(), 777), rate=16000, status=status))
    expected = compute_expected_words(audio, profile)
    assert [final.text.split() for final in finals] == [expected[:3], expected[3:6], expected[6:]]
    assert [f"w{round(final.start * 100)}" for final in finals] == expected[::3]
    full_payload_bytes = profiles.shipped(profile, 16000).count_bytes(len(audio) // SAMPLES_PER_FRAME)
    assert status.payload_bytes < 0.5 * full_payload_bytes


@pytest.mark.parametrize("profile", ["es201108", "mel-2400", "pcm"])
def test_real_model_gives_a_timed_final_for_each_sentence(server, profile):
    audio, text, start_times = build_speech(3, pause=8)
    with melwire.Client(server.get_url("grpc"), profile=profile) as client:
        finals = select_finals(client.stream(split_chunks(audio)))
    assert jiwer.wer(" ".join(split_words(text)), " ".join(collect_final_words(finals))) < MAX_WORD_ERROR_RATE
    assert [final.start for final in finals] == pytest.approx(start_times, abs=0.35)


@pytest.mark.parametrize("profile", ["es201108", "mel-2400"])
def test_flush_gives_the_final_without_more_audio_and_keeps_the_time(stub_server, profile):
    clip = np.pad(generate_tone_words(3, rate=44100), (round(2 * TONE_PERIOD_SECONDS * 44100), 0))
    finals = asyncio.run(
        stream_with_flushes(melwire.AsyncClient(stub_server.get_url("ws"), profile=profile), clip, 44100, 3)
    )
    assert [len(final.words) for final in finals] == [3, 3, 3]
    assert np.diff([final.start for final in finals]) == pytest.approx(len(clip) / 44100, abs=1e-6)
    assert np.diff([final.end for final in finals]) == pytest.approx(len(clip) / 44100, abs=1e-6)


@pytest.mark.parametrize("profile", ["es201108", "mel-2400"])
def test_real_model_recognizes_speech_that_ends_at_a_flush(server, profile):
    clip = read_samples(RECORDINGS[0].path, 44100)
    finals = asyncio.run(
        stream_with_flushes(melwire.AsyncClient(server.get_url("ws"), profile=profile), clip, 44100, 3)
    )
    assert collect_final_words(finals) == split_words(RECORDINGS[0].text) * 3
    assert np.diff([final.start for final in finals]) == pytest.approx(len(clip) / 44100, abs=0.33)


def test_partials_arrive_during_speech(server, transport):
    partial_received = threading.Event()

    def generate_audio():
        yield read_samples()[:40000]
        assert partial_received.wait(60)
        yield read_samples()[40000:]

    events = []
    for event in melwire.Client(server.get_url(transport)).stream(generate_audio()):
        events.append(event)
        partial_received.set()
    assert not events[0].is_final and split_words(events[0].text)[:3] == ["the", "weather", "station"]
    assert events[-1].is_final and events[-1].text == SAMPLE_TEXT


def test_pause_within_a_sentence_adds_no_word(server):
    audio = np.insert(read_samples(), 56160, generate_noise(0.5, 30))  # after "snow"
    finals = select_finals(melwire.Client(server.get_url("ws")).stream([audio]))
    assert len(finals) == 2 and collect_final_words(finals) == split_words(SAMPLE_TEXT)


def test_dtx_sends_no_stationary_noise_and_all_quiet_speech_in_it(server):
    audio = generate_noise(70, 200)
    status = melwire.Status()
    client = melwire.Client(server.get_url("grpc"))
    assert list(client.stream(split_chunks(audio), status=status)) == [] and status.payload_bytes == 0
    speech = read_samples() // 6
    audio[60 * 16000 :][: len(speech)] += speech
    assert collect_final_words(client.stream(split_chunks(audio))) == split_words(SAMPLE_TEXT)


def test_failing_source_still_gets_the_text_of_its_audio(stub_server):
    audio = build_tone_utterances(1, silence_seconds=0.5)

    def generate_audio():
        yield audio
        raise OSError("unplugged")

    events = []
    with pytest.raises(OSError, match="unplugged"):
        events.extend(melwire.Client(stub_server.get_url("ws")).stream(generate_audio()))
    assert collect_final_words(events) == compute_expected_words(audio)


def test_leaving_a_stream_early_closes_its_connection(stub_server, transport):
    with Proxy(stub_server.get_port(transport)) as proxy, melwire.Client(proxy.get_url(transport)) as client:
        for _ in client.stream(itertools.repeat(build_tone_utterances(1)), buffer_bytes=30_000):
            break
        wait_until(lambda: proxy.connection_count == 1 and not proxy.open_connection_count)


def test_hang_up_after_disconnects_in_silence_and_reconnects_for_speech(stub_server, transport):
    audio = build_tone_utterances(1, silence_seconds=6)
    with Proxy(stub_server.get_port(transport)) as proxy:

        def generate_audio():
            for connection_count in (1, 2):
                yield audio
                wait_until(lambda: proxy.connection_count >= connection_count and not proxy.open_connection_count)  # noqa: B023

        events = melwire.Client(proxy.get_url(transport)).stream(generate_audio(), hang_up_after=0.2)
        assert collect_final_words(events) == compute_expected_words(np.tile(audio, 2))


def test_full_replay_buffer_is_logged_and_loses_nothing(stub_server, caplog):
    audio = build_tone_utterances(14, word_count=8)
    status = melwire.Status()
    with Proxy(stub_server.port) as proxy:

        def restore_link_when_full():
            wait_until(lambda: status.buffer_full)
            proxy.is_down = False

        proxy.is_down = True
        threading.Thread(target=restore_link_when_full).start()
        client = melwire.Client(proxy.get_url("ws"))
        events = client.stream(split_chunks(audio), status=status, wait_for_server=True, buffer_bytes=27_000)
        assert collect_final_words(events) == compute_expected_words(audio)
    assert "buffer is full" in caplog.text


def test_spool_keeps_speech_across_a_killed_process(stub_server, tmp_path):
    audio = build_tone_utterances(2)
    expected = compute_expected_words(audio)
    client = melwire.Client(stub_server.get_url("ws"))
    spool_path = tmp_path / "stream.melwire"
    min_spool_bytes = (len(audio) / 16000 - 0.2) * ES201108_BYTES_PER_SECOND
    arguments = ["listen", "--server", f"ws://127.0.0.1:{find_free_port()}", "--spool", tmp_path, "--no-gate"]
    with subprocess.Popen([*MELWIRE, *arguments], stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(audio.tobytes())
            process.stdin.flush()
            wait_until(lambda: spool_path.exists() and spool_path.stat().st_size > min_spool_bytes)
            with pytest.raises(UsageError, match="another stream"):
                list(client.stream([], spool=tmp_path))
        finally:
            process.kill()
    assert split_words(client.transcribe(spool_path).text) == expected
    for first_final in client.stream([], spool=tmp_path, partials=False):  # noqa: B007
        break
    finals = select_finals(client.stream([build_tone_utterances(1)], spool=tmp_path))
    assert finals[0].text == first_final.text  # leaving the loop did not confirm its delivery
    assert collect_final_words(finals[:2]) == expected
    assert [len(final.words) for final in finals] == [3, 3, 3]
    assert not spool_path.exists()


def test_listen_reads_raw_pcm_and_prints_the_last_final_on_sigint(server):
    arguments = ["listen", "--server", server.get_url("grpc"), "--rate", "8000", "--format", "json", "--partials"]
    with subprocess.Popen([*MELWIRE, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(read_samples(RECORDINGS[0].path, 8000).tobytes())
        process.stdin.flush()
        assert not json.loads(process.stdout.readline())["is_final"]
        process.send_signal(signal.SIGINT)
        last_event = json.loads(process.stdout.readlines()[-1])
        assert process.wait(60) == 0
    assert last_event["is_final"] and split_words(last_event["text"]) == split_words(RECORDINGS[0].text)


def test_listen_reports_a_missing_microphone(stub_server):
    result = run_melwire("listen", "--server", stub_server.get_url("ws"), "--device", "no such microphone")
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "microphone" in result.stderr


@pytest.mark.parametrize("example", ["stream.py", "stream_async.py"])
def test_streaming_examples_print_the_sample_text(server, example):
    command = [sys.executable, ROOT / "examples" / example, server.get_url("grpc"), SAMPLE]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1].endswith(SAMPLE_TEXT), result.stderr
