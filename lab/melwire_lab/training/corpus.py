"""Training audio, decoded once into one file that is mapped into memory."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from melwire.arrays import Floats
from melwire.audio.reader import read_audio
from melwire.errors import AudioError, UsageError
from melwire_lab.evaluation.manifest import Recording, read_manifest

SAMPLE_RATE = 16000


class Corpus:
    def __init__(self, recordings: Sequence[Recording], work_directory: Path) -> None:
        identity = "\n".join(f"{recording.path.resolve()} {recording.path.stat().st_size}" for recording in recordings)
        stem = work_directory / f"audio-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        audio = stem.with_suffix(".pcm")
        index = stem.with_suffix(".npy")
        work_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(stem.with_suffix(".lock")):
            if not index.exists():
                np.save(index, _decode_recordings(recordings, audio))
        self._ends = np.load(index)
        if self._ends[-1] < SAMPLE_RATE:
            raise UsageError("there is less than a second of audio to train on")
        self._samples = np.memmap(audio, np.int16, "r")

    def draw_excerpt(self, random: np.random.Generator, length: int) -> Floats:
        """Up to `length` samples of one recording, chosen in proportion to its length. Its ends are oversampled."""
        index = int(np.searchsorted(self._ends, random.integers(self._ends[-1]), side="right"))
        recording = self._samples[self._ends[index - 1] : self._ends[index]]
        max_start = max(0, len(recording) - length)
        start = min(max(0, int(random.integers(-SAMPLE_RATE, max_start + SAMPLE_RATE))), max_start)
        return np.asarray(recording[start : start + length], np.float32)


def load_noise_corpus(manifests: Sequence[Path], held_out: Sequence[str], work_directory: Path) -> Corpus | None:
    recordings = [
        recording for path in manifests for recording in read_manifest(path) if recording.text not in held_out
    ]
    return Corpus(recordings, work_directory) if recordings else None


def _decode_recordings(recordings: Sequence[Recording], path: Path) -> list[int]:
    ends = [0]
    with path.open("wb") as file:
        for recording in track(recordings, "Decoding audio", console=Console(stderr=True)):
            try:
                ends.append(ends[-1] + file.write(read_audio(recording.path, SAMPLE_RATE).tobytes()) // 2)
            except AudioError as error:
                raise AudioError(f"{recording.path}: {error}") from error
    return ends
