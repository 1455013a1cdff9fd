"""Finds the model's feed-forward units whose activation is nearly constant over speech and noise."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from melwire_lab.evaluation.manifest import Recording
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.distillation import EXAMPLE_LENGTHS_FRAMES
from melwire_lab.training.teacher import Teacher, normalize_spectra
from melwire_server.kernels.int8_gemm import PANEL_WIDTH
from melwire_server.models.parakeet.loading.pruning import FEED_FORWARD_MODULES, Pruning

# Of the variance of a layer's output. This changes the encoder's output no more than int8 rounding does. The next
# units are not constant: pruning a quarter of all cost a tenth more word errors.
MAX_PRUNED_VARIANCE_FRACTION = 1e-4
BATCH_FRAMES = 2400
MIN_RECORDINGS_PER_LANGUAGE = 16
SAMPLING_DIVISOR = 20


def sample_by_language(recordings: Sequence[Recording], seed: int) -> list[Recording]:
    """A stratified sample that oversamples rare languages, since a unit may serve only one."""
    shuffled = [recordings[index] for index in np.random.default_rng(seed).permutation(len(recordings))]
    get_language = attrgetter("language")
    groups = [list(group) for _, group in groupby(sorted(shuffled, key=get_language), get_language)]
    return [
        recording
        for group in groups
        for recording in group[: max(MIN_RECORDINGS_PER_LANGUAGE, len(group) // SAMPLING_DIVISOR)]
    ]


def fit_pruning(teacher: Teacher, examples: ExampleGenerator, batch_count: int) -> Pruning:
    """Prune each module's units of least output variance, in multiples of the matmul's panel width."""
    output_layers: list[Any] = [
        getattr(block, name).linear2 for block in teacher.encoder.layers for name in FEED_FORWARD_MODULES
    ]
    moments = {layer: np.zeros((2, layer.in_features)) for layer in output_layers}

    def accumulate_moments(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        activations = inputs[0].float().flatten(0, 1)
        moments[layer] += torch.stack([activations.mean(0), activations.square().mean(0)]).cpu().numpy() / batch_count

    for layer in output_layers:
        layer.register_forward_pre_hook(accumulate_moments)
    for _ in track(range(batch_count), "Measuring activations", console=Console(stderr=True)):
        frame_count = int(examples.random.choice(EXAMPLE_LENGTHS_FRAMES))
        spectra = np.stack(
            [examples.draw_example(frame_count).compute_target() for _ in range(BATCH_FRAMES // frame_count)]
        )
        teacher(normalize_spectra(torch.from_numpy(spectra)))

    means, mean_squares = np.stack(list(moments.values()), axis=1)  # each (modules, units)
    squared_norms = np.array([layer.weight.float().square().sum(0).cpu().numpy() for layer in output_layers])
    output_variances = (mean_squares - means**2) * squared_norms
    variance_budgets = MAX_PRUNED_VARIANCE_FRACTION * output_variances.sum(axis=1, keepdims=True)
    prunable_counts = (np.sort(output_variances).cumsum(axis=1) < variance_budgets).sum(axis=1, keepdims=True)
    is_kept = output_variances.argsort().argsort() >= prunable_counts // PANEL_WIDTH * PANEL_WIDTH
    shape = (-1, len(FEED_FORWARD_MODULES), is_kept.shape[1])
    return Pruning(is_kept=is_kept.reshape(shape), mean_activations=means.astype(np.float32).reshape(shape))
