"""The convolutional classifier. For a given seed, it trains on the same windows of the same clips for any candidate."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from melwire.arrays import Floats
from melwire.frontend.configs import Doubles
from melwire_lab.compare.candidates.base import Candidate
from melwire_lab.compare.normalization import Normalizer
from melwire_lab.compare.splits import Split
from melwire_lab.compare.tasks import Indices, Task

HIDDEN_CHANNELS = 48
# These hidden channels have their mean over time subtracted, which removes the coloration of a speaker or a room.
# The others keep it, so that stationary sounds stay separable.
MEAN_NORMALIZED_CHANNELS = 32
BATCH_SIZE = 32
NORMALIZATION_WINDOW_COUNT = 8 * BATCH_SIZE
LEARNING_RATE = 1e-2
WARMUP_FRACTION = 0.1
WEIGHT_DECAY = 0.01
WINDOW_DURATION_QUANTILE = 0.9  # of the training clips' durations
MAX_WINDOW_SECONDS = 1.0

_SEED_LOCK = threading.Lock()  # PyTorch initializes weights from one generator, which all threads share


class ConvNet(nn.Module):
    def __init__(self, candidate: Candidate, training_windows: Tensor, class_count: int) -> None:
        """The input normalization is fitted to `training_windows`, (windows, channels, frames)."""
        super().__init__()
        self.front_end = candidate.trainable() if candidate.trainable else nn.Identity()
        with torch.no_grad():
            outputs = torch.cat([self.front_end(batch) for batch in training_windows.split(BATCH_SIZE)])
        frames = outputs.transpose(1, 2).flatten(0, 1)
        normalizer = Normalizer.from_frames(frames.numpy(), one_scale=candidate.one_scale)
        self.mean = nn.Buffer(torch.from_numpy(normalizer.mean)[:, None])
        self.std = nn.Buffer(torch.from_numpy(normalizer.std)[:, None])
        layers: list[nn.Module] = []
        for in_channels, kernel_size, stride in [(frames.shape[1], 1, 1), *[(HIDDEN_CHANNELS, 5, 2)] * 3]:
            padding = (0, kernel_size // 2)
            convolution = nn.Conv2d(in_channels, HIDDEN_CHANNELS, (1, kernel_size), stride, padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(HIDDEN_CHANNELS), nn.ReLU(inplace=True)]
        self.projection = layers[0]
        self.layers = nn.Sequential(*layers[1:])
        self.mean_mask = nn.Buffer((torch.arange(HIDDEN_CHANNELS) < MEAN_NORMALIZED_CHANNELS).float()[:, None, None])
        self.head = nn.Linear(2 * HIDDEN_CHANNELS, class_count)

    def forward(self, windows: Tensor) -> Tensor:
        """(batch, channels, frames) to logits, (batch, classes)."""
        frames = (self.front_end(windows) - self.mean) / self.std
        # A 2-D input of height 1 in channels-last layout, which PyTorch convolves fastest.
        hidden = self.projection(frames.transpose(1, 2).contiguous()[:, None].permute(0, 3, 1, 2))
        hidden = self.layers(hidden - hidden.mean(dim=3, keepdim=True) * self.mean_mask)[:, :, 0]
        logits: Tensor = self.head(torch.cat([hidden.mean(dim=2), hidden.amax(dim=2)], dim=1))
        return logits


class CnnClassifier:
    """The constructor trains a `ConvNet` on `split.train`."""

    def __init__(self, task: Task, candidate: Candidate, features: Sequence[Floats], split: Split, steps: int) -> None:
        self._features = features
        clip_seconds = task.clip_seconds[split.train]
        frames_per_second = sum(len(features[index]) for index in split.train) / clip_seconds.sum()
        window_seconds = min(np.quantile(clip_seconds, WINDOW_DURATION_QUANTILE), MAX_WINDOW_SECONDS)
        self._window_frames = max(1, round(frames_per_second * window_seconds))
        rng = np.random.default_rng(split.seed)
        epoch_count = steps * BATCH_SIZE // len(split.train) + 1
        clip_indices = np.concatenate([rng.permutation(split.train) for _ in range(epoch_count)])
        offsets = rng.random(len(clip_indices))

        windows = self._crop_windows(clip_indices[:NORMALIZATION_WINDOW_COUNT], offsets[:NORMALIZATION_WINDOW_COUNT])
        with _SEED_LOCK:
            torch.manual_seed(split.seed)
            self.network = ConvNet(candidate, windows, len(task.classes))
        optimizer = torch.optim.AdamW(self.network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        for step in range(steps):
            warmup_factor = (step + 1) / (WARMUP_FRACTION * steps)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(warmup_factor, 1 - step / steps)
            batch = slice(step * BATCH_SIZE, (step + 1) * BATCH_SIZE)
            logits = self.network(self._crop_windows(clip_indices[batch], offsets[batch]))
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, torch.from_numpy(task.labels[clip_indices[batch]])).backward()
            optimizer.step()
        self.network.eval()

    def _crop_windows(self, clip_indices: Indices, offsets: Doubles) -> Tensor:
        """(clips, channels, frames). An offset runs from 0 (the clip's start) to 1 (its end). Short clips wrap."""
        windows = []
        for clip_index, offset in zip(clip_indices, offsets, strict=True):
            frames = self._features[clip_index]
            start = round(offset * (len(frames) - self._window_frames))
            windows.append(frames.take(np.arange(start, start + self._window_frames), axis=0, mode="wrap"))
        return torch.from_numpy(np.stack(windows)).transpose(1, 2)

    @torch.no_grad()
    def classify_clips(self, clip_indices: Indices) -> tuple[Indices, Floats]:
        """Each clip's predicted label, and its confidence: the mean probability over windows with 50% overlap."""
        window_counts = np.array(
            [max(2, round(2 * len(self._features[index]) / self._window_frames) - 1) for index in clip_indices]
        )
        window_clips = np.repeat(clip_indices, window_counts)
        offsets = np.concatenate([np.linspace(0, 1, count) for count in window_counts])
        batches = (slice(start, start + BATCH_SIZE) for start in range(0, len(window_clips), BATCH_SIZE))
        logits = torch.cat([self.network(self._crop_windows(window_clips[batch], offsets[batch])) for batch in batches])
        first_windows = window_counts.cumsum() - window_counts
        probabilities = np.add.reduceat(logits.softmax(dim=1).numpy(), first_windows) / window_counts[:, None]
        return probabilities.argmax(axis=1), probabilities.max(axis=1)

    @torch.no_grad()
    def get_features(self, clip_index: int) -> Floats:
        """The trained front end's output for a whole clip, (frames, channels)."""
        return np.asarray(self.network.front_end(torch.from_numpy(self._features[clip_index]).T[None])[0].T.numpy())
