"""Resume and failover, with the real model."""

import random
import signal
import threading
import time

import jiwer
import numpy as np
import pytest

import melwire
from melwire.errors import UnavailableError
from support.proxy import Proxy
from support.servers import Server, find_free_port, wait_until
from support.speech import SAMPLE, SAMPLE_TEXT, build_speech, split_chunks, split_words, write_wav


def collect_finals(url, source, status=None, profile="es201108", **options):
    with melwire.Client(url, profile=profile) as client:
        return [event for event in client.stream(source, status=status, **options) if event.is_final]


def list_texts_and_times(finals):
    return [(final.text, final.start, final.end) for final in finals]


def test_cuts_freezes_and_server_kills_neither_lose_nor_repeat_a_final(tmp_path, transport, soak):
    sentence_count = 125 if soak else 20
    disconnect_count = 30 if soak else 8
    kill_count = 2 if soak else 1
    passages = [build_speech(5, pause)[0] for pause in (0.8, 0.1, 2.5, 0.6, 0.3)]
    chunks = split_chunks(np.concatenate([passages[index % 5] for index in range(sentence_count // 5)]), 8000)
    status = melwire.Status()
    faults = ["kill"] * kill_count + ["freeze", "freeze up"] * (disconnect_count // 6 if soak else 1)
    faults += ["cut"] * (disconnect_count + kill_count - len(faults))
    fault_indices = random.Random(transport).sample(range(4, len(chunks) - 4), len(faults))
    fault_by_chunk_index = dict(zip(fault_indices, faults, strict=True))
    with Server(tmp_path) as server, Proxy(server.get_port(transport)) as proxy:

        def inject_fault(fault):
            wait_until(lambda: status.server)
            previous_count = status.breaks.total()
            if fault == "kill":
                server.kill()
                server.start()
            elif fault == "cut":
                proxy.cut_connections()
            else:
                proxy.freeze_connections(["up"] if fault == "freeze up" else ["up", "down"])
            wait_until(lambda: status.breaks.total() > previous_count)

        def generate_chunks():
            for index, chunk in enumerate(chunks):
                yield chunk
                time.sleep(0.02)
                if fault := fault_by_chunk_index.get(index):
                    inject_fault(fault)

        expected = collect_finals(server.get_url(transport), chunks)
        actual = collect_finals(proxy.get_url(transport), generate_chunks(), status)
    assert status.breaks.total() >= len(faults)
    assert len(expected) >= sentence_count // 2
    assert list_texts_and_times(actual) == list_texts_and_times(expected)


@pytest.mark.parametrize("profile", ["mel-1200", "pcm"])
def test_continuous_speech_resumes_after_every_commit(server, tmp_path, profile):
    path = write_wav(tmp_path / "talk.wav", build_speech(20, pause=0)[0])
    expected = melwire.Client(server.get_url("ws"), profile=profile).transcribe(path)
    with Proxy(server.port) as proxy:
        client = melwire.Client(proxy.get_url("ws"), profile=profile)
        actual = client.transcribe(path, on_progress=lambda *_: proxy.cut_connections())
    assert proxy.connection_count > 1
    assert len(expected.segments) > 2
    assert jiwer.wer(" ".join(split_words(expected.text)), " ".join(split_words(actual.text))) <= 0.01


def test_unreachable_servers_are_skipped(server):
    urls = [f"grpc://127.0.0.1:{find_free_port()}", f"ws://127.0.0.1:{find_free_port()}", server.get_url("ws")]
    assert melwire.Client(urls).transcribe(SAMPLE).text == SAMPLE_TEXT


def test_sigterm_fails_readiness_and_live_streams_fail_over(server, tmp_path, transport):
    audio, text, start_times = build_speech(3)
    status = melwire.Status()
    split_index = int((start_times[1] + 1) * 16000)
    with Server(tmp_path, "--drain-notice-seconds", 1) as draining_server:

        def generate_chunks():
            yield audio[:split_index]
            wait_until(lambda: draining_server.get_metric("melwire_finals_total"))
            draining_server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: draining_server.fetch_path("/readyz")[0] == 503)
            assert draining_server.fetch_path("/healthz")[0] == 200
            time.sleep(1.5)
            yield audio[split_index:]
            wait_until(lambda: status.server == server.get_url(transport))

        finals = collect_finals(
            [draining_server.get_url(transport), server.get_url(transport)], generate_chunks(), status
        )
        assert draining_server.process.wait(60) == 0
    assert split_words(" ".join(final.text for final in finals)) == split_words(text)


def test_a_file_gives_up_when_its_server_stays_unreachable(server, tmp_path):
    path = write_wav(tmp_path / "talk.wav", build_speech(60)[0])
    with Proxy(server.port) as proxy:

        def start_outage(*_):
            proxy.is_down = True
            proxy.cut_connections()

        with pytest.raises(UnavailableError, match="cannot reach"):
            melwire.Client(proxy.get_url("ws"), give_up_after=1).transcribe(path, on_progress=start_outage)


def test_speech_beyond_capacity_is_deferred_or_fails_over(server, tmp_path):
    audio, text, _ = build_speech(1)
    status = melwire.Status()
    stop_requested = threading.Event()
    with Server(tmp_path, "--max-talkers", 1) as full_server:
        full_url = full_server.get_url("ws")

        def generate_endless_speech():
            while not stop_requested.wait(0.1):
                yield audio[8000:9600] // random.choice([1, 30])

        def generate_chunks():
            yield audio[:20000]
            # Silence that continues the source, which would otherwise count as stalled before the failover.
            while status.server != server.get_url("ws"):
                time.sleep(0.05)
                yield audio[:1] * 0
            yield audio[20000:]

        slot_holder = threading.Thread(
            target=lambda: collect_finals(full_url, generate_endless_speech(), partials=False, pause_ms=5000)
        )
        slot_holder.start()
        try:
            wait_until(lambda: full_server.get_metric("melwire_talkers") == 1)
            (deferred_final,) = collect_finals(full_url, [audio])
            assert deferred_final.deferred
            assert split_words(deferred_final.text) == split_words(text)
            assert full_server.get_metric("melwire_deferrals_total") >= 1

            (final,) = collect_finals([full_url, server.get_url("ws")], generate_chunks(), status)
            assert not final.deferred
            assert split_words(final.text) == split_words(text)
            assert status.breaks["busy"] == 1
        finally:
            stop_requested.set()
            slot_holder.join()
