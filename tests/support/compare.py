"""A synthetic task for the tests of `melwire lab compare`."""

import numpy as np

from melwire_lab.compare.tasks import Task

RATE = 8000


def generate_sawtooth(frequency_hz, seconds=0.3):
    harmonics = np.arange(1, 3800 // frequency_hz)[:, None]
    phases = 2 * np.pi * frequency_hz * harmonics * np.arange(round(seconds * RATE)) / RATE
    return (4000 * (np.sin(phases) / harmonics).sum(axis=0)).astype(np.int16)


def create_pitch_task():
    """Sawtooth waves of low and high pitch, from six sources."""
    labels, sources, _ = np.array(list(np.ndindex(2, 6, 8))).T
    pitches = np.random.default_rng(0).uniform(100, 150, len(labels)) + 50 * labels
    return Task(
        name="pitch",
        rate=RATE,
        clips=[generate_sawtooth(pitch) for pitch in pitches],
        classes=["low", "high"],
        labels=labels,
        sources=sources,
    )


def compute_task_features(task, candidate):
    return [candidate.compute_features(clip) for clip in task.clips]
