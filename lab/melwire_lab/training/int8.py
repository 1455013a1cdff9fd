"""Runs frozen PyTorch layers on the server's int8 GEMM, which on a CPU is more than twice as fast as bfloat16."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from melwire_server.kernels.int8_gemm import Linear, multiply_int8, pack_weights
from melwire_server.kernels.quantization import quantize_rows

_EXECUTOR = ThreadPoolExecutor(torch.get_num_threads())


def _multiply_in_threads(inputs: Tensor, linear: Linear) -> Tensor:
    """float32 (..., inputs) to (..., outputs), with the rows divided among the threads."""
    chunks = inputs.detach().flatten(0, -2).contiguous().chunk(torch.get_num_threads())
    outputs = list(_EXECUTOR.map(lambda rows: multiply_int8(quantize_rows(rows.numpy()), linear), chunks))
    return torch.from_numpy(np.concatenate(outputs)).unflatten(0, inputs.shape[:-1])  # type: ignore[no-any-return]


class _Int8Matmul(torch.autograd.Function):
    """Differentiable with respect to `inputs` only. The backward pass is an int8 GEMM by the transposed weights."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, linear: Linear, transposed: Linear) -> Tensor:
        context.transposed = transposed
        return _multiply_in_threads(inputs, linear)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _multiply_in_threads(gradients[0], context.transposed), None, None


def _apply_layer(inputs: Tensor, *, channel_axis: int, linear: Linear, transposed: Linear) -> Any:
    return _Int8Matmul.apply(inputs.transpose(channel_axis, -1), linear, transposed).transpose(channel_axis, -1)


def convert_layers_to_int8(model: nn.Module) -> None:
    """Patch the linear layers and pointwise convolutions of `model`, which must be float32 and have no bias."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv1d) and layer.kernel_size == (1,)):
            weight = layer.weight.detach().flatten(1).numpy()
            output_count, input_count = weight.shape
            layer.forward = partial(  # type: ignore[method-assign]
                _apply_layer,
                channel_axis=-1 if isinstance(layer, nn.Linear) else 1,
                linear=pack_weights(weight, np.zeros(output_count, np.float32)),
                transposed=pack_weights(weight.T, np.zeros(input_count, np.float32)),
            )
