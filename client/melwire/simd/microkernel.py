"""The float32 GEMM microkernel, shared by the profiles' transforms and the server's float matmul."""

import itertools
from collections.abc import Iterable

from melwire.simd.vector import Index, Pointer


def emit_gemm_microkernel(
    *,
    left: Pointer,
    left_stride: Index,
    right: Pointer,
    right_stride: Index | int,
    out: Pointer,
    out_stride: Index,
    depth: Index,
    rows: Iterable[int],
    columns: Iterable[int],
) -> None:
    """Emit `out[row, column : column + LANES] = left[row, :depth] @ right[:depth, column : column + LANES]`.

    The matrices are row-major, with strides in elements. Each pair from `rows` and `columns` has one accumulator, and
    together they should fit the vector registers. Products are summed in order of depth, so the rounding of an element
    depends neither on the tile's shape nor on the other rows.
    """
    accumulators = {position: out.make_zeros().make_variable() for position in itertools.product(rows, columns)}
    with depth.emit_loop() as k:
        for (row, column), accumulator in accumulators.items():
            accumulator[0] += left.load_broadcast(left_stride * row + k) * right[k * right_stride + column]
    for (row, column), accumulator in accumulators.items():
        out[out_stride * row + column] = accumulator[0]
