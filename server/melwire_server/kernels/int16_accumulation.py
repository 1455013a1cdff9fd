"""A faster inner loop for the int8 GEMM on x86 CPUs without VNNI, with bit-identical results.

These CPUs multiply pairs of bytes into int16, and widening to int32 costs as much as the multiplication. This loop
accumulates a block of steps in int16, relative to the row's zero point, and widens once per block. In about one row of
twenty an accumulator overflows. A checksum detects those rows, and the caller recomputes them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, Vector
from melwire_server.kernels.dot_products import BYTES_PER_LANE, INT16, accumulate_pair_sums, multiply_byte_pairs
from melwire_server.kernels.float_ops import Indices
from melwire_server.kernels.quantization import OFFSET_COLUMN, QUANTIZATION_STEPS, SCALE_COLUMN, QuantizedRows

_BLOCK_STEPS = 16  # steps of four inputs; with twice as many, a quarter of the rows overflow
_COEFFICIENT_LIMIT = 2**31  # of the checksum's random coefficients, so that it misses one overflow in 2**30
_DUPLICATE_INT16 = 0x10001  # multiplying by it copies a lane's low half to its high half

# Rows of `Int16Tables.output_terms[group]`.
_COEFFICIENTS_ROW = 0
_WEIGHT_SUMS_ROW = 1
_FIRST_BLOCK_ROW = 2

type TilePosition = tuple[int, int]  # a row, and the first column of a vector
type OperandLoader = Callable[[Index], dict[TilePosition, tuple[Vector, Vector]]]  # a step to (activations, weights)


class Int16Tables(NamedTuple):
    """The zero-point corrections and checksum coefficients of a weight matrix."""

    # (outputs / LANES, 2 + blocks, LANES). For each output: its checksum coefficient, the sum of its weights, and for
    # each block the negated weight sums of its two int16 accumulators, packed into one int32.
    output_terms: NDArray[np.int32]
    input_coefficients: Indices  # (inputs,): `coefficients @ weights`


def build_int16_tables(weights: NDArray[np.int8]) -> Int16Tables:
    """`weights` is (outputs, inputs)."""
    coefficients = np.random.default_rng(0).integers(1, _COEFFICIENT_LIMIT, len(weights), np.int32)
    sums_by_byte = weights.reshape(len(weights), -1, _BLOCK_STEPS, BYTES_PER_LANE).sum(axis=2, dtype=np.int16)
    block_corrections = (-sums_by_byte[..., ::2] - sums_by_byte[..., 1::2]).view(np.int32)[..., 0]
    output_terms = np.column_stack([coefficients, weights.sum(axis=1, dtype=np.int32), block_corrections])
    return Int16Tables(
        output_terms=output_terms.reshape(-1, LANES, output_terms.shape[1]).swapaxes(1, 2).copy(),
        input_coefficients=np.einsum("o,oi->i", coefficients, weights, dtype=np.int64),
    )


@compile_kernel
def compute_zero_points(rows: QuantizedRows) -> NDArray[np.int32]:
    """(rows,): the quantized value that is nearest to zero."""
    zero_points = np.empty(len(rows.values), np.int32)
    for row in range(len(zero_points)):
        zero_point = 0.5 - rows.parameters[row, OFFSET_COLUMN] / rows.parameters[row, SCALE_COLUMN]
        zero_points[row] = min(max(zero_point, 0), QUANTIZATION_STEPS)
    return zero_points


def emit_int16_accumulation(
    accumulators: dict[TilePosition, Pointer],
    load_operands: OperandLoader,
    depth: Index,
    zero_points: Pointer,
    output_terms: Pointer,
    checksums: Pointer,
) -> None:
    """Emit `depth` steps of a tile's dot products, and add the tile's terms to each row's `LANES` partial checksums."""
    builder = depth.builder
    block_count = depth // _BLOCK_STEPS
    int32_type = zero_points.make_zeros().value.type
    int64_type = checksums.make_zeros().value.type
    terms = {column: output_terms + (block_count + _FIRST_BLOCK_ROW) * column for _, column in accumulators}
    row_zero_points = {row: zero_points.load_broadcast(row).value for row, _ in accumulators}
    int16_zero_points = {
        row: Vector(builder, builder.mul(zero_point, int32_type(_DUPLICATE_INT16)))
        for row, zero_point in row_zero_points.items()
    }
    with block_count.emit_loop() as block:
        pair_sums = {}
        for row, column in accumulators:
            correction = terms[column][(block + _FIRST_BLOCK_ROW) * LANES]
            pair_sums[row, column] = _apply_int16(builder.mul, int16_zero_points[row], correction).make_variable()
        with Index.from_int(builder, _BLOCK_STEPS).emit_loop() as step:
            for position, operands in load_operands(block * _BLOCK_STEPS + step).items():
                pair_sum = pair_sums[position]
                pair_sum[0] = _apply_int16(builder.add, pair_sum[0], multiply_byte_pairs(*operands))
        for position, accumulator in accumulators.items():
            accumulator[0] = accumulate_pair_sums(accumulator[0], pair_sums[position][0])
    for (row, column), accumulator in accumulators.items():
        coefficients = terms[column][_COEFFICIENTS_ROW * LANES].value
        weight_sums = terms[column][_WEIGHT_SUMS_ROW * LANES].value
        total = builder.add(accumulator[0].value, builder.mul(row_zero_points[row], weight_sums))
        accumulator[0] = Vector(builder, total)
        checksum_terms = builder.mul(builder.sext(total, int64_type), builder.sext(coefficients, int64_type))
        checksums[row * LANES] = Vector(builder, builder.add(checksums[row * LANES].value, checksum_terms))


def _apply_int16(operation: Callable[[Any, Any], Any], left: Vector, right: Vector) -> Vector:
    """Apply `operation` to both int16 halves of each lane. It wraps around, so only the final sum has to fit."""
    builder = left.builder
    int16_type = ir.VectorType(INT16, 2 * LANES)
    result = operation(builder.bitcast(left.value, int16_type), builder.bitcast(right.value, int16_type))
    return Vector(builder, builder.bitcast(result, left.value.type))


@compile_kernel
def find_overflowed_rows(rows: QuantizedRows, tables: Int16Tables, checksums: Indices) -> Indices:
    """The indices of the rows whose `checksums`, (rows, LANES), do not sum to `values @ input_coefficients`."""
    overflowed_rows = np.empty(len(checksums), np.int64)
    overflow_count = 0
    for row in range(len(checksums)):
        difference = checksums[row].sum()
        for i in range(len(tables.input_coefficients)):
            difference -= np.int64(rows.values[row, i]) * tables.input_coefficients[i]
        overflowed_rows[overflow_count] = row
        overflow_count += difference != 0
    return overflowed_rows[:overflow_count]
