"""A stream that resumes from any commit gets the segments and commits of the uninterrupted stream."""

from dataclasses import replace

import numpy as np
import pytest

from melwire import profiles
from support.simulated_backend import SessionDriver, SimulatedBackend, encode_audio
from support.speech import RECORDINGS, generate_noise, read_samples
from support.stub_model import StubModel, generate_tone_words

SAMPLES_PER_FRAME = 160


def generate_talkspurt_audio(random, seconds, *, has_overlap):
    """Excerpts of speech at many levels, with pauses around the endpoint rules' limits, in noise that changes.

    With `has_overlap`, it begins with more than one segment of words without a pause.
    """
    speech = np.concatenate([read_samples(recording.path)[4000:-4000] for recording in RECORDINGS])
    chunks = [generate_tone_words(random.integers(60, 120))] if has_overlap else []
    while sum(map(len, chunks)) < seconds * 16000:
        indices = random.integers(len(speech)) + np.arange(random.integers(5, 300) * SAMPLES_PER_FRAME)
        excerpt = speech.take(indices, mode="wrap") * random.choice([1, 0.3, 0.03])
        pause_frames = random.choice(
            [15, 35, 55, 70, 90, 160, 260, 700], p=[0.1, 0.2, 0.3, 0.2, 0.05, 0.05, 0.05, 0.05]
        )
        chunk = np.pad(excerpt, (0, pause_frames * SAMPLES_PER_FRAME))
        chunks.append(chunk + generate_noise(len(chunk) / 16000, random.choice([8, 10, 40]), random.integers(1000)))
    return np.concatenate(chunks).clip(-32768, 32767).astype(np.int16)


def run_stream(talkspurts, random, profile_name, *, max_commit_count=None, **options):
    """Send the (start_frame, payload, gap_frame) of `talkspurts` from `resume_from` on, in messages of random size."""
    backend = SimulatedBackend(rtfx=10_000)
    driver = SessionDriver(backend, profile_name, **options)
    resume_from = driver.position
    for start_frame, payload, gap_frame in talkspurts:
        if gap_frame <= resume_from:
            continue
        driver.position = max(start_frame, resume_from)
        assert (driver.position - start_frame) % driver.profile.block_frames == 0
        offset = driver.profile.count_bytes(driver.position - start_frame)
        while offset < len(payload) and len(driver.commits) < (max_commit_count or np.inf):
            message_bytes = driver.profile.count_bytes(int(random.integers(8, 600)))
            driver.send_payload(payload[offset : offset + message_bytes])
            offset += message_bytes
            backend.run_until_idle()
        if offset < len(payload):
            break
        driver.session.gap(gap_frame)
        backend.run_until_idle()
    commits = [(commit.done_until, commit.resume_from, commit.words) for commit in driver.commits]
    return commits[:max_commit_count]


@pytest.fixture(autouse=True)
def describe_segments_in_words(monkeypatch):
    """Each word's text also names its segment's bounds and context, as a real model's text depends on them."""
    recognize_segment = StubModel.recognize_segment

    def recognize_with_bounds(model, segment):
        result = recognize_segment(model, segment)
        context_frames = 0 if segment.context is None else len(segment.context)
        text = f"{segment.start_frame}+{segment.frame_count}-{context_frames}"
        return replace(result, words=[replace(word, text=text) for word in result.words])

    monkeypatch.setattr(StubModel, "recognize_segment", recognize_with_bounds)


@pytest.mark.parametrize(
    ("profile_name", "options"),
    [
        ("es201108", {"live": True}),
        ("es201108", {"live": False}),
        ("mel-1200", {"live": True, "pause_ms": 100}),
        ("mel-1200", {"live": False}),
        ("pcm", {"live": True, "pause_ms": 300}),
    ],
)
def test_every_resume_point_gives_the_same_commits(profile_name, options, soak):
    profile = profiles.shipped(profile_name, 16000)
    for seed in range(30 if soak else 1):
        random = np.random.default_rng(seed)
        talkspurts = []
        position = 0
        for seconds in (80, 0.1, 20):
            audio = generate_talkspurt_audio(random, seconds, has_overlap=seconds > 60)
            payload = encode_audio(audio, profile_name)
            gap_frame = position + profile.count_frames(payload) - int(random.integers(profile.block_frames))
            talkspurts.append((position, payload, gap_frame))
            position = gap_frame + int(random.choice([0, 3, 500]))
        expected = run_stream(talkspurts, random, profile_name, **options)
        for index, (done_until, resume_from, _) in enumerate(expected):
            resume_point = {"done_until": done_until, "resume_from": resume_from}
            # By induction, two commits are enough: the second one starts from a boundary that the stream found itself.
            actual = run_stream(talkspurts, random, profile_name, max_commit_count=2, **resume_point, **options)
            assert actual == expected[index + 1 : index + 3], f"seed {seed}, {resume_point}"


@pytest.mark.parametrize("click_frame", [100, 105, 110])
def test_loud_sound_at_the_edge_of_the_vad_memory_does_not_move_a_resumed_segment(click_frame):
    """The sound decides whether the murmur just before a boundary counts as speech, which extends the next segment."""
    tone = generate_tone_words(1)[: 16 * SAMPLES_PER_FRAME]
    audio = np.zeros(600 * SAMPLES_PER_FRAME, np.int16)
    sounds = [(click_frame - 6, 3), *((frame, 0.3) for frame in range(150, 290, 24)), (296, 0.006), (345, 0.3)]
    for start_frame, gain in sounds:
        audio[start_frame * SAMPLES_PER_FRAME :][: len(tone)] = tone * gain
    talkspurts = [(0, encode_audio(audio, "pcm"), 600)]
    random = np.random.default_rng(0)
    expected = run_stream(talkspurts, random, "pcm", live=True)
    done_until, resume_from, _ = expected[0]
    assert (
        run_stream(talkspurts, random, "pcm", live=True, done_until=done_until, resume_from=resume_from) == expected[1:]
    )
