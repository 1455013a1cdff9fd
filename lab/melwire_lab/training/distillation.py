"""Trains a feature adapter without transcripts, to match the frozen encoder's hidden states for the clean audio."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from melwire.profiles import Profile
from melwire_lab.training.adapter_network import AdapterNetwork
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.corpus import Corpus
from melwire_lab.training.optimizer import Soap
from melwire_lab.training.teacher import (
    DEVICE,
    ON_GPU,
    Teacher,
    compute_error_scale,
    normalize_spectra,
    select_fast_dtype,
)

EXAMPLE_LENGTHS_FRAMES = (
    80,
    200,
    240,
    400,
    400,
    400,
    600,
    600,
    800,
    1200,
)  # frames; the normalization depends on the length
SPECTRUM_LOSS_WEIGHT = 0.1  # of squared error in the distillation loss; it anchors what the first layers ignore

Loss = Callable[[Tensor, Tensor], Tensor]


def draw_batch(examples: ExampleGenerator, profile: Profile, length: int, count: int) -> tuple[Tensor, Tensor]:
    """Decoded frames, and the target features for them."""
    batch = [examples.draw_example(length) for _ in range(count)]
    frames = np.stack([examples.simulate_transmission(example, profile) for example in batch])
    return torch.from_numpy(frames), normalize_spectra(
        torch.from_numpy(np.stack([example.compute_target() for example in batch]))
    )


@dataclass(frozen=True)
class BatchDataset(Dataset[tuple[Tensor, Tensor]]):
    """A batch of `frames` frames for each of `steps`. It depends on the seed and the step alone."""

    speech: Corpus
    noise: Corpus | None
    profile: Profile
    frames: int
    seed: int
    steps: range

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        examples = ExampleGenerator(self.speech, self.noise, (self.seed, self.steps[index] + 1))
        length = int(examples.random.choice(EXAMPLE_LENGTHS_FRAMES))
        return draw_batch(examples, self.profile, length, self.frames // length)


def create_adapter(examples: ExampleGenerator, profile: Profile) -> AdapterNetwork:
    frames, _ = draw_batch(examples, profile, 400, 200)
    adapter = AdapterNetwork(frames.shape[2])
    adapter.centre[:] = frames.mean((0, 1))
    adapter.scale[:] = frames.std(1).mean(0) + 1e-3
    return adapter


def compute_spectrum_loss(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).square().mean()


def create_distillation_loss(teacher: Teacher) -> Loss:
    def compute_loss(output: Tensor, target: Tensor) -> Tensor:
        with torch.no_grad():
            target_states = teacher(target)
        errors: Tensor = (teacher(output) - target_states) / compute_error_scale(target_states)
        return errors.square().mean() + SPECTRUM_LOSS_WEIGHT * compute_spectrum_loss(output, target)

    return compute_loss


def train_adapter(
    adapter: AdapterNetwork, batches: BatchDataset, compute_loss: Loss, learning_rate: float
) -> Iterator[float]:
    """Take a step on each batch, and yield its loss. The learning rate warms up, holds, then decays linearly to 0."""
    steps = len(batches)
    workers = max(0, len(os.sched_getaffinity(0)) - 2) if ON_GPU else 0  # a CPU's cores go to the teacher
    adapter.to(DEVICE)
    optimizer = Soap(adapter.parameters())
    for step, (frames, target) in enumerate(DataLoader(batches, None, num_workers=workers, pin_memory=ON_GPU)):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=select_fast_dtype() == torch.bfloat16):
            output = adapter(frames.to(DEVICE))
        loss = compute_loss(output, target.to(DEVICE))
        adapter.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapter.parameters(), 0.5, error_if_nonfinite=True)
        optimizer.step(learning_rate * min((step + 1) / 30, 1, (steps - step) / (0.7 * steps)))
        yield loss.item()
