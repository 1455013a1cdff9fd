from dataclasses import replace

import numpy as np
import pytest

from melwire.errors import StreamError
from melwire_server.backends.local.jobs import Priority
from support.simulated_backend import SessionDriver, SimulatedBackend, build_utterance, encode_audio
from support.stub_model import compute_expected_words

MESSAGE_FRAMES = 8


def send_in_real_time(backend, driver, payload):
    message_bytes = driver.profile.count_bytes(MESSAGE_FRAMES)
    for offset in range(0, len(payload), message_bytes):
        backend.clock.now += MESSAGE_FRAMES / 100
        driver.send_payload(payload[offset : offset + message_bytes])
        backend.run_until_idle()


@pytest.mark.parametrize("profile_name", ["es201108", "mel-1200", "pcm"])
@pytest.mark.parametrize("live", [False, True])
def test_each_word_is_committed_once_across_endpoints_and_overlaps(profile_name, live):
    audio = np.concatenate([build_utterance(3, trailing_seconds=3), build_utterance(110, trailing_seconds=1)])
    backend = SimulatedBackend()
    driver = SessionDriver(backend, profile_name, live=live)
    driver.send_payload(encode_audio(audio, profile_name))
    driver.send_gap()
    driver.session.end()
    assert not driver.is_done
    backend.run_until_idle()
    assert driver.words == compute_expected_words(audio, profile_name)
    assert len(driver.words) == 113
    assert driver.is_done
    assert driver.commits[-1].done_until == driver.commits[-1].resume_from == driver.position
    assert backend.memory_budget.used_bytes == 0


def test_word_times_are_seconds_from_the_start_of_the_stream():
    backend = SimulatedBackend()
    driver = SessionDriver(backend, "pcm")
    driver.position = 100_000
    driver.send_payload(encode_audio(build_utterance(1), "pcm"))
    driver.send_gap()
    backend.run_until_idle()
    assert [(word.start, word.end) for word in driver.commits[0].words] == [(1000.64, 1000.96)]


@pytest.mark.parametrize("options", [{"live": True}, {"live": False}, {"done_until": 10**12}])
def test_unpaced_silence_is_read_at_200_times_real_time(options):
    backend = SimulatedBackend()
    driver = SessionDriver(backend, **options)
    payload = encode_audio(np.zeros(161_000, np.int16))
    for second in range(3):
        backend.clock.now = second
        for _ in range(30):
            if not driver.session.full:
                driver.send_payload(payload)
    assert driver.position / 100 == pytest.approx(600, abs=15)


def test_each_payload_is_decoded_once(monkeypatch):
    backend = SimulatedBackend()
    driver = SessionDriver(backend, live=True, partials=True)
    decoded = []
    decode = driver.profile.decode
    monkeypatch.setattr(driver.profile, "decode", lambda payload: decoded.append(payload) or decode(payload))
    payload = encode_audio(build_utterance(4, trailing_seconds=1))
    send_in_real_time(backend, driver, payload)
    assert b"".join(decoded) == payload


def test_partials_grow_and_the_speculative_final_is_reused():
    backend = SimulatedBackend()
    driver = SessionDriver(backend, live=True, partials=True)
    send_in_real_time(backend, driver, encode_audio(build_utterance(3, trailing_seconds=1)))
    assert driver.partials == ["w62", "w62 w110", "w62 w110 w158"]
    assert driver.words == ["w62", "w110", "w158"]
    assert [segment.is_partial for segment in backend.model.segments].count(False) == 1


def test_speculative_final_is_discarded_when_speech_continues():
    backend = SimulatedBackend()
    driver = SessionDriver(backend, live=True)
    audio = np.concatenate([build_utterance(1), build_utterance(1, leading_seconds=0.24, trailing_seconds=1)])
    send_in_real_time(backend, driver, encode_audio(audio))
    assert [len(commit.words) for commit in driver.commits] == [2]
    assert len(backend.model.segments) == 2
    assert driver.partials == []


def test_commits_keep_their_order_when_a_later_segment_finishes_first():
    backend = SimulatedBackend()
    driver = SessionDriver(backend)
    driver.send_payload(encode_audio(build_utterance(2, trailing_seconds=9)))
    assert driver.commits == []
    backend.run_until_idle()
    assert [len(commit.words) for commit in driver.commits] == [2, 0]


def test_speech_without_a_slot_is_deferred():
    backend = SimulatedBackend(max_talkers=1)
    admitted, deferred = (SessionDriver(backend, live=True) for _ in range(2))
    for driver in (admitted, deferred):
        driver.send_payload(encode_audio(build_utterance(2)))
    assert (admitted.is_waiting, deferred.is_waiting) == (False, True)
    admitted.send_gap()
    deferred.send_gap()
    assert backend.list_queued_priorities() == [Priority.LIVE, Priority.FILE]
    backend.run_until_idle()
    assert [driver.commits[0].deferred for driver in (admitted, deferred)] == [False, True]
    assert deferred.words == admitted.words
    assert not deferred.is_waiting


@pytest.mark.parametrize("talkspurt_frames", [2, 40])
def test_tiny_talkspurts_lose_live_priority_after_the_burst(talkspurt_frames):
    backend = SimulatedBackend(rtfx=1000)
    driver = SessionDriver(backend, "pcm", live=True)
    driver.send_payload(encode_audio(build_utterance(3, leading_seconds=0.56), "pcm"))
    for _ in range(50):
        driver.send_gap()
        driver.send_payload(bytes(driver.profile.count_bytes(talkspurt_frames)))
    backend.run_until_idle()
    assert [commit.deferred for commit in driver.commits] == [False] * 9 + [True] * 41


def test_reconnecting_does_not_renew_the_burst():
    backend = SimulatedBackend(rtfx=1000)
    payload = encode_audio(build_utterance(12))

    def is_deferred(driver):
        driver.send_payload(payload)
        driver.send_gap()
        backend.run_until_idle()
        driver.session.close()
        return driver.commits[0].deferred

    drivers = [SessionDriver(backend, live=True, device_id=device_id) for device_id in "aaaba"]
    assert [is_deferred(driver) for driver in drivers[:4]] == [False, True, True, False]
    backend.clock.now += 9
    assert not is_deferred(drivers[4])


def test_session_is_full_past_a_minute_of_pending_audio():
    backend = SimulatedBackend()
    driver = SessionDriver(backend)
    payload = encode_audio(build_utterance(45))
    states = []
    for _ in range(3):
        driver.send_payload(payload)
        driver.send_gap()
        states.append(driver.session.full)
    backend.run_step()
    assert [*states, driver.session.full] == [False, False, True, False]


def test_close_cancels_jobs_and_frees_the_slot_and_the_memory():
    backend = SimulatedBackend()
    driver = SessionDriver(backend, live=True, partials=True)
    driver.send_payload(encode_audio(np.concatenate([build_utterance(2, trailing_seconds=1), build_utterance(2)])))
    driver.session.close()
    assert backend.list_queued_priorities() == []
    assert backend.admission.count_talkers() == 0
    assert backend.memory_budget.used_bytes == 0


def test_model_failure_fails_the_stream(monkeypatch):
    backend = SimulatedBackend()
    monkeypatch.setattr(backend.model, "recognize_segment", lambda segment: 1 / 0)
    driver = SessionDriver(backend)
    driver.send_payload(encode_audio(build_utterance(1)))
    driver.send_gap()
    backend.run_until_idle()
    assert type(driver.error) is StreamError
    assert driver.commits == []


def test_word_filter_gets_the_end_of_the_speech_and_of_the_talkspurt(monkeypatch):
    def filter_words(words, *, speech_end_frame, ends_talkspurt):
        return [replace(words[-1], text=f"{speech_end_frame - words[-1].end_frame} {ends_talkspurt}")]

    backend = SimulatedBackend()
    monkeypatch.setattr(backend.model, "filter_words", filter_words)
    driver = SessionDriver(backend, "pcm", live=True)
    driver.send_payload(encode_audio(np.concatenate([build_utterance(1), build_utterance(1)]), "pcm"))
    driver.send_gap()
    backend.run_until_idle()
    assert driver.words == ["1 False", "1 True"]  # the VAD lags the audio
