"""The feature adapter's network, and its file: an ONNX model with quantized weights, which the server runs.

The attribute names of the modules are the weight names in stored `.onnx` files, so they must not change.
"""

import copy
import io
import warnings
from pathlib import Path
from typing import Self

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from melwire.errors import UsageError
from melwire_lab.training.teacher import normalize_spectra

HIDDEN_SIZE = 192
DILATIONS = (1, 2, 1, 3, 1, 4, 1)
STRIDE_FRAMES = 2  # frames that the network takes at one step
PHASE_COUNT = 4  # steps in a block of the mel profiles, whose errors depend on the position in the block
OUTPUT_CHANNELS = 128


class ResidualBlock(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.taps = nn.Parameter(torch.randn(HIDDEN_SIZE, 1, 1, 5) * 0.25 + torch.tensor([0, 0, 0.7, 0, 0]))
        self.norm = nn.LayerNorm(HIDDEN_SIZE)
        self.widen = nn.Linear(HIDDEN_SIZE, 2 * HIDDEN_SIZE)
        self.narrow = nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE)
        self.narrow.weight.data *= 0.3

    def forward(self, hidden: Tensor) -> Tensor:
        # As an image one row high with its channels last, which is the layout that the CPU kernels are fast on.
        image = hidden.unsqueeze(1).permute(0, 3, 1, 2)
        spacing = (1, self.dilation)
        mixed = functional.conv2d(image, self.taps, None, 1, (0, 2 * self.dilation), spacing, HIDDEN_SIZE)
        mixed = mixed.permute(0, 2, 3, 1).squeeze(1)
        return hidden + self.narrow(functional.silu(self.widen(self.norm(mixed))))  # type: ignore[no-any-return]


class AdapterNetwork(nn.Module):
    """A profile's frames, (batch, a multiple of 8, columns), to the model's input, (batch, frames, 128)."""

    centre: Tensor
    scale: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))
        self.enter = nn.Linear(STRIDE_FRAMES * columns, HIDDEN_SIZE)
        self.context = nn.Linear(2 * columns, HIDDEN_SIZE)
        self.context.weight.data *= 0.3
        self.phase = nn.Parameter(torch.randn(PHASE_COUNT * HIDDEN_SIZE) * 0.02)
        self.blocks = nn.Sequential(*(ResidualBlock(dilation) for dilation in DILATIONS))
        self.leave = nn.Linear(HIDDEN_SIZE, STRIDE_FRAMES * OUTPUT_CHANNELS)

    def forward(self, frames: Tensor) -> Tensor:
        batch = frames.shape[0]
        columns = len(self.centre)
        frames = (frames - self.centre) / self.scale
        mean = frames.mean(1, keepdim=True)
        frames = frames - mean
        summary = torch.cat([mean, frames.abs().mean(1, keepdim=True)], dim=2)
        hidden = self.enter(frames.reshape(batch, -1, STRIDE_FRAMES * columns)) + self.context(summary)
        hidden = (hidden.float().reshape(batch, -1, PHASE_COUNT * HIDDEN_SIZE) + self.phase).reshape(
            batch, -1, HIDDEN_SIZE
        )
        return normalize_spectra(self.leave(self.blocks(hidden)).float().reshape(batch, -1, OUTPUT_CHANNELS))

    def save_file(self, path: Path, metadata: dict[str, str]) -> None:
        exported = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                copy.deepcopy(self).cpu(),
                (torch.zeros(1, 16, len(self.centre)),),
                exported,  # type: ignore[arg-type]
                input_names=["frames"],
                output_names=["features"],
                dynamic_axes={"frames": {1: "time"}, "features": {1: "time"}},
                do_constant_folding=False,
                opset_version=17,
                dynamo=False,
            )
        model = onnx.load_from_string(exported.getvalue())
        for node in model.graph.node:
            node.ClearField("name")
        _quantize_weights(model.graph)
        onnx.helper.set_model_props(model, metadata)
        temporary_path = path.with_suffix(".unfinished")
        temporary_path.write_bytes(model.SerializeToString())
        temporary_path.replace(path)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        initializers = {weight.name: numpy_helper.to_array(weight) for weight in onnx.load(path).graph.initializer}
        weights = {
            name.removeprefix("half."): torch.tensor(values).float() * torch.tensor(initializers.get(f"step.{name}", 1))
            for name, values in initializers.items()
            if name.startswith("half.")
        }
        if "centre" not in weights:
            raise UsageError(f"{path} is not a feature adapter")
        adapter = cls(len(weights["centre"]))
        adapter.load_state_dict(weights)
        return adapter


def _quantize_weights(graph: onnx.GraphProto) -> None:
    """The blocks' matrices become 8-bit, with a scale for each row, and the rest 16-bit. Loading restores float32."""
    for weight in list(graph.initializer):
        name = weight.name
        values = numpy_helper.to_array(weight)
        stored_name = f"half.{name}"
        cast_name = name
        if name.startswith("blocks.") and values.ndim == 2:
            row_scales = np.abs(values).max(axis=1, keepdims=True) / np.float32(127)
            cast_name = f"codes.{name}"
            values = (values / row_scales).round().astype(np.int8)
            graph.initializer.append(numpy_helper.from_array(row_scales, f"step.{stored_name}"))
            graph.node.insert(0, onnx.helper.make_node("Mul", [cast_name, f"step.{stored_name}"], [name]))
        else:
            values = values.astype(np.float16)
        weight.CopyFrom(numpy_helper.from_array(values, stored_name))
        graph.node.insert(0, onnx.helper.make_node("Cast", [stored_name], [cast_name], to=onnx.TensorProto.FLOAT))
