import struct
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder
from melwire.errors import AudioError
from support.speech import split_chunks

RAMP = np.arange(-3000, 3000, 7, dtype=np.int16)


def build_wav(audio, rate=16000, size=None, leading_chunks=b"", trailing_chunks=b""):
    format_chunk = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, rate, 2 * rate, 2, 16)
    data = struct.pack("<4sI", b"data", audio.nbytes if size is None else size) + audio.tobytes()
    return b"RIFF\0\0\0\0WAVE" + format_chunk + leading_chunks + data + trailing_chunks


def decode_chunks(chunks, rate=16000):
    decoder = RawPcmDecoder(PcmFormat(rate), 16000)
    return np.concatenate([*map(decoder.push, chunks), decoder.drain_samples()])


@given(st.lists(st.integers(0, 1900), max_size=30), st.booleans())
def test_the_samples_do_not_depend_on_the_chunks(split_offsets, with_header):
    content = build_wav(RAMP, 22050, leading_chunks=b"LIST\3\0\0\0abc\0") if with_header else RAMP.tobytes()
    boundaries = [0, *sorted(split_offsets), len(content)]
    chunks = [content[start:end] for start, end in pairwise(boundaries)]
    assert np.array_equal(decode_chunks(chunks, 22050), decode_chunks([RAMP.tobytes()], 22050))


@pytest.mark.parametrize(
    "content",
    [
        build_wav(RAMP, size=0),
        build_wav(RAMP, size=0xFFFFFFFF),
        build_wav(RAMP, size=100),
        build_wav(RAMP, trailing_chunks=b"LIST\x14\0\0\0" + b"tags" * 5),
        build_wav(RAMP[:100]) + build_wav(RAMP[100:]),
    ],
    ids=["no length", "endless", "too short a length", "tags after", "a header on each chunk"],
)
def test_wav_header_is_skipped_and_all_samples_are_kept(content):
    assert np.array_equal(decode_chunks([content], 8000), RAMP)


@pytest.mark.parametrize("first_sample", [-1, -1025, -3585])
def test_a_first_sample_that_looks_like_an_mp3_or_aac_frame_is_still_pcm(first_sample):
    audio = np.concatenate([np.int16([first_sample, 144]), RAMP])
    assert np.array_equal(decode_chunks(split_chunks(audio.tobytes(), 33)), audio)


def test_damaged_wav_header_raises_audio_error():
    with pytest.raises(AudioError, match="cut short"):
        decode_chunks([build_wav(RAMP)[:30]])
    with pytest.raises(AudioError, match="damaged"):
        decode_chunks([build_wav(RAMP)[:12] + RAMP.tobytes()])
