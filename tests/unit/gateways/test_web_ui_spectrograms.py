import base64

import numpy as np
import pytest

from melwire import profiles
from melwire_server.gateways.web_ui.spectrograms import LEVELS_PER_DB, MEL_CHANNELS, SpectrogramEncoder
from support.speech import read_samples, split_chunks


def decode_decibels(messages, name):
    levels = np.frombuffer(b"".join(base64.b64decode(message[name]) for message in messages), np.uint8)
    return levels.reshape(-1, MEL_CHANNELS)[:500] / LEVELS_PER_DB


@pytest.mark.parametrize(
    ("name", "rate"), [(name, rate) for name, profile_type in profiles.PROFILES.items() for rate in profile_type.rates]
)
def test_decoded_spectrogram_has_the_scale_of_the_input(name, rate):
    encoder = SpectrogramEncoder(profiles.shipped(name, rate))
    messages = [encoder.push(chunk) for chunk in split_chunks(read_samples(), 1111)]
    input_db = decode_decibels(messages, "input")
    decoded_db = decode_decibels(messages, "decoded")
    below_3_khz = np.s_[:, 3:54]
    assert np.corrcoef(input_db[below_3_khz].ravel(), decoded_db[below_3_khz].ravel())[0, 1] > 0.85
    assert abs(np.median((decoded_db - input_db)[below_3_khz])) < 5
    assert (decoded_db[:, -1].mean() < input_db[:, -1].mean() / 2) == (rate < 16000)
