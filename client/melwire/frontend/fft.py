"""The 512-point power spectrum of one real frame, as straight-line SIMD code.

The even and odd samples form 256 complex points, held as a 16 x 16 matrix with one vector per row. This is the
four-step FFT: a 16-point DFT of each column, twiddle factors, a transpose and a second 16-point DFT give the bins in
natural order. It vectorizes within a frame, so one kernel serves whole files and 10 ms pushes, with identical bits and
the same cost per frame.
"""

import cmath
from dataclasses import dataclass

from melwire.simd.vector import LANES, Pointer, Vector

FFT_SIZE = 512
BIN_COUNT = FFT_SIZE // 2 + 1
POWER_GAIN = 4.0  # the real-FFT split omits its two factors of 1/2, so the caller folds them into its filterbank

_COMPLEX_POINTS = FFT_SIZE // 2
_RADIX = 4
_LANES_PER_128_BITS = 4
# The column that each lane of a row holds. In this order, deinterleaving moves no sample across a 128-bit boundary.
_LANE_COLUMNS = [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]


@dataclass(frozen=True)
class ComplexVector:
    real: Vector
    imag: Vector

    def __add__(self, other: ComplexVector) -> ComplexVector:
        return ComplexVector(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: ComplexVector) -> ComplexVector:
        return ComplexVector(self.real - other.real, self.imag - other.imag)

    def apply_twiddles(self, phases: list[float]) -> ComplexVector:
        """Multiply each lane by `exp(-2j * pi * phase)`. `phases` are in cycles."""
        if not any(phases):
            return self
        twiddles = [cmath.exp(-2j * cmath.pi * phase) for phase in phases]
        cosines = [twiddle.real for twiddle in twiddles]
        sines = [twiddle.imag for twiddle in twiddles]
        return ComplexVector(self.real * cosines - self.imag * sines, self.real * sines + self.imag * cosines)

    def compute_power(self) -> Vector:
        return self.real * self.real + self.imag * self.imag


def _compute_dft4(points: list[ComplexVector]) -> list[ComplexVector]:
    """The radix-4 butterfly."""
    even_sum = points[0] + points[2]
    even_difference = points[0] - points[2]
    odd_sum = points[1] + points[3]
    odd_difference = points[1] - points[3]
    return [
        even_sum + odd_sum,
        ComplexVector(even_difference.real + odd_difference.imag, even_difference.imag - odd_difference.real),
        even_sum - odd_sum,
        ComplexVector(even_difference.real - odd_difference.imag, even_difference.imag + odd_difference.real),
    ]


def _compute_dft16(points: list[ComplexVector]) -> list[ComplexVector]:
    """One 16-point DFT per lane, in two radix-4 stages of decimation in time."""
    size = len(points)
    first_stage = [_compute_dft4(points[n::_RADIX]) for n in range(_RADIX)]
    second_stage = [
        _compute_dft4([first_stage[n][k].apply_twiddles([n * k / size] * LANES) for n in range(_RADIX)])
        for k in range(_RADIX)
    ]
    return [second_stage[k % _RADIX][k // _RADIX] for k in range(size)]


def _transpose_matrix(rows: list[Vector]) -> list[Vector]:
    """Transpose 16 x 16 elements, with shuffles that cost at most one instruction at every register width."""
    group = _LANES_PER_128_BITS
    unpack_low = [lane - lane % group + lane % group // 2 + LANES * (lane % 2) for lane in range(LANES)]
    rows = _shuffle_row_pairs(rows, distance=1, mask=unpack_low, mask_offset=2)
    for size in (2, 4, 8):
        swap_blocks = [lane - size + LANES if lane & size else lane for lane in range(LANES)]
        rows = _shuffle_row_pairs(rows, distance=size, mask=swap_blocks, mask_offset=size)
    return [rows[row - row % group + (0, 2, 1, 3)[row % group]] for row in range(LANES)]


def _shuffle_row_pairs(rows: list[Vector], *, distance: int, mask: list[int], mask_offset: int) -> list[Vector]:
    """Shuffle each pair of rows `distance` apart: by `mask` for the first, and `mask + mask_offset` for the second."""
    second_mask = [lane + mask_offset for lane in mask]
    return [
        rows[row & ~distance].shuffle_lanes(second_mask if row & distance else mask, rows[row | distance])
        for row in range(LANES)
    ]


def _compute_packed_fft(frame: list[Vector]) -> list[ComplexVector]:
    """The 256-point FFT of `frame[0::2] + 1j * frame[1::2]`, as 16 vectors of consecutive bins."""
    even_mask = [2 * column for column in _LANE_COLUMNS]
    odd_mask = [2 * column + 1 for column in _LANE_COLUMNS]
    rows = [
        ComplexVector(low.shuffle_lanes(even_mask, high), low.shuffle_lanes(odd_mask, high))
        for low, high in zip(frame[::2], frame[1::2], strict=True)
    ]
    rows = [
        row.apply_twiddles([k * column / _COMPLEX_POINTS for column in _LANE_COLUMNS])
        for k, row in enumerate(_compute_dft16(rows))
    ]
    reals = _transpose_matrix([row.real for row in rows])
    imags = _transpose_matrix([row.imag for row in rows])
    return _compute_dft16([ComplexVector(reals[lane], imags[lane]) for lane in map(_LANE_COLUMNS.index, range(LANES))])


def emit_spectrum(frame: list[Vector], out: Pointer, *, magnitude: bool) -> None:
    """Store `POWER_GAIN` times the power of bins 0 to 256 in `out`, or its square root if `magnitude`.

    `frame` is 32 float32 vectors of windowed samples.
    """
    packed = _compute_packed_fft(frame)

    def convert_power(power: Vector) -> Vector:
        return power.sqrt() if magnitude else power

    # Bin 128 is its own mirror image. The loop overwrites the other 15 lanes of this store.
    middle_row = len(packed) // 2
    out[middle_row * LANES] = convert_power(packed[middle_row].compute_power() * POWER_GAIN)
    # The real-FFT split: bins k and 256 - k of the packed FFT give the same two bins of the real one.
    mirror_mask = [0, *range(2 * LANES - 1, LANES, -1)]
    for row in range(middle_row):
        direct = packed[row]
        upper = packed[-row]
        lower = packed[-row - 1]
        mirrored = ComplexVector(
            upper.real.shuffle_lanes(mirror_mask, lower.real), upper.imag.shuffle_lanes(mirror_mask, lower.imag)
        )
        even = ComplexVector(direct.real + mirrored.real, direct.imag - mirrored.imag)
        odd = ComplexVector(direct.imag + mirrored.imag, mirrored.real - direct.real)
        odd = odd.apply_twiddles([(row * LANES + lane) / FFT_SIZE for lane in range(LANES)])
        out[row * LANES] = convert_power((even + odd).compute_power())
        descending_bins = convert_power((even - odd).compute_power())
        out[BIN_COUNT - (row + 1) * LANES] = descending_bins.shuffle_lanes(reversed(range(LANES)))
