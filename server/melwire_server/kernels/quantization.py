"""Dynamic asymmetric 8-bit quantization of activations, with one offset and scale per row."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from melwire.arrays import Floats, Octets
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import INT32, LANES, Index, Pointer, Vector, compile_intrinsic
from melwire_server.kernels.dot_products import INT8, MIN_ACTIVATION
from melwire_server.kernels.float_ops import reduce_row

QUANTIZATION_STEPS = 255

# Columns of `QuantizedRows.parameters`.
OFFSET_COLUMN = 0
SCALE_COLUMN = 1
PARAMETER_COUNT = 2

_MIN_VALUE_RANGE = 1e-12  # keeps the scale of a constant row above zero


class QuantizedRows(NamedTuple):
    """Each element stands for `offset + scale * value`."""

    values: Octets  # (rows, inputs), from MIN_ACTIVATION to MIN_ACTIVATION + 255, in two's complement if negative
    parameters: Floats  # (rows, 2): offset, scale


@compile_kernel
def allocate_quantized_rows(row_count: int, width: int) -> QuantizedRows:
    return QuantizedRows(np.empty((row_count, width), np.uint8), np.empty((row_count, PARAMETER_COUNT), np.float32))


@compile_kernel
def quantize_row(activations: Floats, out: QuantizedRows, row: int) -> None:
    """Quantize contiguous float32 `activations`, (inputs,), into row `row` of `out`."""
    width = out.values.shape[1]
    minimum = _find_minimum(activations, width)
    value_range = max(_find_maximum(activations, width) - minimum, _MIN_VALUE_RANGE)
    out.parameters[row, OFFSET_COLUMN] = minimum
    out.parameters[row, SCALE_COLUMN] = value_range / QUANTIZATION_STEPS
    _quantize_values(activations, width, out.parameters[row], out.values[row])
    out.parameters[row, OFFSET_COLUMN] -= MIN_ACTIVATION * out.parameters[row, SCALE_COLUMN]


@compile_kernel
def quantize_rows(activations: Floats) -> QuantizedRows:
    """Quantize contiguous float32 (rows, inputs)."""
    out = allocate_quantized_rows(len(activations), activations.shape[1])
    for row in range(len(activations)):
        quantize_row(activations[row], out, row)
    return out


@compile_intrinsic
def _find_minimum(values: Pointer, width: Index) -> Vector:
    return reduce_row(width, lambda i: values[i], Vector.minimum, values[0])


@compile_intrinsic
def _find_maximum(values: Pointer, width: Index) -> Vector:
    return reduce_row(width, lambda i: values[i], Vector.maximum, values[0])


@compile_intrinsic
def _quantize_values(activations: Pointer, width: Index, parameters: Pointer, out: Pointer) -> None:
    builder = activations.builder
    minimum = parameters.load_broadcast(OFFSET_COLUMN)
    inverse_scale = minimum.make_constant(1.0) / parameters.load_broadcast(SCALE_COLUMN)
    int_type = ir.VectorType(INT32, LANES)
    with width.emit_loop(LANES) as i:
        rounded = builder.fptosi(((activations[i] - minimum) * inverse_scale + 0.5).value, int_type)
        out[i] = Vector(
            builder, builder.trunc(builder.add(rounded, int_type(MIN_ACTIVATION)), ir.VectorType(INT8, LANES))
        )
