import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from melwire.profiles.quantizer import SplitQuantizer


@given(st.integers(0, 2**32), st.sampled_from([64, 256]), st.integers(1, 6))
def test_search_finds_the_nearest_codeword_with_the_lowest_index(seed, codebook_size, width):
    rng = np.random.default_rng(seed)
    codebook = rng.integers(-5, 5, (codebook_size, width)).astype(np.float32)
    vectors = rng.integers(-5, 5, (30, width)).astype(np.float32)
    expected = np.square(vectors[:, None] - codebook).sum(axis=2).argmin(axis=1)
    assert np.array_equal(SplitQuantizer([codebook]).quantize_vectors(vectors)[:, 0], expected)
