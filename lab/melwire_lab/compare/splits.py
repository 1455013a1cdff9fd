"""Repeated stratified group k-fold cross-validation: no speaker or source is in both training and test."""

from typing import NamedTuple

import numpy as np

from melwire.errors import UsageError
from melwire_lab.compare.tasks import Indices, Task


class Split(NamedTuple):
    seed: int
    train: Indices  # of clips
    test: Indices


def make_splits(task: Task, seed_count: int, fold_count: int) -> list[Split]:
    """Each seed has its own assignment of sources to folds, and tests every clip once."""
    clip_counts = np.zeros((task.source_count, len(task.classes)))
    np.add.at(clip_counts, (task.sources, task.labels), 1)
    splits = []
    for seed in range(seed_count):
        clip_folds = _assign_folds(clip_counts, fold_count, np.random.default_rng(seed))[task.sources]
        for fold in np.unique(clip_folds):
            split = Split(seed=seed, train=np.flatnonzero(clip_folds != fold), test=np.flatnonzero(clip_folds == fold))
            if len(missing_labels := np.setdiff1d(task.labels, task.labels[split.train])):
                raise UsageError(
                    f"{task.name}: the class {task.classes[missing_labels[0]]!r} has too few speakers or sources to be "
                    "in both training and test: add some, exclude it with --classes, or use --split-by path"
                )
            splits.append(split)
    return splits


def _assign_folds(clip_counts: np.ndarray, fold_count: int, rng: np.random.Generator) -> Indices:
    """The fold of each source, from `clip_counts`, (sources, classes).

    Greedy: each source goes to the fold that has the smallest share of that source's classes, and sources with a rare
    class go first.
    """
    source_count, class_count = clip_counts.shape
    source_fractions = clip_counts / clip_counts.sum(axis=0)
    sources_per_class = (clip_counts > 0).sum(axis=0)
    rarest_class_sources = np.where(clip_counts > 0, sources_per_class, np.inf).min(axis=1)
    fold_fractions = np.zeros((fold_count, class_count))
    source_folds = np.zeros(source_count, np.int64)
    for source in sorted(rng.permutation(source_count), key=rarest_class_sources.__getitem__):
        # The second term breaks ties in favor of the smallest fold.
        fold = np.argmin(fold_fractions @ source_fractions[source] + 1e-9 * fold_fractions.sum(axis=1))
        source_folds[source] = fold
        fold_fractions[fold] += source_fractions[source]
    return source_folds
