from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire_lab.loadtest.clips import load_clips
from melwire_lab.loadtest.plan import Plan, compute_mean_seconds, generate_utterances, schedule_disconnects
from support.speech import MANIFEST, generate_noise, read_samples, write_wav


@cache
def get_clips(profile="es201108"):
    return load_clips([MANIFEST], profile)


@given(
    profile=st.sampled_from(["es201108", "es201108-float", "mel-1200", "pcm"]),
    pause=st.floats(0, 4),
    seconds=st.floats(1, 30),
    message_frames=st.integers(2, 100),
    seed=st.integers(0, 99),
)
def test_messages_make_a_legal_stream_and_none_is_due_before_its_audio(profile, pause, seconds, message_frames, seed):
    position = 0
    in_talkspurt = False
    last_due = 0
    for utterance in generate_utterances(Plan(1, seconds, pause=pause, seed=seed), get_clips(profile), 0):
        for due, message in utterance.iter_messages(message_frames):
            if message.HasField("gap"):
                assert in_talkspurt and message.gap.from_frame == position
            else:
                first = message.frames.first_frame
                assert first == position if in_talkspurt else first >= position
                position = first + utterance.clip.profile.count_frames(message.frames.payload)
            assert due >= max(position, last_due)
            in_talkspurt = message.HasField("frames")
            last_due = due
    assert not in_talkspurt


def test_pauses_are_filled_with_room_noise_and_not_with_a_breath(tmp_path):
    room = generate_noise(0.5, 2) + (60 * np.sin(np.arange(8000) / 50)).astype(np.int16)
    path = write_wav(tmp_path / "clip.wav", np.concatenate([room, generate_noise(0.3, 25), read_samples()]))
    (clip,) = load_clips([path], "pcm")
    assert np.diff(np.frombuffer(clip.background, np.int16)).std() < 10


def test_the_seed_and_the_device_decide_the_speech():
    def list_utterances(seed, device):
        return list(generate_utterances(Plan(2, 60, seed=seed), get_clips(), device))

    assert list_utterances(0, 0) == list_utterances(0, 0)
    assert list_utterances(0, 1) != list_utterances(0, 0) != list_utterances(1, 0)


def test_pauses_and_drops_have_the_planned_means():
    plan = Plan(100, 3000, pause=9 * compute_mean_seconds(get_clips()), drops_per_minute=2)
    frames = sum(
        utterance.end - utterance.start
        for device in range(100)
        for utterance in generate_utterances(plan, get_clips(), device)
    )
    assert frames / 100 / 3000 / 100 == pytest.approx(0.1, rel=0.03)
    assert sum(len(schedule_disconnects(plan, device)) for device in range(100)) == pytest.approx(10_000, rel=0.03)


def test_all_speak_and_all_drop_simultaneously_for_any_ramp():
    base_plan = Plan(50, 60, ramp=10, pause=200)

    def count_speakers(plan):
        return sum(
            utterance.start <= 3000 - plan.get_join_frame(device) <= utterance.end
            for device in range(50)
            for utterance in generate_utterances(plan, get_clips(), device)
        )

    assert count_speakers(base_plan) < 5 and count_speakers(replace(base_plan, all_speak_at=30)) == 50
    assert all(schedule_disconnects(replace(base_plan, drop_all_at=30), device) == [3000] for device in range(50))
