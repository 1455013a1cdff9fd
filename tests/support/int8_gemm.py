"""An exactness check of the int8 GEMM, which also runs as a script under other CPU targets."""

import numpy as np

from melwire_server.kernels.dot_products import MIN_ACTIVATION
from melwire_server.kernels.int8_gemm import multiply_int8, pack_weights
from melwire_server.kernels.quantization import QuantizedRows, quantize_rows


def assert_gemm_is_exact():
    rng = np.random.default_rng(0)
    weight = rng.integers(-63, 64, (128, 192))
    weight[:3] = np.tile([[63, 64], [-64, -63], [127, -127]], 96)  # the worst cases for int16 pair sums
    weight[:, :2] = [127, 0]  # makes every scale 1
    linear = pack_weights(weight.astype(np.float32), np.arange(128, dtype=np.float32))
    for row_count in range(1, 16):
        zero_points = rng.integers(0, 256, (row_count, 1))
        spreads = rng.choice([8, 255], (row_count, 1))  # 255 overflows the int16 accumulators
        values = rng.integers(zero_points - spreads, zero_points + spreads, (row_count, 192)).clip(0, 255)
        values[0] = 255
        values += MIN_ACTIVATION
        offsets = -2 * (zero_points + MIN_ACTIVATION)
        parameters = np.hstack([offsets, np.full((row_count, 1), 2)]).astype(np.float32)
        expected = (values * 2 + offsets) @ weight.T + np.arange(128)
        assert np.array_equal(multiply_int8(QuantizedRows(values.astype(np.uint8), parameters), linear), expected)

    # Pair sums saturate unless `pack_weights` limits them.
    positive_weight = rng.uniform(0.9, 1, (64, 128)).astype(np.float32)
    activations = np.float32([[-1] + [1] * 127])
    actual = multiply_int8(quantize_rows(activations), pack_weights(positive_weight, np.zeros(64)))
    assert np.allclose(actual, activations @ positive_weight.T, rtol=0.005)


if __name__ == "__main__":
    assert_gemm_is_exact()
