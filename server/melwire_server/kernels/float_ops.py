"""Float32 SIMD primitives: activations, reductions and a matmul. Every `width` is a multiple of `LANES`.

Sums have a fixed order and nothing uses fast-math, so the results are deterministic.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.microkernel import emit_gemm_microkernel
from melwire.simd.vector import (
    FLOAT32_BYTES,
    FLOAT32_MANTISSA_BITS,
    INT32,
    LANES,
    Index,
    Pointer,
    Vector,
    compile_intrinsic,
)
from melwire_server.kernels.cpu_features import HAS_AVX512

Indices = NDArray[np.int64]

TILE_ROWS = 8
TILE_COLUMNS = 2 * LANES
MASKED_LOGIT = -1e9  # has a negligible probability after a softmax

# The accumulators must fit the registers, so without AVX-512 the microkernel covers a quarter of a tile.
_MICROKERNEL_ROWS = TILE_ROWS if HAS_AVX512 else TILE_ROWS // 2
_MICROKERNEL_COLUMNS = TILE_COLUMNS if HAS_AVX512 else TILE_COLUMNS // 2

_MAX_EXP_ARGUMENT = 60.0  # in magnitude; keeps results, and their products with activations, out of slow denormals
_EXP_TAYLOR_DEGREE = 5
_ROUNDING_BIAS = 1.5 * 2**FLOAT32_MANTISSA_BITS  # adding it leaves a float's nearest integer in the low mantissa bits


def exp(x: Vector) -> Vector:
    """The exponential, with a relative error of about 4e-6."""
    x = x.maximum(x.make_constant(-_MAX_EXP_ARGUMENT)).minimum(x.make_constant(_MAX_EXP_ARGUMENT))
    # Range reduction: exp(x) = 2**exponent * exp(remainder).
    biased_exponent = x * (1 / math.log(2)) + _ROUNDING_BIAS
    remainder = (biased_exponent - _ROUNDING_BIAS) * -math.log(2) + x
    series = x.make_constant(1 / math.factorial(_EXP_TAYLOR_DEGREE))
    for power in reversed(range(_EXP_TAYLOR_DEGREE)):
        series = series * remainder + 1 / math.factorial(power)
    builder = x.builder
    int_type = ir.VectorType(INT32, LANES)
    exponent_bits = builder.shl(builder.bitcast(biased_exponent.value, int_type), int_type(FLOAT32_MANTISSA_BITS))
    result_bits = builder.add(builder.bitcast(series.value, int_type), exponent_bits)
    return Vector(builder, builder.bitcast(result_bits, x.value.type))


def multiply_sigmoid(factor: Vector | float, x: Vector) -> Vector:
    """`factor * sigmoid(x)`."""
    return x.make_constant(factor) / (exp(x * -1.0) + 1.0)


def tanh(x: Vector) -> Vector:
    return multiply_sigmoid(2.0, x + x) - 1.0


def reduce_row(
    width: Index, load_term: Callable[[Index], Vector], combine: Callable[[Vector, Vector], Vector], initial: Vector
) -> Vector:
    """Reduce `load_term(i)` for i in `range(0, width, LANES)`. Every lane of the result holds the reduced value."""
    accumulator = initial.make_variable()
    with width.emit_loop(LANES) as i:
        accumulator[0] = combine(accumulator[0], load_term(i))
    return accumulator[0].reduce_lanes(combine)


def sum_row(width: Index, load_term: Callable[[Index], Vector], zeros: Vector) -> Vector:
    return reduce_row(width, load_term, Vector.__add__, zeros)


def compute_softmax_terms(logits: Pointer, width: Index, out: Pointer) -> tuple[Vector, Vector]:
    """Store `exp(logits - max_logit)` in `out`. Returns `max_logit` and the sum of `out`."""
    max_logit = reduce_row(width, lambda i: logits[i], Vector.maximum, logits[0])
    with width.emit_loop(LANES) as i:
        out[i] = exp(logits[i] - max_logit)
    return max_logit, sum_row(width, lambda i: out[i], out.make_zeros())


@compile_intrinsic
def add_rows(left: Pointer, right: Pointer, width: Index, out: Pointer) -> None:
    with width.emit_loop(LANES) as i:
        out[i] = left[i] + right[i]


@compile_intrinsic
def copy_row(source: Pointer, width: Index, out: Pointer) -> None:
    with width.emit_loop(LANES) as i:
        out[i] = source[i]


@compile_intrinsic
def apply_relu(values: Pointer, width: Index) -> None:
    with width.emit_loop(LANES) as i:
        values[i] = values[i].maximum(values.make_zeros())


@compile_kernel
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@compile_kernel
def allocate_aligned(row_count: int, width: int) -> Floats:
    """Uninitialized float32 (row_count, width), at the start of a cache line."""
    buffer = np.empty(row_count * width + LANES, np.float32)
    offset = -(np.int64(buffer.ctypes.data) // FLOAT32_BYTES) % LANES
    return buffer[offset : offset + row_count * width].reshape(row_count, width)


@compile_kernel
def allocate_aligned_zeros(row_count: int, width: int) -> Floats:
    zeros = allocate_aligned(row_count, width)
    zeros.fill(0)
    return zeros


@compile_kernel
def multiply_float(left: Floats, right: Floats, out: Floats) -> None:
    """`out = left[:, :len(right)] @ right`, on 2-D views whose rows are contiguous.

    It reads and writes whole tiles of `TILE_ROWS` x `TILE_COLUMNS`, so the underlying arrays must extend that far.
    """
    left_stride = left.strides[0] // FLOAT32_BYTES
    right_stride = right.strides[0] // FLOAT32_BYTES
    out_stride = out.strides[0] // FLOAT32_BYTES
    depth = len(right)
    for column in range(0, out.shape[1], TILE_COLUMNS):
        for row in range(0, out.shape[0], TILE_ROWS):
            _multiply_tile(
                left[row], left_stride, right[0, column:], right_stride, out[row, column:], out_stride, depth
            )


@compile_intrinsic
def _multiply_tile(
    left: Pointer,
    left_stride: Index,
    right: Pointer,
    right_stride: Index,
    out: Pointer,
    out_stride: Index,
    depth: Index,
) -> None:
    corners = itertools.product(range(0, TILE_ROWS, _MICROKERNEL_ROWS), range(0, TILE_COLUMNS, _MICROKERNEL_COLUMNS))
    for first_row, first_column in corners:
        emit_gemm_microkernel(
            left=left,
            left_stride=left_stride,
            right=right,
            right_stride=right_stride,
            out=out,
            out_stride=out_stride,
            depth=depth,
            rows=range(first_row, first_row + _MICROKERNEL_ROWS),
            columns=range(first_column, first_column + _MICROKERNEL_COLUMNS, LANES),
        )
