"""The on-disk cache of each candidate's features for a task."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from melwire.arrays import Floats, Samples
from melwire.audio.resampler import resample_audio, round_to_samples
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.tasks import Task


def load_or_compute_features(
    task: Task,
    candidate: Candidate,
    cache_directory: Path,
    track_progress: Callable[[Sequence[Samples]], Iterable[Samples]] = iter,
) -> list[Floats]:
    """float32 (frames, channels) for each clip of `task`."""
    path = cache_directory / f"{_compute_cache_key(task, candidate)}.npz"
    if path.exists():
        with np.load(path) as archive:
            return np.split(archive["frames"], archive["ends"][:-1])
    features = [
        candidate.compute_features(resample_audio(clip, task.rate, candidate.rate))
        for clip in track_progress(task.clips)
    ]
    candidate.check_channels(features)
    cache_directory.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.npz")
    np.savez(temporary_path, frames=np.concatenate(features), ends=np.cumsum([len(frames) for frames in features]))
    temporary_path.replace(path)
    return features


def _compute_cache_key(task: Task, candidate: Candidate) -> str:
    """Hashes the features of two test signals too, so a change to the candidate's code, tables or model is a miss."""
    noise = round_to_samples(np.random.default_rng(0).normal(0, 1000, candidate.rate // 2).astype(np.float32))
    digest = hashlib.sha256(f"{task.digest} {candidate.name} {candidate.rate}".encode())
    for samples in (noise, resample_audio(task.clips[0], task.rate, candidate.rate)):
        digest.update(candidate.compute_features(samples).tobytes())
    return digest.hexdigest()[:32]
