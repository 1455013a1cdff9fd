"""Downmixes blocks of multichannel audio to mono."""

from dataclasses import dataclass

import numpy as np

from melwire.arrays import Floats

ANALYSIS_FRAME_SECONDS = 0.04
MIN_SURROUND_CHANNELS = 5
OFF_CENTER_WEIGHT = 1 / 16  # suppresses a film's music and effects, while off-center speech stays recognizable
MAX_INVERTED_CORRELATION = -0.1


@dataclass(frozen=True, slots=True)
class BlockFormat:
    rate: int
    channel_names: tuple[str, ...]  # FFmpeg's, such as FL, FR, FC and LFE

    @property
    def center_index(self) -> int | None:
        """The index of the center channel, if this is a surround layout."""
        is_surround = len(self.channel_names) >= MIN_SURROUND_CHANNELS and "FC" in self.channel_names
        return self.channel_names.index("FC") if is_surround else None

    @property
    def analysis_frame_samples(self) -> int:
        return round(self.rate * ANALYSIS_FRAME_SECONDS)


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    format: BlockFormat
    samples: Floats  # (channels, samples), with full scale at 1
    sample_index: int  # the number of earlier samples with this format


@dataclass(frozen=True, kw_only=True)
class Downmix:
    weights: dict[int, float]  # by channel index
    frame_gains: Floats | None = None  # (analysis frames,): 0 where there is only crosstalk, else 1

    def mix_block(self, block: Block) -> Floats:
        """Return the weighted sum, (samples,), with inverted channels corrected so that they do not cancel."""
        mono: Floats
        if len(self.weights) == 1:
            mono = block.samples[next(iter(self.weights))]
        else:
            channels = block.samples[list(self.weights)]
            weights = np.array(list(self.weights.values()), np.float32)
            differences = np.diff(channels)  # without the DC offset and rumble, which may have their own polarity
            norms = np.sqrt(np.einsum("ij,ij->i", differences, differences))
            reference = np.argmax(norms * weights)
            is_inverted = differences @ differences[reference] < MAX_INVERTED_CORRELATION * norms * norms[reference]
            mono = np.where(is_inverted, -weights, weights) @ channels
        if self.frame_gains is None:
            return mono
        positions = (block.sample_index + np.arange(len(mono))) / block.format.analysis_frame_samples - 0.5
        first_frame = min(max(0, int(positions[0])), len(self.frame_gains) - 1)
        gains = self.frame_gains[first_frame : int(positions[-1]) + 2]
        return mono * np.interp(positions - first_frame, np.arange(len(gains)), gains).astype(np.float32)


def create_mean_downmix(channel_indices: list[int], frame_gains: Floats | None = None) -> Downmix:
    return Downmix(weights=dict.fromkeys(channel_indices, 1 / len(channel_indices)), frame_gains=frame_gains)


def create_default_downmix(block_format: BlockFormat) -> Downmix:
    """Favor the center of a surround layout, and average any other.

    FFmpeg's matrix gives the center only a third of the sum, and drops the channel that it labels LFE, which in a
    multitrack recording is a microphone like any other.
    """
    channel_indices = list(range(len(block_format.channel_names)))
    if (center_index := block_format.center_index) is None:
        return create_mean_downmix(channel_indices)
    return Downmix(weights={**dict.fromkeys(channel_indices, OFF_CENTER_WEIGHT), center_index: 1.0})
