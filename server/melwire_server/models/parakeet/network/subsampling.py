"""Convolutional subsampling: three 3x3 convolutions of stride 2 turn eight feature frames into one encoder frame.

The first is a full convolution, and the other two are depthwise separable. They run as a pipeline, with a ring buffer
of three time steps after each, so that the intermediate results stay in the cache.
"""

import itertools
from typing import NamedTuple

import numpy as np

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, compile_intrinsic
from melwire_server.kernels.float_ops import Indices, allocate_aligned_zeros, apply_relu, multiply_float
from melwire_server.kernels.quantization import QuantizedRows, allocate_quantized_rows, quantize_row

MEL_CHANNELS = 128
SUBSAMPLING_FACTOR = 8  # feature frames per encoder frame
MAX_FRAMES = 4000  # feature frames per utterance
KERNEL_SIZE = 3
STRIDE = 2

_TAP_COUNT = KERNEL_SIZE * KERNEL_SIZE
_STRIDE_SQUARED = STRIDE * STRIDE
# Frequency bands after each convolution.
_CONV1_BANDS = MEL_CHANNELS // STRIDE
_CONV2_BANDS = _CONV1_BANDS // STRIDE
_CONV3_BANDS = _CONV2_BANDS // STRIDE


class SubsamplingFilters(NamedTuple):
    """Each is (taps or input channels + 1, channels), with the bias in the last row.

    The field names are array names in the converted model.
    """

    first: Floats
    depthwise1: Floats
    pointwise1: Floats
    depthwise2: Floats
    pointwise2: Floats


@compile_kernel
def subsample_features(
    features: Floats, feature_bounds: Indices, bounds: Indices, filters: SubsamplingFilters
) -> QuantizedRows:
    """Packed float32 `features`, (frames, MEL_CHANNELS), to (encoder frames, 16 bands * channels).

    Utterance n has the input frames `feature_bounds[n]:feature_bounds[n + 1]`, and the rows `bounds[n]:bounds[n + 1]`.
    """
    channels = filters.first.shape[1]
    out = allocate_quantized_rows(bounds[-1], _CONV3_BANDS * channels)
    # In both GEMM inputs, the column after the last input stays 1, which adds the bias.
    patches = np.ones((_CONV1_BANDS, _TAP_COUNT + 1), np.float32)
    depthwise_out = np.ones((_CONV2_BANDS, channels + LANES), np.float32)
    # Time step t of a ring buffer is at t % KERNEL_SIZE. Band 0 is zero padding.
    conv1_ring = allocate_aligned_zeros(KERNEL_SIZE, (1 + _CONV1_BANDS) * channels).reshape(KERNEL_SIZE, -1, channels)
    conv2_ring = allocate_aligned_zeros(KERNEL_SIZE, (1 + _CONV2_BANDS) * channels).reshape(KERNEL_SIZE, -1, channels)
    conv3_out = allocate_aligned_zeros(1 + _CONV3_BANDS, channels)
    for utterance in range(len(bounds) - 1):
        frames = features[feature_bounds[utterance] : feature_bounds[utterance + 1]]
        # Time step -1 is zero padding.
        conv1_ring[KERNEL_SIZE - 1] = 0
        conv2_ring[KERNEL_SIZE - 1] = 0
        for conv1_step in range(_STRIDE_SQUARED * (bounds[utterance + 1] - bounds[utterance])):
            conv2_step = conv1_step // STRIDE
            if STRIDE * conv1_step < len(frames):
                _gather_patches(frames, STRIDE * conv1_step, patches)
                _apply_pointwise(patches, filters.first, conv1_ring[conv1_step % KERNEL_SIZE])
            else:
                conv1_ring[conv1_step % KERNEL_SIZE] = 0
            if conv1_step % STRIDE == STRIDE - 1:
                if _STRIDE_SQUARED * conv2_step < len(frames):
                    _apply_depthwise(conv1_ring, conv1_step, filters.depthwise1, depthwise_out)
                    _apply_pointwise(depthwise_out, filters.pointwise1, conv2_ring[conv2_step % KERNEL_SIZE])
                else:
                    conv2_ring[conv2_step % KERNEL_SIZE] = 0
            if conv1_step % _STRIDE_SQUARED == _STRIDE_SQUARED - 1:
                _apply_depthwise(conv2_ring, conv2_step, filters.depthwise2, depthwise_out)
                _apply_pointwise(depthwise_out, filters.pointwise2, conv3_out)
                quantize_row(conv3_out[1:].reshape(-1), out, bounds[utterance] + conv2_step // STRIDE)
    return out


@compile_kernel
def _gather_patches(frames: Floats, center_frame: int, patches: Floats) -> None:
    """im2col for one time step: row b of `patches` receives the zero-padded 3x3 patch of output band b."""
    for tap in range(_TAP_COUNT):
        frame = center_frame + tap // KERNEL_SIZE - 1
        for band in range(len(patches)):
            mel = STRIDE * band + tap % KERNEL_SIZE - 1
            patches[band, tap] = frames[frame, mel] if 0 <= frame < len(frames) and mel >= 0 else 0


@compile_kernel
def _apply_pointwise(inputs: Floats, weights: Floats, padded_out: Floats) -> None:
    """`padded_out[1:] = relu(inputs @ weights)`."""
    multiply_float(inputs, weights, padded_out[1:])
    apply_relu(padded_out, padded_out.size)


@compile_kernel
def _apply_depthwise(ring: Floats, last_step: int, taps: Floats, out: Floats) -> None:
    """Convolve the three time steps that end at `last_step`. `ring` is (3, 1 + bands, channels)."""
    previous = ring[(last_step + 1) % KERNEL_SIZE]
    current = ring[(last_step + 2) % KERNEL_SIZE]
    following = ring[last_step % KERNEL_SIZE]
    _convolve_bands(previous, current, following, len(current) // STRIDE, taps, taps.shape[1], out, out.shape[1])


@compile_intrinsic
def _convolve_bands(
    previous: Pointer,
    current: Pointer,
    following: Pointer,
    band_count: Index,
    taps: Pointer,
    channels: Index,
    out: Pointer,
    out_stride: Index,
) -> None:
    tap_inputs = list(itertools.product((previous, current, following), range(KERNEL_SIZE)))
    with channels.emit_loop(LANES) as channel:
        *weights, bias = (taps[channels * tap + channel] for tap in range(_TAP_COUNT + 1))
        with band_count.emit_loop() as band:
            total = bias
            for weight, (time_step, band_offset) in zip(weights, tap_inputs, strict=True):
                total = time_step[(band * STRIDE + band_offset) * channels + channel] * weight + total
            out[band * out_stride + channel] = total
