import io

import numpy as np
import pytest

from melwire.audio.input_options import InputOptions
from melwire.audio.reader import read_audio
from melwire.errors import AudioError, UsageError
from support.media import RATE, decode_with_warnings
from support.speech import SAMPLE, read_samples

SPEECH = read_samples()


class UnseekableFile(io.BytesIO):
    def seekable(self):
        return False


def test_bytes_files_and_arrays_give_identical_samples():
    content = SAMPLE.read_bytes()
    offset_file = io.BytesIO(b"prefix" + content)
    offset_file.seek(6)
    stereo = np.stack([SPEECH, SPEECH])
    arrays = [
        SPEECH,
        SPEECH.astype(">i2"),
        SPEECH.astype(np.int32),
        SPEECH.astype(np.int32) << 16,
        SPEECH.astype(np.int64),
        SPEECH / 32768,
        SPEECH.astype(np.float32),
        SPEECH[:, None],
        stereo,
        stereo.T,
    ]
    for source in (content, memoryview(content), UnseekableFile(content), offset_file, *arrays):
        assert np.array_equal(read_audio(source, RATE), SPEECH)


def test_rate_applies_to_arrays_and_raw_pcm_but_not_to_files():
    options = InputOptions(rate=8000)
    lengths = [len(decode_with_warnings(each, options)[0]) for each in (SPEECH, SPEECH.tobytes(), SAMPLE.read_bytes())]
    assert lengths == [2 * len(SPEECH), 2 * len(SPEECH), len(SPEECH)]


@pytest.mark.parametrize("scale", [1e-12, 1e-8, 1e-3, 1, 256, 65536])
def test_floats_at_any_scale_are_neither_clipped_nor_rounded_away(scale):
    floats = SPEECH.astype(np.float32) * np.float32(scale)
    floats[100:103] = np.nan, np.inf, 3e38
    floats[5000] = 1e7 * scale
    samples = np.delete(read_audio(floats, RATE), [100, 101, 102, 5000])
    assert np.corrcoef(samples, np.delete(SPEECH, [100, 101, 102, 5000]))[0, 1] > 0.9999


@pytest.mark.parametrize("source", [[1, 2], None, io.StringIO(), np.zeros((2, 2, 2)), np.zeros(9, complex)])
def test_other_types_raise_audio_error(source):
    with pytest.raises(AudioError, match="expected"):
        read_audio(source, RATE)


@pytest.mark.parametrize("options", [{"channels": "left"}, {"channels": -1}, {"channels": True}, {"track": -1}])
def test_invalid_options_are_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} must be"):
        InputOptions(**options)
