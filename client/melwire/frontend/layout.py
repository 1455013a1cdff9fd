"""The memory layout of the feature extraction kernel, and its initialization from a `FeatureConfig`.

A stream's buffers and tables share one float32 array, `workspace`, and its integers share one int64 array, `control`,
because each additional kernel argument adds about 0.1 us to a 10 ms push.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Floats
from melwire.frontend.configs import CEPSTRAL_COEFFICIENTS, MFCC_CHANNELS, MFCC_FRAME_WIDTH, Doubles, FeatureConfig
from melwire.frontend.fft import FFT_SIZE, POWER_GAIN
from melwire.simd.vector import LANES

MAX_FRAME_SAMPLES = 400
MAX_CHANNELS = 128
BAND_CHANNELS = 4  # a band is the channels that share a filterbank vector: 4 channels x 4 bins
BINS_PER_ITERATION = 2 * BAND_CHANNELS  # of the filterbank loop
HISTORY_SAMPLES = 4096  # capacity of the filtered signals, after which their last frame moves to the start
BATCH_FRAMES = 16  # frames that pass through a stage together: the code of all stages overflows the micro-op cache
SPECTRUM_STRIDE = FFT_SIZE // 2 + LANES

_DC_FILTER_POLE = 0.999  # ES 201 108 offset compensation
_MAGNITUDE_GAIN = 2.0**32  # without it, squared magnitudes near ES 201 108's log floor underflow float32
_FILTER_STATE_SIZE = 256
_INPUT_BUFFER_SIZE = 256
_SIGNAL_BUFFER_SIZE = HISTORY_SAMPLES + 2 * FFT_SIZE
_ALIASING_PADDING = 5 * LANES  # keeps the two signal buffers from being a multiple of 4 KiB apart

# Offsets into `workspace`, in float32 elements.
FILTER_STATE_OFFSET = 0  # viewed as float64
INPUT_OFFSET = FILTER_STATE_OFFSET + _FILTER_STATE_SIZE  # viewed as int16: x[-1] at LANES - 1, then unfiltered samples
WINDOW_OFFSET = INPUT_OFFSET + _INPUT_BUFFER_SIZE
DC_FREE_OFFSET = WINDOW_OFFSET + MAX_FRAME_SAMPLES  # the signal after offset compensation
EMPHASIZED_OFFSET = DC_FREE_OFFSET + _SIGNAL_BUFFER_SIZE + _ALIASING_PADDING  # and after pre-emphasis
SPECTRA_OFFSET = EMPHASIZED_OFFSET + _SIGNAL_BUFFER_SIZE  # (BATCH_FRAMES, SPECTRUM_STRIDE)
CHANNELS_OFFSET = SPECTRA_OFFSET + BATCH_FRAMES * SPECTRUM_STRIDE  # one frame's log channels, before the DCT
LOG_LIMITS_OFFSET = CHANNELS_OFFSET + MAX_CHANNELS + LANES  # `log_offset`, then `log_floor`
DCT_OFFSET = LOG_LIMITS_OFFSET + LANES  # (MFCC_CHANNELS, LANES)
FILTERBANK_OFFSET = DCT_OFFSET + MFCC_CHANNELS * LANES

# Indices into the filter state. The DC filter is y[n] = x[n] - zero * x[n - 1] + pole * y[n - 1].
POLE_POWERS_INDEX = 0  # pole**1 to pole**LANES
FILTER_ZERO_INDEX = LANES
EMPHASIS_BLEND_INDEX = LANES + 1  # the weight of y[n] in the pre-emphasized signal
LAST_OUTPUT_INDEX = LANES + 2  # y[-1]
OUTPUT_VECTOR_INDEX = 2 * LANES  # the last vector of y

# Indices into `control`.
FRAME_LENGTH_INDEX = 0  # in samples
FRAME_SHIFT_INDEX = 1  # in samples
FRAME_WIDTH_INDEX = 2  # output values per frame
IS_CEPSTRAL_INDEX = 3
CHANNEL_VECTORS_INDEX = 4  # vectors of LANES channels per frame
BUFFERED_SAMPLES_INDEX = 5  # samples in the input buffer
REQUIRED_SAMPLES_INDEX = 6  # samples that complete the next frame: the length at first, then the shift
SIGNAL_END_INDEX = 7  # samples in the filtered signals
BAND_TABLE_INDEX = 8  # from here on, (bands, BAND_FIELDS)

# Fields of a band in the band table.
BAND_FIRST_BIN = 0
BAND_BIN_COUNT = 1
BAND_WEIGHTS_OFFSET = 2  # from FILTERBANK_OFFSET
BAND_FIELDS = 3


def _pack_filterbank(filterbank: Doubles) -> tuple[Doubles, list[int]]:
    """Pack the non-zero bins of each band of (bins, channels). Returns the weights and the band table, both flat."""
    band_table: list[int] = []
    weights: list[Doubles] = []
    for band in np.hsplit(filterbank, filterbank.shape[1] // BAND_CHANNELS):
        nonzero_bins = np.flatnonzero(band.any(axis=1))
        first_bin = nonzero_bins[0] if len(nonzero_bins) else 0
        end_bin = nonzero_bins[-1] + 1 if len(nonzero_bins) else 0
        bin_count = end_bin - first_bin + (first_bin - end_bin) % BINS_PER_ITERATION
        band_table += [first_bin, bin_count, sum(map(len, weights))]
        blocks = band[first_bin : first_bin + bin_count].reshape(-1, BAND_CHANNELS, BAND_CHANNELS)
        weights.append(blocks.swapaxes(1, 2).ravel())
    return np.concatenate(weights), band_table


@cache
def build_workspace(config: FeatureConfig) -> tuple[Floats, NDArray[np.int64]]:
    """`workspace` and `control` at the start of a stream. They are cached, so each stream needs its own copies."""
    is_cepstral = config.dct_matrix is not None
    window_gain = _MAGNITUDE_GAIN if is_cepstral else 1.0
    spectrum_gain = np.sqrt(POWER_GAIN) * window_gain if is_cepstral else POWER_GAIN
    frame_length = len(config.window)
    channel_count = config.filterbank.shape[1]
    filterbank = np.pad(config.filterbank / spectrum_gain, ((0, LANES), (0, -channel_count % LANES)))
    weights, band_table = _pack_filterbank(filterbank)

    workspace = np.concatenate([np.zeros(FILTERBANK_OFFSET), weights]).astype(np.float32)
    workspace[WINDOW_OFFSET : WINDOW_OFFSET + frame_length] = config.window * window_gain
    workspace[LOG_LIMITS_OFFSET] = config.log_offset
    workspace[LOG_LIMITS_OFFSET + 1] = config.log_floor
    if config.dct_matrix is not None:
        workspace[DCT_OFFSET:FILTERBANK_OFFSET].reshape(-1, LANES)[:, :CEPSTRAL_COEFFICIENTS] = config.dct_matrix

    filter_state = workspace[FILTER_STATE_OFFSET:INPUT_OFFSET].view(np.float64)
    filter_state[EMPHASIS_BLEND_INDEX] = 1 - config.preemphasis / (_DC_FILTER_POLE if config.removes_dc_offset else 1)
    if config.removes_dc_offset:
        filter_state[POLE_POWERS_INDEX : POLE_POWERS_INDEX + LANES] = _DC_FILTER_POLE ** np.arange(1, LANES + 1)
        filter_state[FILTER_ZERO_INDEX] = 1

    control = np.zeros(BAND_TABLE_INDEX + len(band_table), np.int64)
    control[FRAME_LENGTH_INDEX] = frame_length
    control[FRAME_SHIFT_INDEX] = config.shift
    control[FRAME_WIDTH_INDEX] = MFCC_FRAME_WIDTH if is_cepstral else channel_count
    control[IS_CEPSTRAL_INDEX] = is_cepstral
    control[CHANNEL_VECTORS_INDEX] = filterbank.shape[1] // LANES
    control[REQUIRED_SAMPLES_INDEX] = frame_length
    control[BAND_TABLE_INDEX:] = band_table
    return workspace, control
