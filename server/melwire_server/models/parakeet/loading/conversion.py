"""Converts a Parakeet TDT checkpoint to the arrays that `Encoder` and `Transducer` load, one tensor at a time."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub.utils.tqdm import are_progress_bars_disabled
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from safetensors import SafetensorError, safe_open

from melwire.arrays import Floats
from melwire.errors import ModelError
from melwire_server.kernels.float_ops import TILE_COLUMNS
from melwire_server.kernels.int8_gemm import PANEL_WIDTH, pack_weights
from melwire_server.models.parakeet.decoding.vocabulary import Vocabulary
from melwire_server.models.parakeet.loading.checkpoint import (
    CONFIG_FILENAME,
    TOKENIZER_FILENAME,
    WEIGHTS_FILENAME,
    compute_weights_id,
    summarize_error,
)
from melwire_server.models.parakeet.loading.pruning import FEED_FORWARD_MODULES, Pruning
from melwire_server.models.parakeet.network.attention import POSITION_COLUMNS, ZERO_DISTANCE_COLUMN
from melwire_server.models.parakeet.network.subsampling import KERNEL_SIZE, MEL_CHANNELS, STRIDE, SUBSAMPLING_FACTOR
from melwire_server.models.parakeet.network.weights import flatten_linear, save_arrays

_BATCH_NORM_EPSILON = 1e-5
_FEED_FORWARD_RESIDUAL_SCALE = np.float32(0.5)
_SINUSOID_BASE = 10000.0
# The index in the checkpoint of each field of `SubsamplingFilters`.
_SUBSAMPLING_LAYER_INDICES = {"first": 0, "depthwise1": 2, "pointwise1": 3, "depthwise2": 5, "pointwise2": 6}
_LAYER_NORM_NAMES = ("feed_forward1", "self_att", "conv", "feed_forward2", "out")


def convert_checkpoint(checkpoint_directory: Path, output_directory: Path) -> None:
    """`output_directory` must exist and be empty."""
    try:
        config = json.loads((checkpoint_directory / CONFIG_FILENAME).read_text(encoding="utf-8"))
        _validate_architecture(config)
        Vocabulary(
            checkpoint_directory / TOKENIZER_FILENAME, config["vocab_size"]
        )  # a corrupt tokenizer is never cached
        converter = _Converter(checkpoint_directory / WEIGHTS_FILENAME, config)
        layers = range(config["encoder_config"]["num_hidden_layers"])
        console = Console(stderr=True, quiet=are_progress_bars_disabled())
        for layer in track(layers, "Converting the model to int8, once", console=console):
            converter.convert_conformer_block(layer)
        converter.convert_subsampling()
        converter.convert_transducer()
        save_arrays(output_directory, converter.arrays)
    except (AttributeError, LookupError, TypeError, ValueError, SafetensorError) as error:
        raise ModelError(f"cannot convert the model in {checkpoint_directory}: {summarize_error(error)}") from error
    for filename in (CONFIG_FILENAME, TOKENIZER_FILENAME):
        shutil.copyfile(checkpoint_directory / filename, output_directory / filename)


def _validate_architecture(config: dict[str, Any]) -> None:
    _require_values(config, model_type="parakeet_tdt", hidden_act="relu")
    encoder = config["encoder_config"]
    _require_values(
        encoder,
        hidden_act="silu",
        num_mel_bins=MEL_CHANNELS,
        subsampling_factor=SUBSAMPLING_FACTOR,
        subsampling_conv_kernel_size=KERNEL_SIZE,
        subsampling_conv_stride=STRIDE,
        num_key_value_heads=encoder["num_attention_heads"],
        attention_bias=False,
        convolution_bias=False,
        scale_input=False,
    )
    _require_multiples(
        TILE_COLUMNS,
        head_size=encoder["hidden_size"] // encoder["num_attention_heads"],
        subsampling_conv_channels=encoder["subsampling_conv_channels"],
    )
    _require_multiples(
        PANEL_WIDTH,
        hidden_size=encoder["hidden_size"],
        intermediate_size=encoder["intermediate_size"],
        decoder_hidden_size=config["decoder_hidden_size"],
    )


def _require_values(config: dict[str, Any], **expected_values: object) -> None:
    for key, expected in expected_values.items():
        if config.get(key) != expected:
            raise ValueError(f"{key} is {config.get(key)}, expected {expected}")


def _require_multiples(multiple: int, **sizes: int) -> None:
    for name, size in sizes.items():
        if size % multiple:
            raise ValueError(f"{name} is {size}, expected a multiple of {multiple}")


class _Converter:
    """Collects the converted `arrays`. Constant scales and batch norms are folded into the adjacent weights."""

    def __init__(self, weights_path: Path, config: dict[str, Any]) -> None:
        self._weights_path = weights_path
        self._config = config
        self._pruning = Pruning.load_shipped(compute_weights_id(str(weights_path.parent)))
        self.arrays: dict[str, NDArray[Any]] = {}

    def convert_subsampling(self) -> None:
        prefix = "encoder.subsampling"
        for name, index in _SUBSAMPLING_LAYER_INDICES.items():
            self._add_array(f"subsampling.{name}", _pack_taps(*self._read_affine(f"{prefix}.layers.{index}")))
        weight, bias = self._read_affine(f"{prefix}.linear")
        channels_last = weight.reshape(len(weight), -1, MEL_CHANNELS // SUBSAMPLING_FACTOR).transpose(0, 2, 1)
        self._add_linear("subsampling.out", channels_last, bias)

    def convert_conformer_block(self, layer: int) -> None:
        prefix = f"encoder.layers.{layer}"
        norms = [self._read_affine(f"{prefix}.norm_{name}") for name in _LAYER_NORM_NAMES]
        self._add_array(f"{layer}.norms", np.array(norms))
        for index, name in enumerate(FEED_FORWARD_MODULES):
            input_weight = self._read_tensor(f"{prefix}.{name}.linear1.weight")
            output_weight = self._read_tensor(f"{prefix}.{name}.linear2.weight") * _FEED_FORWARD_RESIDUAL_SCALE
            bias = None
            if self._pruning:
                input_weight, output_weight, bias = self._pruning.apply(layer, index, input_weight, output_weight)
            self._add_linear(f"{layer}.{name}.in", input_weight)
            self._add_linear(f"{layer}.{name}.out", output_weight, bias)
        self._convert_attention(f"{prefix}.self_attn", f"{layer}.attention")
        self._convert_convolution(f"{prefix}.conv", f"{layer}.convolution")

    def convert_transducer(self) -> None:
        embedding = self._read_tensor("decoder.embedding.weight")
        # An embedding is quantized in one row with the LSTM's hidden state, so it is scaled to the same range.
        embedding_scale = np.float32(np.median(np.abs(embedding).max(axis=1)))
        self._add_array("embedding", embedding / embedding_scale)
        for layer in range(self._config["num_decoder_layers"]):
            input_weight, hidden_weight, input_bias, hidden_bias = (
                self._read_tensor(f"decoder.lstm.{name}_l{layer}")
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            if layer == 0:
                input_weight = input_weight * embedding_scale
            self._add_linear(f"lstm{layer}", np.hstack([input_weight, hidden_weight]), input_bias + hidden_bias)
        self._add_linear("prediction", *self._read_affine("decoder.decoder_projector"))
        self._add_linear("projection", *self._read_affine("encoder_projector"))
        weight, bias = self._read_affine("joint.head")
        padding = (0, -len(bias) % PANEL_WIDTH)
        self._add_linear("joint", np.pad(weight, (padding, (0, 0))), np.pad(bias, padding))

    def _convert_attention(self, prefix: str, name: str) -> None:
        query, key, value, position, output = (
            self._read_tensor(f"{prefix}.{projection}_proj.weight") for projection in ("q", "k", "v", "relative_k", "o")
        )
        query_biases = np.stack([self._read_tensor(f"{prefix}.bias_u"), self._read_tensor(f"{prefix}.bias_v")])
        _, head_count, head_size = query_biases.shape
        scale = head_size**-0.5
        self._add_linear(f"{name}.in", np.vstack([query * scale, key, value]))
        self._add_linear(f"{name}.out", output)
        self._add_array(f"{name}.query_biases", query_biases * scale)
        positions = position @ _build_positional_encoding(len(position))
        self._add_array(f"{name}.positions", positions.reshape(head_count, head_size, -1))

    def _convert_convolution(self, prefix: str, name: str) -> None:
        gain, bias = self._read_affine(f"{prefix}.norm")
        gain /= np.sqrt(self._read_tensor(f"{prefix}.norm.running_var") + _BATCH_NORM_EPSILON)
        bias = bias - gain * self._read_tensor(f"{prefix}.norm.running_mean")
        depthwise_weight = self._read_tensor(f"{prefix}.depthwise_conv.weight") * gain[:, None, None]
        self._add_array(f"{name}.taps", _pack_taps(depthwise_weight, bias))
        self._add_linear(f"{name}.in", self._read_tensor(f"{prefix}.pointwise_conv1.weight"))
        self._add_linear(f"{name}.out", self._read_tensor(f"{prefix}.pointwise_conv2.weight"))

    def _add_linear(self, name: str, weight: Floats, bias: Floats | None = None) -> None:
        if bias is None:
            bias = np.zeros(len(weight), np.float32)
        self.arrays |= flatten_linear(name, pack_weights(weight.reshape(len(weight), -1), bias))

    def _add_array(self, name: str, array: Floats) -> None:
        self.arrays[name] = np.ascontiguousarray(array, np.float32)

    def _read_affine(self, prefix: str) -> tuple[Floats, Floats]:
        return self._read_tensor(f"{prefix}.weight"), self._read_tensor(f"{prefix}.bias")

    def _read_tensor(self, name: str) -> Floats:
        # The file is mapped again for each tensor, so that pages that were read do not stay resident.
        with safe_open(self._weights_path, "numpy") as tensors:
            return np.asarray(tensors.get_tensor(name), np.float32)


def _pack_taps(weight: Floats, bias: Floats) -> Floats:
    """A convolution's (channels, ...) weight as (taps + 1, channels), with the bias in the last row."""
    return np.vstack([weight.reshape(len(weight), -1).T, bias])


def _build_positional_encoding(hidden_size: int) -> Floats:
    """(hidden_size, POSITION_COLUMNS): the sinusoidal encoding of each distance, query index minus key index."""
    distances = ZERO_DISTANCE_COLUMN - np.arange(POSITION_COLUMNS)
    angles = np.outer(_SINUSOID_BASE ** -(np.arange(0, hidden_size, 2) / hidden_size), distances)
    return np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(hidden_size, -1).astype(np.float32)
