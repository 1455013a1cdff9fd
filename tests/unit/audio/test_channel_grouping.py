import struct

import numpy as np
import pytest

from melwire.audio.input_options import InputOptions
from melwire.audio.reader import AudioFile
from melwire.errors import AudioError
from support.media import RATE, delay_signal, locate_signal, stack_channels
from support.speech import RECORDINGS, generate_noise, read_samples

FIRST = read_samples() / 2
SECOND = read_samples(RECORDINGS[2].path) / 2


def build_surround_wav(signals):
    """A WAVE_FORMAT_EXTENSIBLE file with the channel mask of 5.1."""
    pcm_guid = bytes.fromhex("0100000000001000800000aa00389b71")
    format_chunk = struct.pack("<IHHIIHHHHI", 40, 0xFFFE, 6, RATE, RATE * 12, 12, 16, 22, 16, 0x3F) + pcm_guid
    samples = stack_channels(*signals).astype("<i2").tobytes()
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + format_chunk + b"data\xff\xff\xff\xff" + samples


def read_channels(*signals, channels="auto"):
    return decode_channels(stack_channels(*signals).astype(np.int16), channels)


def decode_channels(source, channels="auto"):
    with AudioFile(source, InputOptions(channels=channels)) as audio:
        return {
            channel: np.concatenate(list(audio.iter_chunks(RATE, audio.select_plan(channel))))
            for channel in audio.list_channels()
        }


def add_reverberation(signal, seed):
    response = np.random.default_rng(seed).normal(size=RATE // 2) * np.exp(-np.arange(RATE // 2) / (RATE / 14))
    size = len(signal) + len(response)
    return np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(response / np.linalg.norm(response), size))


def generate_melody(seed):
    times = np.arange(len(FIRST)) / RATE
    pitches = 220 * 2 ** (np.random.default_rng(seed).integers(0, 24, 99)[(times * 3).astype(int)] / 12)
    return 2000 * sum(np.sin(2 * np.pi * n * pitches * times) / n for n in range(1, 5)) * np.exp(-(times * 3 % 1) * 3)


@pytest.mark.parametrize(
    "signals",
    [
        pytest.param((FIRST, FIRST / 10), id="panned"),
        pytest.param((FIRST, -FIRST), id="inverted"),
        pytest.param((FIRST + 3000, -0.7 * FIRST + 3000), id="inverted with DC offset"),
        pytest.param((FIRST, delay_signal(FIRST, 0.02)), id="delayed"),
        pytest.param((FIRST, delay_signal(FIRST, 0.3)), id="echo"),
        pytest.param((FIRST, add_reverberation(FIRST, 0) / 2), id="reverberant"),
        pytest.param((FIRST * 0, FIRST), id="silent channel"),
        pytest.param((generate_noise(6, 2000), FIRST), id="noise channel"),
        pytest.param((FIRST + generate_melody(0) / 3, FIRST + generate_melody(1) / 3), id="over stereo music"),
    ],
)
def test_one_speaker_gives_one_intact_mix(signals):
    outputs = read_channels(*signals)
    assert list(outputs) == [None]
    assert locate_signal(outputs[None], FIRST)[1] > 0.7 and outputs[None].std() > FIRST.std() / 3


@pytest.mark.parametrize(
    "signals",
    [
        pytest.param((FIRST, delay_signal(SECOND, 6)), id="turns"),
        pytest.param((FIRST, SECOND), id="overlap"),
        pytest.param((FIRST * np.geomspace(1, 0.05, len(FIRST)), delay_signal(SECOND, 1)), id="fading overlap"),
        pytest.param((FIRST, delay_signal(SECOND / 30, 1)), id="quiet"),
        pytest.param((np.tile(FIRST, 20), delay_signal(SECOND[:RATE], 125)), id="late and brief"),
        pytest.param((FIRST, generate_melody(0)), id="music"),
    ],
)
def test_different_sources_are_split_unchanged(signals):
    outputs = read_channels(*signals)
    assert list(outputs) == [0, 1]
    assert np.array_equal(stack_channels(*outputs.values()), stack_channels(*signals).astype(np.int16))


def test_crosstalk_is_muted():
    left, right = stack_channels(FIRST, delay_signal(SECOND, 7)).T
    outputs = read_channels(left + right / 12, right + left / 12)
    assert np.abs(outputs[0][7 * RATE :]).max() < 30 and np.abs(outputs[1][: 6 * RATE]).max() < 30
    assert locate_signal(outputs[0], FIRST)[1] > 0.999 and locate_signal(outputs[1], SECOND)[1] > 0.999


def test_speakers_with_crosstalk_at_minus_14_db_are_split():
    left, right = stack_channels(FIRST, delay_signal(SECOND, 7)).T
    outputs = read_channels(left + right / 5, right + left / 5)
    assert list(outputs) == [0, 1]
    assert locate_signal(outputs[0], FIRST)[1] > 0.99 and locate_signal(outputs[1], SECOND)[1] > 0.99
    assert outputs[0][7 * RATE :].std() < SECOND.std() / 100 and outputs[1][: 6 * RATE].std() < FIRST.std() / 100


def test_copies_and_silent_channels_add_no_output():
    assert list(read_channels(FIRST * 0, FIRST, FIRST, delay_signal(SECOND, 3))) == [1, 3]


def test_surround_favors_the_center_unless_it_is_silent():
    melodies = [generate_melody(seed) for seed in range(4)]
    silence = FIRST * 0
    for signals in ([*melodies[:2], FIRST, silence, *melodies[2:]], [FIRST, FIRST, *[silence] * 4]):
        outputs = decode_channels(build_surround_wav(signals))
        assert list(outputs) == [None] and locate_signal(outputs[None], FIRST)[1] > 0.98


def test_six_microphones_are_not_treated_as_surround():
    signals = [delay_signal(SECOND[:RATE], 2 * index) for index in range(6)]
    assert list(decode_channels(build_surround_wav(signals))) == list(range(6))


def test_channels_option_overrides_the_analysis():
    assert list(read_channels(FIRST, FIRST, channels="split")) == [0, 1]
    mix = read_channels(FIRST, delay_signal(SECOND, 6), channels="mix")[None]
    assert locate_signal(mix, FIRST)[1] > 0.99 and locate_signal(mix, SECOND)[1] > 0.99
    assert locate_signal(read_channels(FIRST, SECOND, channels="1")[None], SECOND)[1] > 0.999
    with pytest.raises(AudioError, match="no channel 2: the audio has 2"):
        read_channels(FIRST, SECOND, channels=2)
