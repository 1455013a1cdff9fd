"""Speech for tests, spoken by Piper's LJ Speech voice."""

import re
import wave
from functools import cache
from pathlib import Path

import numpy as np

from melwire.audio.reader import read_audio
from melwire_lab.evaluation.manifest import read_manifest

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "sample.wav"
SAMPLE_TEXT = "The weather station on the northern ridge reports heavy snow and a strong wind from the west."
MANIFEST = ROOT / "tests" / "speech" / "speech.tsv"
RECORDINGS = read_manifest(MANIFEST)


def split_words(text):
    return re.findall(r"[\w']+", text.lower())


@cache
def read_samples(path=SAMPLE, rate=16000):
    return read_audio(path, rate)


def generate_noise(seconds, level=8, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * 16000)).astype(np.int16)


def build_speech(sentences, pause=1.2):
    """Return sentences at 16 kHz, each followed by a pause; their text; and their start times."""
    chosen = [RECORDINGS[number % len(RECORDINGS)] for number in range(sentences)]
    parts = [
        np.concatenate([read_samples(recording.path), np.zeros(round(pause * 16000), np.int16)]) for recording in chosen
    ]
    audio = np.concatenate(parts)
    starts = np.cumsum([0] + [len(part) for part in parts[:-1]]) / 16000
    return audio + generate_noise(len(audio) / 16000), " ".join(recording.text for recording in chosen), starts


def split_chunks(audio, size=1600):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


def write_wav(path, audio, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(audio.tobytes())
    return path
