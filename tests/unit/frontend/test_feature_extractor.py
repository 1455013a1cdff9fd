import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import melwire
from melwire.frontend import FeatureExtractor, configs
from support.frontend import push_in_chunks
from support.speech import read_samples

# Frame length, frame shift and FFT size, by sample rate.
FRAME_SIZES = {8000: (200, 80, 256), 11000: (256, 110, 256), 16000: (400, 160, 512)}


def compute_reference_mfcc(samples, rate):
    """A slow, literal implementation of ES 201 108 clause 4."""
    length, shift, fft_size = FRAME_SIZES[rate]
    dc_free = np.zeros(len(samples))
    last_input = 0.0
    last_output = 0.0
    for n, sample in enumerate(samples.tolist()):
        last_output = sample - last_input + 0.999 * last_output
        last_input = sample
        dc_free[n] = last_output
    emphasized = dc_free - 0.97 * np.concatenate([[0], dc_free[:-1]])
    mels = np.linspace(2595 * np.log10(1 + 64 / 700), 2595 * np.log10(1 + rate / 1400), 25)
    bins = [int(700 * (10 ** (mel / 2595) - 1) * fft_size / rate + 0.5) for mel in mels]
    frames = []
    for start in range(0, len(samples) - length + 1, shift):
        spectrum = np.abs(np.fft.rfft(emphasized[start : start + length] * np.hamming(length), fft_size))
        logs = []
        for low, center, high in zip(bins, bins[1:], bins[2:], strict=False):
            total = sum(spectrum[j] * (j - low + 1) / (center - low + 1) for j in range(low, center + 1))
            total += sum(spectrum[j] * (1 - (j - center) / (high - center + 1)) for j in range(center + 1, high + 1))
            logs.append(np.log(max(total, np.exp(-50))))
        cepstra = [sum(log * np.cos(np.pi * i * (k + 0.5) / 23) for k, log in enumerate(logs)) for i in range(13)]
        log_energy = np.log(max(np.sum(dc_free[start : start + length] ** 2), np.exp(-50)))
        frames.append([*cepstra[1:], cepstra[0], log_energy])
    return np.reshape(frames, (-1, 14))


@pytest.mark.parametrize("rate", FRAME_SIZES)
def test_mfcc_matches_the_reference_implementation(rate):
    samples = read_samples(rate=rate)[: 2 * rate]
    np.testing.assert_allclose(melwire.mfcc(samples, rate), compute_reference_mfcc(samples, rate), rtol=0, atol=1e-3)


@given(
    st.sampled_from([*map(configs.build_es201108_config, FRAME_SIZES), configs.build_log_mel_config()]),
    st.lists(st.integers(0, 12000), max_size=30),
)
def test_frames_do_not_depend_on_chunk_boundaries(config, boundaries):
    samples = read_samples()[:12000]
    expected = FeatureExtractor(config).push(samples)
    assert np.array_equal(push_in_chunks(FeatureExtractor(config), samples, boundaries), expected)


def test_views_lists_and_wider_integers_give_the_same_frames():
    samples = read_samples()[:2000]
    for equivalent in (np.repeat(samples, 2)[::2], samples.tolist(), samples.astype(np.int32), samples.astype(">i2")):
        assert np.array_equal(melwire.mfcc(equivalent, 16000), melwire.mfcc(samples, 16000))


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(500, np.float32), 16000, "int16, not float32"),
        (np.zeros((500, 2), np.int16), 16000, "mono"),
        (np.full(500, 70000), 16000, "70000 is beyond"),
        (np.zeros(500, np.int16), 11025, "not at 11025"),
    ],
)
def test_invalid_audio_raises_audio_error(audio, rate, message):
    with pytest.raises(melwire.AudioError, match=message):
        melwire.mfcc(audio, rate)
