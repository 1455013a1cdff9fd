"""Filterbanks on the waveform that are trained with the classifier. Each is initialized as 40 mel-spaced bands."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from melwire.arrays import FRAMES_PER_SECOND, Floats
from melwire.frontend.configs import compute_slaney_edges
from melwire_lab.compare.candidates.base import INT16_FULL_SCALE, Candidate, CandidateFactory, compute_float32_bit_rate
from melwire_lab.compare.stft import get_frame_length

CHANNELS = 40
DECIMATION = 20  # no band is wider than rate / DECIMATION, so a filter's decimated output keeps its power
POWER_FLOOR = 1e-9  # for a full scale of 1: near 16-bit quantization noise
RESPONSE_BINS = 513
MAX_PCEN_SMOOTHING = 0.9


def _to_polyphase(signals: Tensor) -> Tensor:
    """(batch, DECIMATION, 1, time / DECIMATION) in channels-last layout, which PyTorch convolves fastest."""
    padded = functional.pad(signals.flatten(1), (0, -signals.shape[-1] % DECIMATION))
    return padded.view(len(signals), 1, -1, DECIMATION).permute(0, 3, 1, 2)


class LearnableFilterbank(nn.Module):
    """Complex band-pass filters, the squared modulus, pooling to 100 frames a second, and compression."""

    def __init__(self, rate: int) -> None:
        super().__init__()
        frame_length = get_frame_length(rate)
        self.rate = rate
        self.pool_stride = rate // FRAMES_PER_SECOND // DECIMATION
        self.pool_length = frame_length // DECIMATION | 1  # odd, so that it can be centered
        self.tap_times = torch.arange(frame_length) - (frame_length - 1) / 2  # in samples
        # Frequencies are in cycles per sample.
        edges = torch.tensor(compute_slaney_edges(CHANNELS, rate / 2) / rate, dtype=torch.float32)
        self.initial_centers = edges[1:-1]
        self.initial_bandwidths = (edges[2:] - edges[:-2]) / 2
        # Both are relative to the initial bandwidth, so that one learning rate suits narrow and wide bands.
        self.center_offsets = nn.Parameter(torch.zeros(CHANNELS))
        self.log_bandwidth_scales = nn.Parameter(torch.zeros(CHANNELS))

    def compute_envelopes(self, bandwidths: Tensor) -> Tensor:
        """Gabor envelopes: Gaussians whose power response has `bandwidths` as its full width at half maximum."""
        return torch.exp(-0.5 * (self.tap_times * bandwidths * math.pi / math.sqrt(math.log(2))) ** 2)

    def compute_taps(self) -> Tensor:
        """(2 x channels, frame length): the real parts, then the imaginary parts."""
        centers = (self.initial_centers + 2 * self.center_offsets * self.initial_bandwidths).clamp(0, 0.5)
        bandwidths = (self.initial_bandwidths * self.log_bandwidth_scales.exp()).clamp(max=1 / DECIMATION)
        envelopes = self.compute_envelopes(bandwidths[:, None])
        envelopes = envelopes / envelopes.sum(dim=1, keepdim=True)
        phases = 2 * math.pi * centers[:, None] * self.tap_times
        return torch.cat([envelopes * phases.cos(), envelopes * phases.sin()])

    def compute_frames(self, power: Tensor) -> Tensor:
        """Pool and compress (batch, channels, 1, time) to (batch, channels, frames)."""
        raise NotImplementedError

    def apply_lowpass_pooling(self, power: Tensor, windows: Tensor) -> Tensor:
        """`windows` is (pool_length,), or (channels, pool_length)."""
        kernels = (windows / windows.sum(dim=-1, keepdim=True)).expand(CHANNELS, -1)[:, None, None]
        padding = (0, self.pool_length // 2)
        return functional.conv2d(power, kernels, stride=self.pool_stride, padding=padding, groups=CHANNELS)[:, :, 0]

    def forward(self, waveforms: Tensor) -> Tensor:
        outputs = functional.conv2d(_to_polyphase(waveforms), _to_polyphase(self.compute_taps()))
        real_squared, imaginary_squared = outputs.square().chunk(2, dim=1)
        return self.compute_frames(real_squared + imaginary_squared)

    @torch.no_grad()
    def compute_responses(self) -> Floats:
        """(channels, RESPONSE_BINS): each magnitude response from 0 to the Nyquist frequency, with a peak of 1."""
        real, imaginary = self.compute_taps().numpy().reshape(2, CHANNELS, -1)
        dft_matrix = np.exp(-1j * np.outer(self.tap_times.numpy(), np.linspace(0, np.pi, RESPONSE_BINS)))
        magnitudes = np.abs((real + 1j * imaginary) @ dft_matrix)
        return np.asarray(magnitudes / magnitudes.max(axis=1, keepdims=True), np.float32)


class SincNet(LearnableFilterbank):
    """Windowed-sinc band-pass filters with learned edges, and max pooling. The real parts are SincNet's filters."""

    def compute_envelopes(self, bandwidths: Tensor) -> Tensor:
        return torch.sinc(bandwidths * self.tap_times) * torch.hamming_window(len(self.tap_times), periodic=False)

    def compute_frames(self, power: Tensor) -> Tensor:
        peaks = functional.max_pool2d(power, (1, self.pool_length), self.pool_stride, (0, self.pool_length // 2))
        return (peaks[:, :, 0] + POWER_FLOOR).log()


class TimeDomainFilterbank(LearnableFilterbank):
    """Unconstrained taps, initialized as Gabor filters. The pooling is a fixed squared Hann window."""

    def __init__(self, rate: int) -> None:
        super().__init__(rate)
        self.initial_taps = super().compute_taps().detach()
        del self.center_offsets, self.log_bandwidth_scales
        self.tap_offsets = nn.Parameter(torch.zeros_like(self.initial_taps))

    def compute_taps(self) -> Tensor:
        return self.initial_taps + self.tap_offsets * self.initial_taps.abs().mean(dim=1, keepdim=True) / 4

    def compute_frames(self, power: Tensor) -> Tensor:
        window = torch.hann_window(self.pool_length, periodic=False) ** 2
        return (self.apply_lowpass_pooling(power, window) + POWER_FLOOR).log()


class Leaf(LearnableFilterbank):
    """Gabor filters, Gaussian pooling and per-channel energy normalization (PCEN), all learned."""

    def __init__(self, rate: int) -> None:
        super().__init__(rate)
        # The pooling width, then PCEN's smoothing, gain, bias and exponent.
        initial_values = torch.tensor([0.4, 0.04, 0.96, 2.0, 0.5])
        self.log_parameters = nn.Parameter(initial_values.log()[:, None, None].repeat(1, CHANNELS, 1))

    def compute_frames(self, power: Tensor) -> Tensor:
        pool_width, smoothing, gain, bias, exponent = self.log_parameters.exp()
        windows = torch.exp(-0.5 * (torch.linspace(-1, 1, self.pool_length) / pool_width) ** 2)
        energy = self.apply_lowpass_pooling(power, windows)
        smoothed = compute_exponential_average(energy, smoothing.clamp(max=MAX_PCEN_SMOOTHING))
        normalized = energy / (smoothed + POWER_FLOOR) ** gain.clamp(max=1)
        return torch.pow(normalized + bias, exponent) - torch.pow(bias, exponent)


def compute_exponential_average(values: Tensor, smoothing: Tensor) -> Tensor:
    """m[t] = (1 - s) m[t - 1] + s x[t] with m[0] = x[0], on the last axis, as a parallel scan of log2(frames) steps."""
    average = torch.cat([values[..., :1], smoothing * values[..., 1:]], dim=-1)
    decay = 1 - smoothing
    for step in range((values.shape[-1] - 1).bit_length()):
        shift = 1 << step
        average = average + decay * functional.pad(average[..., :-shift], (shift, 0))
        decay = decay * decay
    return average


def _create_candidate(name: str, filterbank_class: type[LearnableFilterbank], task_rate: int) -> Candidate:
    # Round up, so that the frame shift is a whole number of decimated samples.
    rate_multiple = DECIMATION * FRAMES_PER_SECOND
    rate = -(-task_rate // rate_multiple) * rate_multiple
    return Candidate(
        name,
        rate,
        lambda samples: samples[:, None] / INT16_FULL_SCALE,
        bits_per_second=compute_float32_bit_rate(CHANNELS),
        trainable=partial(filterbank_class, rate),
    )


FILTERBANK_CLASSES = {"sincnet": SincNet, "td-filterbank": TimeDomainFilterbank, "leaf": Leaf}
FACTORIES: dict[str, CandidateFactory] = {
    name: partial(_create_candidate, name, filterbank_class) for name, filterbank_class in FILTERBANK_CLASSES.items()
}
