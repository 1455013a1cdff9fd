"""Learns the tables of the mel profiles, in the metric of the model's hidden states."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from melwire.arrays import Floats, Octets
from melwire.frontend import FeatureExtractor, configs
from melwire.profiles import Tables, mel
from melwire.profiles.classified_quantizer import CODEBOOK_SIZE, GaussianClassifier, create_block_quantizer
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.corpus import SAMPLE_RATE
from melwire_lab.training.tables import EXAMPLE_FRAMES, learn_codebook
from melwire_lab.training.teacher import Teacher, compute_error_scale, normalize_spectra

CLASSIFIER_COEFFICIENTS = 32  # coefficients that decide a block's class

type Arrays = dict[str, NDArray[Any]]


class QuantizerConfig(NamedTuple):
    """Classes cost table space and time on the device, of which the higher rates have little to spare."""

    coefficients_per_byte: int
    classes: int = 1
    shared_coefficients: int = 0  # the input of each class's own transform


QUANTIZER_CONFIGS = {
    "mel-4800": QuantizerConfig(4),
    "mel-2400": QuantizerConfig(5),
    "mel-1200": QuantizerConfig(6, 8, 144),
}


def estimate_block_sensitivity(examples: ExampleGenerator, teacher: Teacher, count: int) -> Floats:
    """(640, 640): how much an error in a block of 80 channels changes the encoder's hidden states.

    This is the Gauss-Newton matrix of the distillation loss, estimated from the gradients of random projections.
    """
    profile_centers = configs.compute_slaney_edges(mel.CHANNELS)[1:-1]
    model_centers = configs.compute_slaney_edges(128)[1:-1]
    interpolation = torch.tensor(
        np.array([np.interp(model_centers, profile_centers, unit) for unit in np.eye(mel.CHANNELS)]),
        dtype=torch.float32,
    )
    total = torch.zeros(mel.BLOCK_VALUES, mel.BLOCK_VALUES)
    for _ in range(max(1, count // 6)):
        spectra = torch.from_numpy(np.stack([examples.draw_speech(EXAMPLE_FRAMES).compute_target() for _ in range(6)]))
        error = torch.zeros(*spectra.shape[:2], mel.CHANNELS, requires_grad=True)
        states = teacher(normalize_spectra(spectra + error @ interpolation))
        (states / compute_error_scale(states.detach()) * torch.randn_like(states)).sum().backward()
        assert error.grad is not None
        blocks = error.grad.reshape(-1, mel.BLOCK_VALUES)
        blocks = blocks / blocks.norm(dim=1, keepdim=True).sqrt()  # a few blocks would otherwise dominate the estimate
        total += blocks.T @ blocks
    return np.asarray((total / total.diag().mean()).numpy())


def _allocate_coefficients(variances: Tensor, split_count: int) -> Tensor:
    """Assign coefficients, by descending variance, to groups with equal bit allocations."""
    width = len(variances) // split_count
    bits = (variances / variances[-1]).log()
    members: list[list[int]] = [[] for _ in range(split_count)]
    for index in range(len(variances)):
        min((group for group in members if len(group) < width), key=lambda group: bits[group].sum()).append(index)
    return torch.tensor(members).ravel()


def _compute_principal_components(centred: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues and eigenvectors of the covariance, in descending order."""
    variances, directions = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
    return variances.flip(0).clamp(1e-6).float(), directions.flip(1).float()


def _learn_codebooks(points: Tensor, split_count: int, random: np.random.Generator) -> Floats:
    return np.stack([learn_codebook(part, CODEBOOK_SIZE, random) for part in np.hsplit(points.numpy(), split_count)])


def _select_class_points(points: Tensor, classes: Octets, index: int) -> Tensor:
    """The points of a class, or all of them if it has too few to learn from."""
    class_points = points[torch.from_numpy(classes == index)]
    return class_points if len(class_points) > CLASSIFIER_COEFFICIENTS else points


def _fit_gaussian_mixture(points: Tensor, class_count: int, variance_floor: float) -> tuple[Octets, Arrays]:
    """Hard expectation-maximization. `variance_floor` is added to each variance, to mask uncoded components."""
    residual_norms = (points - points.mean(0))[:, CLASSIFIER_COEFFICIENTS // 2 :].norm(dim=1)
    classes = (residual_norms.argsort().argsort() * class_count // len(points)).numpy().astype(np.uint8)
    for _ in range(30):
        members = [_select_class_points(points, classes, index) for index in range(class_count)]
        components = [
            _compute_principal_components((part - part.mean(0))[:, :CLASSIFIER_COEFFICIENTS]) for part in members
        ]
        arrays = {
            "centres": torch.stack([part.mean(0) for part in members]).numpy(),
            "whitenings": torch.stack(
                [axes / (variances + variance_floor).sqrt() for variances, axes in components]
            ).numpy(),
            "penalties": torch.stack([(variances + variance_floor).log().sum() for variances, _ in components]).numpy(),
        }
        classes = GaussianClassifier(**arrays)(points.numpy())
    return classes, arrays


def _learn_class_tables(
    points: Tensor, config: QuantizerConfig, split_count: int, random: np.random.Generator
) -> Arrays:
    coded = split_count * config.coefficients_per_byte
    classes, arrays = _fit_gaussian_mixture(points, config.classes, float(points[:, coded].var()))
    axes = []
    codebooks = []
    for index, centre in enumerate(torch.from_numpy(arrays["centres"])):
        centred = _select_class_points(points, classes, index) - centre
        variances, directions = _compute_principal_components(centred)
        axes.append(directions[:, _allocate_coefficients(variances[:coded], split_count)].half())
        codebooks.append(_learn_codebooks(centred @ axes[-1].float(), split_count, random))
    return {**arrays, "axes": torch.stack(axes).numpy(), "codebooks": np.stack(codebooks).astype(np.float16)}


def _draw_shapes(examples: ExampleGenerator, classes: int, count: int) -> Tensor:
    blocks = []
    for _ in range(count):
        frames = FeatureExtractor(configs.build_log_mel_config(mel.CHANNELS)).push(
            examples.draw_speech(EXAMPLE_FRAMES).degraded
        )
        for phase in (0, mel.BLOCK_FRAMES // 2):
            levels, shapes = mel.split_level_and_shape(frames[phase:], classes)
            blocks.append(shapes[levels > levels.max() - examples.random.uniform(30, 90)])  # pauses count less
    return torch.from_numpy(np.concatenate(blocks))


def learn_mel_tables(examples: ExampleGenerator, name: str, sensitivity: Floats, count: int) -> Tables:
    """A Karhunen-Loeve transform, another for each class if there are several, and codebooks for the coefficients."""
    config = QUANTIZER_CONFIGS[name]
    split_count = mel.get_block_bytes(name) - 1
    shapes = _draw_shapes(examples, config.classes, count)
    mean = shapes.mean(0)
    eigenvalues, axes = torch.linalg.eigh(torch.from_numpy(sensitivity))
    weighting = axes * (eigenvalues + 0.02).sqrt()
    variances, directions = _compute_principal_components((shapes - mean) @ weighting)
    kept = (
        torch.arange(config.shared_coefficients)
        if config.shared_coefficients
        else _allocate_coefficients(variances[: split_count * config.coefficients_per_byte], split_count)
    )
    analysis = (weighting @ directions[:, kept]).half()
    points = shapes @ analysis.float()
    random = examples.random
    arrays = (
        _learn_class_tables(points, config, split_count, random)
        if config.shared_coefficients
        else {"codebooks": _learn_codebooks(points, split_count, random)}
    )

    coder = create_block_quantizer(Tables(name, SAMPLE_RATE, arrays), split_count)
    decoded = torch.from_numpy(coder.dequantize_indices(*coder.quantize_vectors(points.numpy())))
    centre = decoded.mean(0)
    decoded -= centre
    covariance = (decoded.T @ decoded).double() + len(decoded) * 1e-3 * torch.eye(coder.width)
    synthesis = torch.linalg.solve(covariance, (decoded.T @ (shapes - mean)).double()).half()
    transforms = {"analysis": analysis, "synthesis": synthesis, "mean": mean - centre @ synthesis.float()}
    return Tables(name, SAMPLE_RATE, arrays | {key: value.numpy() for key, value in transforms.items()})
