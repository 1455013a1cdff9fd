"""Gain-shape transform coding of 80 log-mel channels, in blocks of 80 ms.

A block's first byte is the sum of its level index and its class index. The shape, which is the block minus its level,
goes through a learned transform, and each remaining byte is the codeword index of one split of the coefficients.
"""

import numpy as np

from melwire.arrays import FRAMES_PER_SECOND, Floats, Octets
from melwire.frontend import FeatureExtractor, configs
from melwire.profiles.base import DB_PER_LOG_POWER, QuantizedProfile, build_band_matrix
from melwire.profiles.classified_quantizer import create_block_quantizer
from melwire.profiles.tables import Tables
from melwire.profiles.transform import LinearTransform
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, Vector, compile_intrinsic

CHANNELS = 80
BLOCK_FRAMES = 8
BLOCK_VALUES = CHANNELS * BLOCK_FRAMES

# Levels are natural logarithms of power.
_MIN_LEVEL = -4.0
_LEVEL_STEP = 0.125  # with n classes, only every nth level is used
_LEVEL_COUNT = 256
_DYNAMIC_RANGE = 15.0  # 65 dB; values further below the block's peak are clamped, so that they cost no bits


@compile_intrinsic
def _clamp_dynamic_range(blocks: Pointer, out: Pointer, offset: Index) -> Vector:
    """Clamp the block at `blocks[offset]` into `out[offset]`, and return the mean of the clamped values."""
    vectors = [(blocks + offset)[i] for i in range(0, BLOCK_VALUES, LANES)]
    peak = vectors[0]
    for vector in vectors:
        peak = peak.maximum(vector)
    floor = peak.reduce_lanes(Vector.maximum) - _DYNAMIC_RANGE
    clamped = [vector.maximum(floor) for vector in vectors]
    for vector_index, vector in enumerate(clamped):
        (out + offset)[vector_index * LANES] = vector
    return sum(clamped, blocks.make_zeros()).reduce_lanes(Vector.__add__) * (1 / BLOCK_VALUES)


@compile_kernel
def split_level_and_shape(frames: Floats, class_count: int) -> tuple[Octets, Floats]:
    """Split contiguous float32 frames, (blocks * 8, 80), into level indices and shapes.

    The indices are uint8 (blocks,), in multiples of `class_count`. The shapes are float32 (blocks, 640).
    """
    block_count = len(frames) // BLOCK_FRAMES
    level_indices = np.empty(block_count, np.uint8)
    shapes = np.empty((block_count, BLOCK_VALUES), np.float32)
    for block in range(block_count):
        mean = _clamp_dynamic_range(frames, shapes, block * BLOCK_VALUES)
        step_count = round((mean - _MIN_LEVEL) / (_LEVEL_STEP * class_count))
        level_indices[block] = min(max(step_count, 0), _LEVEL_COUNT // class_count - 1) * class_count
        level = np.float32(level_indices[block] * _LEVEL_STEP + _MIN_LEVEL)
        for i in range(BLOCK_VALUES):
            shapes[block, i] -= level
    return level_indices, shapes


def get_block_bytes(name: str) -> int:
    """The block size of the profile `name`, which is `mel-` and a rate in bit/s."""
    return int(name.removeprefix("mel-")) * BLOCK_FRAMES // (8 * FRAMES_PER_SECOND)


class MelProfile(QuantizedProfile):
    rates = (16000,)
    block_frames = BLOCK_FRAMES

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.block_bytes = get_block_bytes(self.name)
        self._quantizer = create_block_quantizer(tables, self.block_bytes - 1)
        self._analysis = LinearTransform(tables.get_array("analysis", BLOCK_VALUES, self._quantizer.width))
        self._synthesis = LinearTransform(tables.get_array("synthesis", self._quantizer.width, BLOCK_VALUES))
        self._mean_shape = tables.get_array("mean", BLOCK_VALUES)
        centers_hz = configs.compute_slaney_edges(CHANNELS)[1:-1]
        self._band_transform = LinearTransform(build_band_matrix(centers_hz) * DB_PER_LOG_POWER)

    def create_front_end(self) -> FeatureExtractor:
        return FeatureExtractor(configs.build_log_mel_config(CHANNELS))

    def encode(self, frames: Floats) -> bytes:
        frames = np.ascontiguousarray(frames, np.float32).reshape(-1, CHANNELS)
        level_indices, shapes = split_level_and_shape(frames, self._quantizer.class_count)
        classes, codeword_indices = self._quantizer.quantize_vectors(self._analysis(shapes))
        return np.column_stack([level_indices + classes, codeword_indices]).tobytes()

    def decode(self, payload: bytes) -> Floats:
        """float32 (frames, 80), in natural logarithms of power."""
        blocks = np.frombuffer(payload, np.uint8).reshape(-1, self.block_bytes)
        classes = blocks[:, 0] % self._quantizer.class_count
        shapes = self._synthesis(self._quantizer.dequantize_indices(classes, blocks[:, 1:])) + self._mean_shape
        levels = (blocks[:, 0] - classes) * np.float32(_LEVEL_STEP) + np.float32(_MIN_LEVEL)
        return np.asarray(shapes + levels[:, None], np.float32).reshape(-1, CHANNELS)

    def compute_band_levels(self, frames: Floats) -> Floats:
        return np.maximum(self._band_transform(frames), 0)
