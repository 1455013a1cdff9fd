"""Nearest-template classification by dynamic time warping (DTW), as in Davis and Mermelstein (1980)."""

from collections.abc import Sequence

import numpy as np

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.normalization import Normalizer
from melwire_lab.compare.splits import Split
from melwire_lab.compare.tasks import Indices, Task

TARGET_CLIP_FRAMES = 100  # a longer median clip is decimated to about this, since DTW's cost is quadratic


@compile_kernel
def compute_dtw_distances(local_costs: Floats, template_ends: Indices) -> Floats:
    """The symmetric DTW distance to each template, divided by the sum of both lengths.

    `local_costs` is (query frames, the concatenated frames of all templates).
    """
    distances = np.empty(len(template_ends), np.float32)
    start = 0
    for template_index, end in enumerate(template_ends):
        cumulative_costs = np.full(end - start, np.inf, np.float32)
        for row in range(len(local_costs)):
            diagonal = np.float32(np.inf if row else 0)
            left = np.float32(np.inf)
            for column in range(end - start):
                cost = local_costs[row, start + column]
                above = cumulative_costs[column]
                left = min(min(diagonal + cost, above), left) + cost
                diagonal = above
                cumulative_costs[column] = left
        distances[template_index] = cumulative_costs[-1] / (len(local_costs) + end - start)
        start = end
    return distances


class DtwClassifier:
    """The constructor draws up to `templates_per_class` clips of each class from `split.train`."""

    def __init__(
        self, task: Task, candidate: Candidate, features: Sequence[Floats], split: Split, templates_per_class: int
    ) -> None:
        self._features = features
        train_features = [features[index] for index in split.train]
        self.normalizer = Normalizer.from_frames(np.concatenate(train_features), one_scale=candidate.one_scale)
        self._frame_stride = max(1, round(np.median([len(frames) for frames in train_features]) / TARGET_CLIP_FRAMES))
        shuffled = np.random.default_rng(split.seed).permutation(split.train)
        clips_by_label = [
            shuffled[task.labels[shuffled] == label][:templates_per_class] for label in range(len(task.classes))
        ]
        self._class_starts = np.cumsum([0, *map(len, clips_by_label[:-1])])  # indices of templates
        templates = [self._prepare_frames(index) for index in np.concatenate(clips_by_label)]
        self._template_frames = np.concatenate(templates)
        self._template_ends = np.cumsum([len(frames) for frames in templates])
        self._squared_norms = np.square(self._template_frames).sum(axis=1)

    def _prepare_frames(self, clip_index: int) -> Floats:
        return self.normalizer.normalize_frames(self._features[clip_index][:: self._frame_stride])

    def _compute_class_distances(self, clip_index: int) -> Floats:
        """The distance to the nearest template of each class, (classes,), with Euclidean local costs."""
        frames = self._prepare_frames(clip_index)
        squared_norms = np.square(frames).sum(axis=1)[:, None]
        squared_distances = squared_norms + self._squared_norms - (2 * frames) @ self._template_frames.T
        template_distances = compute_dtw_distances(np.sqrt(np.abs(squared_distances)), self._template_ends)
        return np.minimum.reduceat(template_distances, self._class_starts)

    def classify_clips(self, clip_indices: Indices) -> tuple[Indices, Floats]:
        """Each clip's predicted label, and its confidence: the relative margin to the second nearest class."""
        distances = np.array([self._compute_class_distances(index) for index in clip_indices])
        nearest, second_nearest = np.sort(distances, axis=1).T[:2]
        return distances.argmin(axis=1), 1 - nearest / (second_nearest + 1e-9)

    def get_features(self, clip_index: int) -> Floats:
        return self._features[clip_index]
