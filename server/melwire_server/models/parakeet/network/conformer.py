"""One conformer block. The operations between two int8 GEMMs are fused per row, while the row is in the L1 cache."""

from typing import NamedTuple

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, compile_intrinsic
from melwire_server.kernels.float_ops import Indices, add_rows, allocate_aligned, multiply_sigmoid, sum_row
from melwire_server.kernels.int8_gemm import Linear, multiply_int8
from melwire_server.kernels.quantization import QuantizedRows, allocate_quantized_rows, quantize_row
from melwire_server.models.parakeet.network.attention import compute_attention

STAGE_COUNT = 3
MODULE_NAMES = ("feed_forward1", "attention", "convolution", "feed_forward2")  # as in the converted model

# Indices into `MODULE_NAMES`, and into a block's norms and projections.
_FEED_FORWARD1 = 0
_ATTENTION = 1
_CONVOLUTION = 2
_FEED_FORWARD2 = 3
_FINAL_NORM = 4

_LAYER_NORM_EPSILON = 1e-5


class ConformerBlock(NamedTuple):
    """The weights of four residual modules. Each is a layer norm, an input projection, a core and an output one."""

    norms: Floats  # (5, 2, hidden size): gain and bias, of each module and of the final layer norm
    input_projections: tuple[Linear, ...]
    output_projections: tuple[Linear, ...]
    query_biases: Floats  # (2, heads, head size)
    positions: Floats  # (heads, head size, POSITION_COLUMNS)
    depthwise_taps: Floats  # (kernel size + 1, hidden size), with the bias in the last row


@compile_kernel
def run_stage(
    stage: int,
    block: ConformerBlock,
    hidden: Floats,
    bounds: Indices,
    stage_input: Floats,
    start_row: int,
    end_row: int,
) -> Floats:
    """Update `hidden[start_row:end_row]` in place, through one of the block's `STAGE_COUNT` stages.

    Attention and convolution read other rows, so a stage ends after the input projection of each, and returns its rows
    of that projection. The next stage receives all the rows as `stage_input`. The last stage returns no rows.
    `hidden` is float32 (rows, hidden size), and utterance n has rows `bounds[n]:bounds[n + 1]`.
    """
    rows = hidden[start_row:end_row]
    if stage == 0:
        activated = _apply_silu(_project_input(rows, block, _FEED_FORWARD1))
        _add_residual(rows, activated, block.output_projections[_FEED_FORWARD1])
        return _project_input(rows, block, _ATTENTION)
    if stage == 1:
        context = compute_attention(stage_input, bounds, start_row, end_row, block.query_biases, block.positions)
        _add_residual(rows, context, block.output_projections[_ATTENTION])
        return _project_input(rows, block, _CONVOLUTION)
    convolved = _apply_convolution(stage_input, bounds, start_row, end_row, block.depthwise_taps)
    _add_residual(rows, convolved, block.output_projections[_CONVOLUTION])
    activated = _apply_silu(_project_input(rows, block, _FEED_FORWARD2))
    _add_residual(rows, activated, block.output_projections[_FEED_FORWARD2])
    for row in range(len(rows)):
        _apply_layer_norm(rows[row], hidden.shape[1], block.norms[_FINAL_NORM], rows[row])
    return rows[:0]


@compile_kernel
def _project_input(hidden: Floats, block: ConformerBlock, module: int) -> Floats:
    """A module's layer norm and input projection."""
    row_count, width = hidden.shape
    quantized = allocate_quantized_rows(row_count, width)
    normalized = allocate_aligned(1, width)[0]
    for row in range(row_count):
        _apply_layer_norm(hidden[row], width, block.norms[module], normalized)
        quantize_row(normalized, quantized, row)
    return multiply_int8(quantized, block.input_projections[module])


@compile_kernel
def _add_residual(hidden: Floats, activations: QuantizedRows, output_projection: Linear) -> None:
    add_rows(hidden, multiply_int8(activations, output_projection), hidden.size, hidden)


@compile_kernel
def _apply_silu(projected: Floats) -> QuantizedRows:
    row_count, width = projected.shape
    out = allocate_quantized_rows(row_count, width)
    activated = allocate_aligned(1, width)[0]
    for row in range(row_count):
        _apply_glu(projected[row], projected[row], width, activated)
        quantize_row(activated, out, row)
    return out


@compile_kernel
def _apply_convolution(projected: Floats, bounds: Indices, start_row: int, end_row: int, taps: Floats) -> QuantizedRows:
    """GLU, depthwise convolution within each utterance, and SiLU, for rows `start_row:end_row`.

    `projected` is (all rows, 2 * hidden size): the GLU's values, then its gates.
    """
    kernel_size = len(taps) - 1
    width = taps.shape[1]
    radius = kernel_size // 2
    out = allocate_quantized_rows(end_row - start_row, width)
    accumulator = allocate_aligned(1, width)[0]
    glu_ring = allocate_aligned(kernel_size, width)  # a ring buffer: row r is at r % kernel_size
    for utterance in range(len(bounds) - 1):
        utterance_start = bounds[utterance]
        utterance_end = bounds[utterance + 1]
        for input_row in range(max(utterance_start, start_row - radius), min(utterance_end, end_row) + radius):
            if input_row < utterance_end:
                _apply_glu(projected[input_row], projected[input_row, width:], width, glu_ring[input_row % kernel_size])
            row = input_row - radius
            if row >= max(utterance_start, start_row):
                for i in range(width):
                    accumulator[i] = taps[kernel_size, i]
                for source in range(max(utterance_start, row - radius), min(utterance_end, input_row + 1)):
                    _multiply_accumulate(
                        accumulator, glu_ring[source % kernel_size], taps[source - row + radius], width
                    )
                _apply_glu(accumulator, accumulator, width, accumulator)
                quantize_row(accumulator, out, row - start_row)
    return out


@compile_intrinsic
def _apply_glu(values: Pointer, gates: Pointer, width: Index, out: Pointer) -> None:
    """`out = values * sigmoid(gates)`, which is a SiLU if `gates` is `values`."""
    with width.emit_loop(LANES) as i:
        out[i] = multiply_sigmoid(values[i], gates[i])


@compile_intrinsic
def _multiply_accumulate(accumulator: Pointer, left: Pointer, right: Pointer, width: Index) -> None:
    with width.emit_loop(LANES) as i:
        accumulator[i] += left[i] * right[i]


@compile_intrinsic
def _apply_layer_norm(values: Pointer, width: Index, gain_and_bias: Pointer, out: Pointer) -> None:
    zeros = values.make_zeros()
    ones = zeros.make_constant(1.0)
    count = sum_row(width, lambda _: ones, zeros)
    mean = sum_row(width, lambda i: values[i], zeros) / count
    variance = sum_row(width, lambda i: (values[i] - mean) * (values[i] - mean), zeros) / count
    inverse_deviation = ones / (variance + _LAYER_NORM_EPSILON).sqrt()
    with width.emit_loop(LANES) as i:
        out[i] = (values[i] - mean) * inverse_deviation * gain_and_bias[i] + gain_and_bias[width + i]
