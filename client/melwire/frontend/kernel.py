"""The kernel of every front end: DC filter, pre-emphasis, window, spectrum, filterbank, logarithm and optional DCT.

`layout` describes its two arrays of state, `workspace` and `control`.
"""

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Floats, Samples
from melwire.frontend import layout
from melwire.frontend.configs import CEPSTRAL_COEFFICIENTS, MFCC_CHANNELS
from melwire.frontend.fft import FFT_SIZE, emit_spectrum
from melwire.frontend.layout import BAND_CHANNELS, BATCH_FRAMES, BINS_PER_ITERATION, MAX_FRAME_SAMPLES
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import FLOAT32, FLOAT64, LANES, Index, Pointer, Vector, compile_intrinsic

_ENERGY_ACCUMULATORS = 4  # independent sums, which hide the latency of a multiply-add
_FLUSH_TO_ZERO_THRESHOLD = 1e-26  # far below the log floor; a filter state that decays into denormals is slow


@compile_intrinsic
def _filter_samples(workspace: Pointer, samples: Pointer, filter_state: Pointer, count: Index, end: Index) -> None:
    """Apply offset compensation and pre-emphasis to `count` buffered samples, and append them at index `end`.

    The IIR recursion is a prefix scan over 16 samples at a time, in float64. Pre-emphasis is a blend of its output and
    the first difference of the samples, for which float32 suffices.
    """
    last_output = filter_state.load_broadcast(layout.LAST_OUTPUT_INDEX).make_variable()
    pole_powers = filter_state[layout.POLE_POWERS_INDEX]
    filter_zero = filter_state.load_broadcast(layout.FILTER_ZERO_INDEX).astype(FLOAT32)
    output_weight = filter_state.load_broadcast(layout.EMPHASIS_BLEND_INDEX).astype(FLOAT32)
    difference_weight = output_weight.make_constant(1.0) - output_weight
    with count.emit_loop(LANES) as i:
        current = samples[i + LANES].astype(FLOAT32)
        previous = samples[i + (LANES - 1)].astype(FLOAT32)
        output = (current - previous * filter_zero).astype(FLOAT64)
        for delay in (1, 2, 4, 8):
            delayed = output.shuffle_lanes(lane - delay if lane >= delay else LANES for lane in range(LANES))
            output += delayed * pole_powers.shuffle_lanes([delay - 1] * LANES)
        output += last_output[0] * pole_powers
        dc_free = output.astype(FLOAT32)
        (workspace + layout.DC_FREE_OFFSET)[end + i] = dc_free
        emphasized = dc_free * output_weight + (current - previous) * difference_weight
        (workspace + layout.EMPHASIZED_OFFSET)[end + i] = emphasized
        filter_state[layout.OUTPUT_VECTOR_INDEX] = output
        last_output[0] = output.shuffle_lanes([LANES - 1] * LANES)


def _load_windowed_frame(workspace: Pointer, start: Index) -> list[Vector]:
    """The frame that begins at sample `start`, zero-padded to `FFT_SIZE`."""
    signal = workspace + layout.EMPHASIZED_OFFSET
    frame = [signal[start + i] * workspace[layout.WINDOW_OFFSET + i] for i in range(0, MAX_FRAME_SAMPLES, LANES)]
    return frame + [workspace.make_zeros()] * (FFT_SIZE // LANES - len(frame))


@compile_intrinsic
def _compute_magnitude_spectrum(workspace: Pointer, start: Index, spectrum_offset: Index) -> None:
    emit_spectrum(_load_windowed_frame(workspace, start), workspace + spectrum_offset, magnitude=True)


@compile_intrinsic
def _compute_power_spectrum(workspace: Pointer, start: Index, spectrum_offset: Index) -> None:
    emit_spectrum(_load_windowed_frame(workspace, start), workspace + spectrum_offset, magnitude=False)


def _compute_floored_log(workspace: Pointer, values: Vector) -> Vector:
    log_offset = workspace.load_broadcast(layout.LOG_LIMITS_OFFSET)
    log_floor = workspace.load_broadcast(layout.LOG_LIMITS_OFFSET + 1)
    return (values + log_offset).maximum(log_floor).log()


def _sum_pairwise(terms: list[Vector]) -> Vector:
    half = len(terms) // 2
    return _sum_pairwise(terms[:half]) + _sum_pairwise(terms[half:]) if half else terms[0]


def _accumulate_band(spectrum: Pointer, filterbank: Pointer, band: Pointer) -> Vector:
    """The filter outputs of one band: 4 channels x 4 partial sums. `band` is its entry in the band table."""
    accumulators = {
        offset: filterbank.make_zeros().make_variable() for offset in range(0, BINS_PER_ITERATION, BAND_CHANNELS)
    }
    band_spectrum = spectrum + band.load_index(layout.BAND_FIRST_BIN)
    weights = filterbank + band.load_index(layout.BAND_WEIGHTS_OFFSET)
    with band.load_index(layout.BAND_BIN_COUNT).emit_loop(BINS_PER_ITERATION) as bin_index:
        for offset, accumulator in accumulators.items():
            bins = band_spectrum[bin_index + offset].shuffle_lanes(lane % BAND_CHANNELS for lane in range(LANES))
            accumulator[0] += bins * weights[(bin_index + offset) * BAND_CHANNELS]
    return _sum_pairwise([accumulator[0] for accumulator in accumulators.values()])


@compile_intrinsic
def _compute_log_channels(
    workspace: Pointer, spectrum_offset: Index, control: Pointer, vector_index: Index, out: Pointer, out_offset: Index
) -> None:
    """Store the log filterbank outputs of the 16 channels from `vector_index * LANES` at `out[out_offset]`."""
    bands_per_vector = LANES // BAND_CHANNELS
    sums = [
        _accumulate_band(
            workspace + spectrum_offset,
            workspace + layout.FILTERBANK_OFFSET,
            control + layout.BAND_TABLE_INDEX + (vector_index * bands_per_vector + band) * layout.BAND_FIELDS,
        )
        for band in range(bands_per_vector)
    ]
    # Two rounds of horizontal adds, within 128-bit groups, leave one channel per lane in transposed order.
    even_mask = [lane - lane % 4 + lane % 2 * 2 + LANES * (lane % 4 // 2) for lane in range(LANES)]
    odd_mask = [lane + 1 for lane in even_mask]
    while len(sums) > 1:
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [left.shuffle_lanes(even_mask, right) + left.shuffle_lanes(odd_mask, right) for left, right in pairs]
    channels = sums[0].shuffle_lanes(
        lane % BAND_CHANNELS * bands_per_vector + lane // BAND_CHANNELS for lane in range(LANES)
    )
    out[out_offset] = _compute_floored_log(workspace, channels)


@compile_intrinsic
def _compute_cepstrum(workspace: Pointer, start: Index, out: Pointer, out_offset: Index) -> None:
    """Store c1 to c12, c0 and the log energy. The store's last two lanes spill into the next frame of `out`."""
    signal = workspace + layout.DC_FREE_OFFSET + start
    zeros = workspace.make_zeros()
    energies = [zeros] * _ENERGY_ACCUMULATORS
    for vector_index, i in enumerate(range(0, MAX_FRAME_SAMPLES, LANES)):
        # A Hamming window is never zero, so it masks the samples beyond the frame's length.
        masked = zeros.select_if_less(workspace[layout.WINDOW_OFFSET + i], signal[i], zeros)
        energies[vector_index % _ENERGY_ACCUMULATORS] += masked * masked
    log_energy = _compute_floored_log(workspace, _sum_pairwise(energies).reduce_lanes(Vector.__add__))
    dct_terms = [
        workspace.load_broadcast(layout.CHANNELS_OFFSET + channel) * workspace[layout.DCT_OFFSET + channel * LANES]
        for channel in range(MFCC_CHANNELS)
    ]
    mask = [lane if lane < CEPSTRAL_COEFFICIENTS else LANES for lane in range(LANES)]
    out[out_offset] = _sum_pairwise(dct_terms).shuffle_lanes(mask, log_energy)


@compile_kernel
def _analyze_frames(
    workspace: Floats, control: NDArray[np.int64], start: int, frame_count: int, out: Floats, out_offset: int
) -> None:
    """Store up to `BATCH_FRAMES` frames at `out[out_offset:]`. The first begins at filtered sample `start`."""
    shift = control[layout.FRAME_SHIFT_INDEX]
    width = control[layout.FRAME_WIDTH_INDEX]
    for frame in range(frame_count):
        spectrum_offset = layout.SPECTRA_OFFSET + frame * layout.SPECTRUM_STRIDE
        if control[layout.IS_CEPSTRAL_INDEX]:
            _compute_magnitude_spectrum(workspace, start + frame * shift, spectrum_offset)
        else:
            _compute_power_spectrum(workspace, start + frame * shift, spectrum_offset)
    for frame in range(frame_count):
        spectrum_offset = layout.SPECTRA_OFFSET + frame * layout.SPECTRUM_STRIDE
        frame_offset = out_offset + frame * width
        for vector_index in range(control[layout.CHANNEL_VECTORS_INDEX]):
            channel = vector_index * LANES
            if control[layout.IS_CEPSTRAL_INDEX]:
                scratch_offset = layout.CHANNELS_OFFSET + channel
                _compute_log_channels(workspace, spectrum_offset, control, vector_index, workspace, scratch_offset)
            else:
                _compute_log_channels(workspace, spectrum_offset, control, vector_index, out, frame_offset + channel)
        if control[layout.IS_CEPSTRAL_INDEX]:
            _compute_cepstrum(workspace, start + frame * shift, out, frame_offset)


@compile_kernel
def extract_frames(samples: Samples, workspace: Floats, control: NDArray[np.int64]) -> Floats:
    """Append int16 `samples`, (n,), to the stream. Returns the frames that they complete, float32 (frames, width)."""
    filter_state = workspace[layout.FILTER_STATE_OFFSET : layout.INPUT_OFFSET].view(np.float64)
    input_buffer = workspace[layout.INPUT_OFFSET : layout.WINDOW_OFFSET].view(np.int16)
    length = control[layout.FRAME_LENGTH_INDEX]
    shift = control[layout.FRAME_SHIFT_INDEX]
    width = control[layout.FRAME_WIDTH_INDEX]
    buffered = control[layout.BUFFERED_SAMPLES_INDEX]
    required = control[layout.REQUIRED_SAMPLES_INDEX]
    signal_end = control[layout.SIGNAL_END_INDEX]
    frame_count = max(0, (buffered + len(samples) - required) // shift + 1)
    out = np.empty(frame_count * width + LANES, np.float32)  # with capacity for the last vector store
    consumed = 0
    for frame in range(frame_count + 1):
        copy_count = min(required - buffered, len(samples) - consumed)
        for i in range(np.uint64(copy_count)):  # unsigned indices need no wraparound check, so the copy vectorizes
            input_buffer[np.uint64(LANES + buffered) + i] = samples[np.uint64(consumed) + i]
        consumed += copy_count
        buffered += copy_count
        if frame == frame_count:
            break
        batch_index = frame % BATCH_FRAMES
        if batch_index == 0 and signal_end + BATCH_FRAMES * shift > layout.HISTORY_SAMPLES:
            for base in (layout.DC_FREE_OFFSET, layout.EMPHASIZED_OFFSET):
                for i in range(np.uint64(length)):
                    workspace[np.uint64(base) + i] = workspace[np.uint64(base + signal_end - length) + i]
            signal_end = length
        _filter_samples(workspace, input_buffer, filter_state, required, signal_end)
        last_output = filter_state[layout.OUTPUT_VECTOR_INDEX + (required - 1) % LANES]
        filter_state[layout.LAST_OUTPUT_INDEX] = last_output if abs(last_output) > _FLUSH_TO_ZERO_THRESHOLD else 0.0
        input_buffer[LANES - 1] = input_buffer[LANES - 1 + required]
        signal_end += required
        buffered = 0
        required = shift
        if batch_index == BATCH_FRAMES - 1 or frame == frame_count - 1:
            batch_start = signal_end - length - batch_index * shift
            _analyze_frames(workspace, control, batch_start, batch_index + 1, out, (frame - batch_index) * width)
    control[layout.BUFFERED_SAMPLES_INDEX] = buffered
    control[layout.REQUIRED_SAMPLES_INDEX] = required
    control[layout.SIGNAL_END_INDEX] = signal_end
    return out[: frame_count * width].reshape(frame_count, width)
