"""Split vector quantization by exhaustive nearest-neighbor search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Floats, Octets
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, Vector, compile_intrinsic, copy_aligned

_CODEWORDS_PER_ITERATION = 4 * LANES  # every codebook size must be a multiple
_BLOCK_ROWS = 32  # vectors that are searched against one codebook while it is in the L1 cache


@compile_intrinsic
def _find_nearest_codeword(
    vectors: Pointer, vector_offset: Index, width: Index, codebooks: Pointer, codebook_offset: Index, size: Index
) -> Vector:
    """The index, as a float, of the nearest of `size` codewords. The codebook is packed as (1 + width, size)."""
    zeros = vectors.make_zeros()
    infinity = zeros.make_constant(np.inf)
    vector = vectors + vector_offset
    codebook = codebooks + codebook_offset
    min_distances = infinity.make_variable()
    best_indices = zeros.make_variable()
    lane_indices = zeros.make_constant(range(LANES)).make_variable()
    with size.emit_loop(_CODEWORDS_PER_ITERATION) as first:
        distances = {
            offset: codebook[first + offset].make_variable() for offset in range(0, _CODEWORDS_PER_ITERATION, LANES)
        }
        with width.emit_loop() as axis:
            coordinate = vector.load_broadcast(axis)
            for offset, distance in distances.items():
                distance[0] += codebook[(axis + 1) * size + first + offset] * coordinate
        for distance in distances.values():
            best_indices[0] = distance[0].select_if_less(min_distances[0], lane_indices[0], best_indices[0])
            min_distances[0] = distance[0].minimum(min_distances[0])
            lane_indices[0] += LANES
    min_distance = min_distances[0].reduce_lanes(Vector.minimum)
    return min_distance.select_if_less(min_distances[0], infinity, best_indices[0]).reduce_lanes(Vector.minimum)


@compile_kernel
def _search_codebooks(vectors: Floats, codebooks: Floats, sizes: NDArray[np.int64], width: int) -> Octets:
    indices = np.empty((len(vectors), len(sizes)), np.uint8)
    for first_row in range(0, len(vectors), _BLOCK_ROWS):
        codebook_offset = 0
        for split, size in enumerate(sizes):
            for row in range(first_row, min(first_row + _BLOCK_ROWS, len(vectors))):
                vector_offset = row * vectors.shape[1] + split * width
                indices[row, split] = _find_nearest_codeword(
                    vectors, vector_offset, width, codebooks, codebook_offset, size
                )
            codebook_offset += size * (width + 1)
    return indices


class SplitQuantizer:
    """Each codebook, float32 (codewords, width), quantizes the next `width` columns. Ties go to the lowest index."""

    def __init__(self, codebooks: Sequence[Floats]) -> None:
        self._width = codebooks[0].shape[1]
        self._sizes = np.array([len(codebook) for codebook in codebooks])
        # The squared distance is |codeword|^2 - 2 codeword . vector, plus a term that is equal for all codewords.
        packed = [np.vstack([np.square(codebook).sum(axis=1), -2 * codebook.T]) for codebook in codebooks]
        self._packed_codebooks = copy_aligned(np.concatenate(packed, axis=None))

    def quantize_vectors(self, vectors: Floats) -> Octets:
        """float32 (n, at least width * codebooks) to the nearest codewords' indices, uint8 (n, codebooks)."""
        vectors = np.ascontiguousarray(vectors, np.float32)
        return _search_codebooks(vectors, self._packed_codebooks, self._sizes, self._width)
