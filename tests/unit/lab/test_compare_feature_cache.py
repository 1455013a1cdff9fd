"""Invalidation of the feature cache."""

from dataclasses import replace

import numpy as np
import pytest

from melwire_lab.compare import Candidate
from melwire_lab.compare.feature_cache import load_or_compute_features
from support.compare import RATE, create_pitch_task, generate_sawtooth


@pytest.fixture(scope="module")
def task():
    return create_pitch_task()


def test_features_are_cached_until_the_audio_or_the_candidate_changes(task, tmp_path):
    def load_features(task, gain):
        calls = []
        candidate = Candidate("custom", RATE, lambda clip: calls.append(clip) or gain * clip[:, None])
        return load_or_compute_features(task, candidate, tmp_path), len(calls) >= len(task.clips)

    (first, computed) = load_features(task, 1)
    (second, computed_again) = load_features(task, 1)
    assert computed
    assert not computed_again
    assert all(np.array_equal(*pair) for pair in zip(first, second, strict=True))
    assert load_features(task, 2)[1]
    assert load_features(replace(task, clips=[*task.clips[:-1], generate_sawtooth(300)]), 1)[1]
