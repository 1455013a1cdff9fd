"""Cross-validation splits grouped by source."""

from dataclasses import replace

import numpy as np
import pytest

from melwire.errors import UsageError
from melwire_lab.compare.splits import make_splits
from support.compare import create_pitch_task


@pytest.fixture(scope="module")
def task():
    return create_pitch_task()


def test_sources_are_disjoint_and_each_seed_tests_every_clip_once(task):
    splits = make_splits(task, seed_count=3, fold_count=3)
    assert not any(set(task.sources[split.train]) & set(task.sources[split.test]) for split in splits)
    for seed in range(3):
        assert sorted(clip for split in splits if split.seed == seed for clip in split.test) == list(range(96))
    assert len({tuple(split.test) for split in splits}) > 3


def test_class_with_one_source_is_rejected(task):
    with pytest.raises(UsageError, match="the class 'high' has too few speakers or sources"):
        make_splits(replace(task, sources=np.where(task.labels, 0, task.sources)), 2, 3)
