"""The first layers of the frozen encoder, whose hidden states define the distance between two spectra."""

import json
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional
from transformers import ParakeetEncoder, ParakeetEncoderConfig

from melwire_lab.training.int8 import convert_layers_to_int8
from melwire_server.models.parakeet.loading.checkpoint import resolve_model_directory

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def normalize_spectra(spectra: Tensor) -> Tensor:
    """The model's per-channel normalization of (batch, frames, channels)."""
    return (spectra - spectra.mean(1, keepdim=True)) / (spectra.std(1, keepdim=True) + 1e-5)


def select_fast_dtype() -> torch.dtype:
    """bfloat16 where the processor has instructions for it. Emulated, it is slower than float32."""
    native = torch.cuda.is_bf16_supported(False) if ON_GPU else torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


class _DepthwiseConvolution(torch.autograd.Function):
    """A frozen 3 by 3 convolution of stride 2, channels last. PyTorch's own gradient for it takes 5 times as long."""

    @staticmethod
    def forward(context: Any, image: Tensor, layer: nn.Conv2d) -> Tensor:
        context.taps = layer.weight[:, 0].permute(1, 2, 0).contiguous()
        return layer(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)  # type: ignore[no-any-return]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        batch, rows, columns, channels = gradient.shape
        padded = gradient.new_zeros(batch, 2 * rows + 1, 2 * columns + 1, channels)
        for row in range(3):
            for column in range(3):
                padded[:, row::2, column::2][:, :rows, :columns].addcmul_(gradient, context.taps[row, column])
        return padded[:, 1:, 1:], None


def _apply_pointwise(image: Tensor, layer: nn.Conv2d) -> Tensor:
    return functional.linear(image, layer.weight.flatten(1), layer.bias).relu()


class Teacher(nn.Module):
    def __init__(self, model: str, layers: int | None = None) -> None:
        super().__init__()
        directory = resolve_model_directory(model)
        settings = json.loads((directory / "config.json").read_text())["encoder_config"]
        config = ParakeetEncoderConfig(**{**settings, "num_hidden_layers": layers or settings["num_hidden_layers"]})
        config._attn_implementation = "eager"
        with torch.device(DEVICE):
            self.encoder = ParakeetEncoder(config)
        with safe_open(directory / "model.safetensors", "pt") as weights:
            names = self.encoder.state_dict()
            self.encoder.load_state_dict({name: weights.get_tensor(f"encoder.{name}") for name in names})
        self._dtype = select_fast_dtype()
        if ON_GPU:
            self.encoder.layers.to(self._dtype)
        else:
            convert_layers_to_int8(self.encoder.layers)
        self.encoder.subsampling.to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.eval().requires_grad_(False)

    def _subsample_features(self, features: Tensor) -> Tensor:
        layers: Any = self.encoder.subsampling.layers
        patches = functional.pad(features, (1, 1, 1, 1)).unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        image = _apply_pointwise(patches, layers[0])
        for depthwise, pointwise in (layers[2:4], layers[5:7]):
            image = _apply_pointwise(_DepthwiseConvolution.apply(image, depthwise), pointwise)
        return image.transpose(2, 3).flatten(2)

    def forward(self, features: Tensor) -> Tensor:
        """Normalized features, (batch, a multiple of 8, 128), to hidden states, (layers, batch, frames, units)."""
        # A CPU takes one example at a time, so that the large first image stays in the cache.
        parts = features.to(DEVICE, self._dtype).split(len(features) if ON_GPU else 1)
        images = [self._subsample_features(part) for part in parts]
        hidden = self.encoder.subsampling.linear(torch.cat(images)).to(self._dtype if ON_GPU else torch.float32)
        positions = self.encoder.encode_positions(hidden)
        states = []
        for layer in self.encoder.layers:
            hidden = layer(hidden, position_embeddings=positions)
            states.append(hidden)
        return torch.stack(states).float()


def compute_error_scale(states: Tensor) -> Tensor:
    """The normalizer of hidden-state errors: between each unit's own variance and that of its layer.

    A layer counts in proportion to its depth, since early ones still hold pitch and other detail that no word needs.
    """
    variance = states.var((1, 2), keepdim=True)
    depths = torch.arange(1.0, len(states) + 1, device=states.device).reshape(-1, 1, 1, 1)
    return ((variance + variance.median(3, keepdim=True).values) * depths.mean() / depths).sqrt()
