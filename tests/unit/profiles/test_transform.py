import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from melwire.profiles.transform import LinearTransform


@given(st.integers(0, 9), st.integers(1, 70), st.integers(1, 110))
def test_transform_matches_matmul(row_count, depth, column_count):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((row_count, depth), np.float32)
    matrix = rng.standard_normal((depth, column_count), np.float32)
    np.testing.assert_allclose(LinearTransform(matrix)(rows), rows @ matrix, atol=1e-4)
