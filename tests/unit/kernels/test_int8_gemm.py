import numpy as np

from melwire.simd.vector import LANES
from melwire_server.kernels.dot_products import USES_INT16_PAIRS
from melwire_server.kernels.int8_gemm import _multiply_tiles, pack_weights
from melwire_server.kernels.int16_accumulation import find_overflowed_rows
from melwire_server.kernels.quantization import quantize_rows
from support.int8_gemm import assert_gemm_is_exact


def test_gemm_is_exact_for_any_row_count():
    assert_gemm_is_exact()


def test_checksum_flags_only_overflowed_rows():
    linear = pack_weights(np.ones((64, 64), np.float32), np.zeros(64, np.float32))
    activations = np.zeros((12, 64), np.float32)
    activations[:, 0] = 1
    activations[5] = [0] + [1] * 63
    rows = quantize_rows(activations)
    checksums = np.zeros((12, LANES), np.int64)
    _multiply_tiles(rows, linear, checksums)
    if USES_INT16_PAIRS:
        assert find_overflowed_rows(rows, linear.int16_tables, checksums).tolist() == [5]
    else:
        assert not checksums.any()
