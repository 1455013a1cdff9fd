"""Multiplication by a constant matrix, with rounding that, unlike BLAS's, does not depend on the batch size."""

import numpy as np

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.microkernel import emit_gemm_microkernel
from melwire.simd.vector import LANES, Index, Pointer, compile_intrinsic, copy_aligned

_TILE_ROWS = 4
_PANEL_WIDTH = 3 * LANES


@compile_intrinsic
def _multiply_tile(rows: Pointer, depth: Index, panel: Pointer, out: Pointer, column: Index, out_stride: Index) -> None:
    emit_gemm_microkernel(
        left=rows,
        left_stride=depth,
        right=panel,
        right_stride=_PANEL_WIDTH,
        out=out + column,
        out_stride=out_stride,
        depth=depth,
        rows=range(_TILE_ROWS),
        columns=range(0, _PANEL_WIDTH, LANES),
    )


@compile_kernel
def _multiply_panels(rows: Floats, panels: Floats) -> Floats:
    """(n, depth) times (panels, depth, _PANEL_WIDTH), to (n, panels * _PANEL_WIDTH)."""
    row_count, depth = rows.shape
    column_count = len(panels) * _PANEL_WIDTH
    out = np.empty((row_count + _TILE_ROWS, column_count), np.float32)
    tiled_row_count = row_count - row_count % _TILE_ROWS
    padded_tail = np.zeros((_TILE_ROWS, depth), np.float32)
    padded_tail[: row_count - tiled_row_count] = rows[tiled_row_count:]
    for row in range(0, row_count, _TILE_ROWS):
        for panel in range(len(panels)):
            tile_rows = rows[row:] if row < tiled_row_count else padded_tail
            _multiply_tile(tile_rows, depth, panels[panel], out[row:], panel * _PANEL_WIDTH, column_count)
    return out[:row_count]


class LinearTransform:
    """Computes `rows @ matrix` in float32: (n, inputs) times (inputs, outputs)."""

    def __init__(self, matrix: Floats) -> None:
        self._output_count = matrix.shape[1]
        padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, -self._output_count % _PANEL_WIDTH)))
        self._panels = copy_aligned(padded.reshape(len(matrix), -1, _PANEL_WIDTH).swapaxes(0, 1))

    def __call__(self, rows: Floats) -> Floats:
        return _multiply_panels(np.ascontiguousarray(rows, np.float32), self._panels)[:, : self._output_count]
