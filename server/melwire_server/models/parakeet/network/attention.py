"""Multi-head self-attention with relative positional encoding, within each utterance of a packed batch."""

import math

import numpy as np

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, compile_intrinsic
from melwire_server.kernels.float_ops import (
    MASKED_LOGIT,
    TILE_COLUMNS,
    TILE_ROWS,
    Indices,
    add_rows,
    allocate_aligned,
    allocate_aligned_zeros,
    compute_softmax_terms,
    copy_row,
    multiply_float,
    round_up,
)
from melwire_server.kernels.quantization import QuantizedRows, allocate_quantized_rows, quantize_row
from melwire_server.models.parakeet.network.subsampling import MAX_FRAMES, SUBSAMPLING_FACTOR

# The table of projected positions has one column per relative distance, and padding for whole tiles.
_MAX_PADDED_ROWS = math.ceil(MAX_FRAMES / (SUBSAMPLING_FACTOR * TILE_ROWS)) * TILE_ROWS
ZERO_DISTANCE_COLUMN = _MAX_PADDED_ROWS - 1
POSITION_COLUMNS = 2 * _MAX_PADDED_ROWS + TILE_COLUMNS


@compile_kernel
def compute_attention(
    qkv: Floats, bounds: Indices, start_row: int, end_row: int, query_biases: Floats, positions: Floats
) -> QuantizedRows:
    """The concatenated heads' outputs for rows `start_row:end_row`, (rows, hidden size).

    `qkv` is (all rows, 3 * hidden size): scaled queries, keys and values. Utterance n has rows
    `bounds[n]:bounds[n + 1]`. `query_biases` is (2, heads, head size), for content and for position. `positions` is
    (heads, head size, POSITION_COLUMNS).
    """
    head_count, head_size, _ = positions.shape
    hidden_size = head_count * head_size
    padded_length = round_up(np.max(bounds[1:] - bounds[:-1]) + TILE_ROWS, TILE_COLUMNS)
    stride = padded_length + LANES  # an odd number of cache lines, so that a column spreads over the cache's sets
    transposed_keys = allocate_aligned_zeros(head_size, stride)
    values = allocate_aligned_zeros(padded_length, head_size)
    content_queries = allocate_aligned_zeros(TILE_ROWS, head_size)
    scores = allocate_aligned_zeros(TILE_ROWS, stride)
    position_queries = allocate_aligned_zeros(TILE_ROWS, head_size)
    position_scores = allocate_aligned_zeros(TILE_ROWS, stride)
    context = allocate_aligned(padded_length, hidden_size)
    out = allocate_quantized_rows(end_row - start_row, hidden_size)
    for utterance in range(len(bounds) - 1):
        utterance_start = bounds[utterance]
        length = bounds[utterance + 1] - utterance_start
        query_start = max(start_row - utterance_start, 0)
        query_end = min(end_row - utterance_start, length)
        if query_start >= query_end:
            continue
        for head in range(head_count):
            column = head * head_size
            for frame in range(length):
                copy_row(qkv[utterance_start + frame, 2 * hidden_size + column :], head_size, values[frame])
                key = qkv[utterance_start + frame, hidden_size + column :]
                for i in range(head_size):
                    transposed_keys[i, frame] = key[i]
            for tile_start in range(query_start - query_start % TILE_ROWS, query_end, TILE_ROWS):
                row_count = min(TILE_ROWS, length - tile_start)
                for row in range(row_count):
                    query = qkv[utterance_start + tile_start + row, column:]
                    add_rows(query, query_biases[0, head], head_size, content_queries[row])
                    add_rows(query, query_biases[1, head], head_size, position_queries[row])
                # A tile needs only the columns from its last query's distance to frame 0 onward.
                tile_positions = positions[head, :, ZERO_DISTANCE_COLUMN - (tile_start + TILE_ROWS - 1) :]
                multiply_float(content_queries, transposed_keys, scores[:, :length])
                multiply_float(position_queries, tile_positions, position_scores[:, : length + TILE_ROWS - 1])
                softmax_width = round_up(length, LANES)
                for row in range(row_count):
                    scores[row, length:softmax_width] = MASKED_LOGIT
                    shifted_scores = position_scores[row, TILE_ROWS - 1 - row :]  # the relative shift
                    _compute_attention_weights(scores[row], shifted_scores, softmax_width)
                tile_context = context[tile_start : tile_start + row_count, column : column + head_size]
                multiply_float(scores, values[:length], tile_context)
        for frame in range(query_start, query_end):
            quantize_row(context[frame], out, utterance_start + frame - start_row)
    return out


@compile_intrinsic
def _compute_attention_weights(scores: Pointer, position_scores: Pointer, width: Index) -> None:
    """`scores = softmax(scores + position_scores)`."""
    with width.emit_loop(LANES) as i:
        scores[i] += position_scores[i]
    _, total = compute_softmax_terms(scores, width, scores)
    inverse_total = total.make_constant(1.0) / total
    with width.emit_loop(LANES) as i:
        scores[i] *= inverse_total
