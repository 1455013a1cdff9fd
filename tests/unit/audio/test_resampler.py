import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from melwire.audio.resampler import Resampler
from support.speech import read_samples


@given(st.sampled_from([8000, 16000, 44100]), st.lists(st.integers(0, 8000), max_size=12))
def test_output_does_not_depend_on_chunk_boundaries(rate, byte_offsets):
    def resample_chunks(chunks):
        resampler = Resampler(rate, 16000)
        return np.concatenate([*map(resampler.push, chunks), resampler.drain_samples()])

    audio = read_samples()[4000:8000]
    chunks = [chunk.tobytes() for chunk in np.split(audio.view(np.uint8), sorted(byte_offsets))]
    assert np.array_equal(resample_chunks(chunks), resample_chunks([audio]))
