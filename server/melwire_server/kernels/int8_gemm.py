"""The int8 GEMM: quantized activations times prepacked weights, plus a bias, to float32.

Accumulation is exact in integers, so a row's result never depends on the other rows.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import FLOAT32, LANES, Index, Pointer, Vector, compile_intrinsic
from melwire_server.kernels.cpu_features import HAS_AVX512
from melwire_server.kernels.dot_products import MAX_WEIGHT_PAIR_SUM, USES_INT16_PAIRS, accumulate_dot_products
from melwire_server.kernels.float_ops import Indices, allocate_aligned, copy_row
from melwire_server.kernels.int16_accumulation import (
    Int16Tables,
    TilePosition,
    build_int16_tables,
    compute_zero_points,
    emit_int16_accumulation,
    find_overflowed_rows,
)
from melwire_server.kernels.quantization import OFFSET_COLUMN, PARAMETER_COUNT, SCALE_COLUMN, QuantizedRows

PANEL_WIDTH = 4 * LANES  # outputs whose weights are contiguous

_MAIN_TILE_ROWS = 6 if HAS_AVX512 else 4  # its accumulators fill the registers
_EDGE_TILE_ROWS = 2
_TILE_COLUMNS = PANEL_WIDTH if HAS_AVX512 else LANES
_EPILOGUE_ROWS = 3
_MIN_WEIGHT_RANGE = 1e-20  # keeps the scale of an all-zero output above zero


class Linear(NamedTuple):
    """A linear layer, packed for `multiply_int8`."""

    panels: NDArray[np.int32]  # (outputs / PANEL_WIDTH, inputs / 4, PANEL_WIDTH): four int8 weights per element
    epilogue: Floats  # (3, outputs): each output's weight scale, sum of dequantized weights, and bias
    int16_tables: Int16Tables


def pack_weights(weight: Floats, bias: Floats) -> Linear:
    """Quantize `weight`, (outputs, inputs), symmetrically with one scale per output. `bias` is (outputs,).

    Both dimensions must be multiples of `PANEL_WIDTH`.
    """
    pair_sums = weight[:, ::2] + weight[:, 1::2]
    ranges = np.maximum(np.abs(weight).max(axis=1), np.abs(pair_sums).max(axis=1)).clip(_MIN_WEIGHT_RANGE)
    scales = ranges / (MAX_WEIGHT_PAIR_SUM - 1)  # rounding can add 1 to a pair's sum
    quantized = np.rint(weight / scales[:, None]).astype(np.int8, "C")
    panels = quantized.view(np.int32).reshape(len(quantized) // PANEL_WIDTH, PANEL_WIDTH, -1).swapaxes(1, 2)
    return Linear(
        panels=panels.copy(),
        epilogue=np.stack([scales, scales * quantized.sum(axis=1), bias]).astype(np.float32),
        int16_tables=build_int16_tables(quantized),
    )


@compile_kernel
def multiply_int8(rows: QuantizedRows, linear: Linear) -> Floats:
    """`rows @ weight.T + bias`, as float32 (rows, outputs)."""
    checksums = np.zeros((len(rows.values) // _MAIN_TILE_ROWS * _MAIN_TILE_ROWS, LANES), np.int64)
    out = _multiply_tiles(rows, linear, checksums)
    if USES_INT16_PAIRS:
        overflowed = find_overflowed_rows(rows, linear.int16_tables, checksums)
        if len(overflowed):
            overflowed_rows = QuantizedRows(rows.values[overflowed], rows.parameters[overflowed])
            recomputed = _multiply_tiles(overflowed_rows, linear, checksums[:0])
            for i, row in enumerate(overflowed):
                copy_row(recomputed[i], out.shape[1], out[row])
    return out


@compile_kernel
def _multiply_tiles(rows: QuantizedRows, linear: Linear, checksums: Indices) -> Floats:
    """Only the first `len(checksums)` rows use the main microkernel, which may accumulate in int16.

    The tiles of one panel prefetch the next panel between them, `prefetch_stride` elements per step.
    """
    activations = rows.values.view(np.int32)
    parameters = rows.parameters
    zero_points = compute_zero_points(rows)
    row_count, depth = activations.shape
    output_count = linear.epilogue.shape[1]
    out = allocate_aligned(row_count, output_count)
    tiles_per_panel = max(1, row_count // _MAIN_TILE_ROWS * (PANEL_WIDTH // _TILE_COLUMNS))
    prefetch_stride = min(LANES, -(-PANEL_WIDTH // tiles_per_panel))
    for panel_start in range(0, output_count, PANEL_WIDTH):
        panel = linear.panels[panel_start // PANEL_WIDTH]
        prefetched = 0  # of the next panel, in units of `depth` elements
        for column in range(panel_start, panel_start + PANEL_WIDTH, _TILE_COLUMNS):
            weights = panel[0, column - panel_start :]
            epilogue = linear.epilogue[0, column:]
            output_terms = linear.int16_tables.output_terms[column // LANES]
            row = 0
            while row < row_count:
                prefetch_offset = depth * (PANEL_WIDTH + min(prefetched, PANEL_WIDTH - prefetch_stride))
                out_tile = out[row, column:]
                # One tuple for all three calls. Otherwise numba counts references in each, which costs an eighth.
                arguments = (
                    activations[row],
                    parameters[row],
                    depth,
                    weights,
                    epilogue,
                    output_count,
                    out_tile,
                    prefetch_offset,
                    prefetch_stride,
                    zero_points[row:],
                    output_terms,
                    checksums[row:],
                )
                if row < len(checksums):
                    _multiply_main_tile(*arguments)
                    row += _MAIN_TILE_ROWS
                elif row_count - row >= _EDGE_TILE_ROWS:
                    _multiply_edge_tile(*arguments)
                    row += _EDGE_TILE_ROWS
                else:
                    _multiply_single_row(*arguments)
                    row += 1
                prefetched += prefetch_stride
    return out


def _build_microkernel(tile_rows: int) -> Callable[..., None]:
    @compile_intrinsic
    def multiply_tile(
        activations: Pointer,
        parameters: Pointer,
        depth: Index,
        weights: Pointer,
        epilogue: Pointer,
        output_count: Index,
        out: Pointer,
        prefetch_offset: Index,
        prefetch_stride: Index,
        zero_points: Pointer,
        output_terms: Pointer,
        checksums: Pointer,
    ) -> None:
        positions = itertools.product(range(tile_rows), range(0, _TILE_COLUMNS, LANES))
        accumulators = {position: weights.make_zeros().make_variable() for position in positions}

        def load_operands(step: Index) -> dict[TilePosition, tuple[Vector, Vector]]:
            weights.prefetch_line(prefetch_offset + step * prefetch_stride)
            return {
                (row, column): (activations.load_broadcast(depth * row + step), weights[step * PANEL_WIDTH + column])
                for row, column in accumulators
            }

        if USES_INT16_PAIRS and tile_rows == _MAIN_TILE_ROWS:
            emit_int16_accumulation(accumulators, load_operands, depth, zero_points, output_terms, checksums)
        else:
            with depth.emit_loop() as step:
                for position, operands in load_operands(step).items():
                    accumulators[position][0] = accumulate_dot_products(accumulators[position][0], *operands)
        for (row, column), accumulator in accumulators.items():
            row_offset = parameters.load_broadcast(PARAMETER_COUNT * row + OFFSET_COLUMN)
            row_scale = parameters.load_broadcast(PARAMETER_COUNT * row + SCALE_COLUMN)
            weight_scale, weight_sum, bias = (epilogue[output_count * i + column] for i in range(_EPILOGUE_ROWS))
            scaled = accumulator[0].astype(FLOAT32) * row_scale * weight_scale
            out[output_count * row + column] = scaled + (row_offset * weight_sum + bias)

    return multiply_tile


_multiply_main_tile = _build_microkernel(_MAIN_TILE_ROWS)
_multiply_edge_tile = _build_microkernel(_EDGE_TILE_ROWS)
_multiply_single_row = _build_microkernel(1)
