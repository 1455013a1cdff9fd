"""The real local backend with a model that costs almost nothing, and whose words depend on the frames alone.

Each run of loud frames is one word, whose text is "w" and the run's first frame in the stream. So a lost, repeated or
shifted word shows in the text. Any speech gives words; `generate_tone_words` gives a known number at known times.
"""

import os
import time
from pathlib import Path

import numpy as np

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND
from melwire_server.backends.local import LocalBackend
from melwire_server.models.base import SegmentResult, TimedWord
from support.servers import Server

LOUD_LEVEL_DB = 55  # `generate_noise` stays under this at its default level
MIN_WORD_FRAMES = 5
WORD_CONFIDENCE = 0.9
TONE_PITCH_HZ = 125
TONE_SECONDS = 0.32
TONE_PERIOD_SECONDS = 0.48
PREEMPTION_INTERVAL_SECONDS = 0.002


def find_words(profile, frames, start_frame=0):
    """One `TimedWord` for each run of loud frames among the decoded `frames`, which begin at `start_frame`."""
    is_loud = profile.compute_band_levels(frames).max(axis=1) > LOUD_LEVEL_DB
    edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) + start_frame
    return [
        TimedWord(text=f"w{start}", start_frame=start, end_frame=end, confidence=WORD_CONFIDENCE)
        for start, end in edges.reshape(-1, 2).tolist()
        if end - start >= MIN_WORD_FRAMES
    ]


def compute_expected_words(audio, profile_name="es201108", rate=16000):
    """The texts of the words in the int16 `audio`, if all of it is sent from frame 0 and it ends in silence."""
    profile = profiles.shipped(profile_name, rate)
    frames = profile.create_front_end().push(audio)
    payload = profile.encode(frames[: len(frames) - len(frames) % profile.block_frames])
    return [word.text for word in find_words(profile, profile.decode(payload))]


def generate_tone_words(word_count, rate=16000):
    """int16 audio in which word `n` starts at `n * TONE_PERIOD_SECONDS`. No pause in it ends a segment."""
    times = np.arange(round(TONE_PERIOD_SECONDS * rate)) / rate
    tone = sum(np.sin(2 * np.pi * harmonic * TONE_PITCH_HZ * times + harmonic**2) for harmonic in range(1, 28))
    return np.tile(1200 * tone * (times < TONE_SECONDS), word_count).astype(np.int16)


class StubModel:
    """With an `rtfx`, it sleeps as long as a model of that speed would compute."""

    languages = ("de", "en", "fr")
    max_segment_frames = 2800

    def __init__(self, rtfx=None):
        self._rtfx = rtfx
        self.initial_rtfx = rtfx or 1000.0
        self.profiles = [
            profiles.shipped(name, rate)
            for name, profile_class in profiles.PROFILES.items()
            if name != "es201108-float"
            for rate in profile_class.rates
        ]

    def recognize_batch(self, segments, worker):
        audio_seconds = sum(segment.frame_count for segment in segments) / FRAMES_PER_SECOND
        remaining_seconds = audio_seconds / self._rtfx if self._rtfx else 0
        worker.check_preemption()
        while remaining_seconds > 0:
            time.sleep(min(remaining_seconds, PREEMPTION_INTERVAL_SECONDS))
            remaining_seconds -= PREEMPTION_INTERVAL_SECONDS
            worker.check_preemption()
        return [self.recognize_segment(segment) for segment in segments]

    def recognize_segment(self, segment):
        words = find_words(segment.profile, segment.frames, segment.start_frame)
        return SegmentResult(words=words, warnings=() if words else ("no_speech",))

    def filter_words(self, words, *, speech_end_frame, ends_talkspurt):
        return list(words)


class StubModelBackend(LocalBackend):
    """The variable STUB_MODEL_RTFX slows the model down."""

    def load_model(self):
        return StubModel(float(os.environ.get("STUB_MODEL_RTFX", "0")) or None)


def build_stub_environment(directory, rtfx=None):
    """The variables that make `melwire serve` load `StubModelBackend` through an entry point in `directory`."""
    metadata_directory = directory / "stub_model-1.dist-info"
    metadata_directory.mkdir(exist_ok=True)
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: stub-model\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(f"[melwire.backends]\nstub = {__name__}:StubModelBackend\n")
    import_paths = [str(directory), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
        "MELWIRE_BACKEND": "stub",
        "STUB_MODEL_RTFX": str(rtfx or 0),
    }


def create_stub_server(directory, *arguments, rtfx=None, env=None):
    """A `Server`, not yet started, that runs `melwire serve` with the stub model and further `arguments`."""
    return Server(directory, *arguments, env=build_stub_environment(directory, rtfx) | (env or {}))
