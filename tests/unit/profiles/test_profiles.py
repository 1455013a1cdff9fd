import numpy as np
import pytest

import melwire
from melwire import profiles
from melwire.profiles import Tables, rfc3557
from melwire.profiles.es201108 import conceal_frames
from support.speech import read_samples

FRAME_COUNT = 400
SHIPPED_PROFILES = [
    profiles.shipped(name, rate) for name, profile_class in profiles.PROFILES.items() for rate in profile_class.rates
]


def extract_frames(profile):
    return profile.create_front_end().push(read_samples(rate=profile.rate))[:FRAME_COUNT]


def encode_reference_mel_block(arrays, frames):
    """The bytes of one block, computed as docs/protocol.md specifies."""
    values = np.maximum(frames.ravel(), frames.max() - 15).astype(float)
    class_count = len(arrays.get("centres", [0]))
    level = np.clip(round((values.mean() + 4) * 8 / class_count) * class_count, 0, 256 - class_count)
    coefficients = (values - (level / 8 - 4)) @ arrays["analysis"]
    codebooks = arrays["codebooks"]
    class_index = 0
    if class_count > 1:
        residuals = coefficients - arrays["centres"]
        distances = np.square(residuals[:, None, :32] @ arrays["whitenings"]).sum((1, 2))
        class_index = np.argmin(distances + arrays["penalties"])
        coefficients = residuals[class_index] @ arrays["axes"][class_index]
        codebooks = codebooks[class_index]
    return [level + class_index, *np.square(coefficients.reshape(len(codebooks), 1, -1) - codebooks).sum(2).argmin(1)]


def test_speech_is_never_encoded_as_a_null_pair():
    profile = profiles.shipped("es201108", 16000)
    assert not rfc3557.find_null_pairs(profile.encode(profile.dequantize_indices(np.zeros((2, 7), np.uint8)))).any()
    assert rfc3557.find_null_pairs(rfc3557.NULL_PAIR).all()


def test_concealment_copies_the_nearest_valid_frame():
    is_valid = np.array([1, 1, 0, 0, 0, 0, 0, 0, 1, 1], bool)
    assert conceal_frames(np.arange(10), is_valid).tolist() == [0, 1, 1, 1, 1, 8, 8, 8, 8, 9]


@pytest.mark.parametrize("profile", SHIPPED_PROFILES, ids=repr)
def test_blocks_encode_and_decode_independently(profile):
    frames = extract_frames(profile)
    blocks = [profile.encode(block) for block in np.split(frames, FRAME_COUNT // profile.block_frames)]
    assert b"".join(blocks) == profile.encode(frames)
    decoded = profile.decode(b"".join(blocks))
    assert np.array_equal(np.concatenate([profile.decode(block) for block in blocks]), decoded)
    decoded_levels = profile.compute_band_levels(decoded).ravel()
    assert np.corrcoef(decoded_levels, profile.compute_band_levels(frames).ravel())[0, 1] > 0.98


@pytest.mark.parametrize("name", ["mel-4800", "mel-2400", "mel-1200"])
def test_mel_payloads_match_the_specification(name):
    profile = profiles.shipped(name, 16000)
    arrays = Tables.load_shipped(name, 16000).arrays
    frames = extract_frames(profile)
    expected = np.ravel([encode_reference_mel_block(arrays, block) for block in np.split(frames, FRAME_COUNT // 8)])
    assert np.mean(list(profile.encode(frames)) == expected) > 0.995  # rounding may decide a near tie


def test_payload_bit_rates():
    actual = {}
    for name in profiles.PROFILES:
        profile = profiles.shipped(name, 16000)
        actual[name] = len(profile.encode(extract_frames(profile))) * 8 * 100 // FRAME_COUNT
    mel_rates = {"mel-4800": 4800, "mel-2400": 2400, "mel-1200": 1200}
    assert actual == {"es201108": 4800, "es201108-float": 44800, "pcm": 256000, **mel_rates}


def test_server_quantizes_float_frames_as_a_client_does():
    float_profile = profiles.shipped("es201108-float", 16000)
    frames = melwire.mfcc(read_samples(), 16000)[:FRAME_COUNT]
    expected = profiles.shipped("es201108", 16000).encode(frames)
    assert float_profile.convert_for_backend(float_profile.encode(frames)) == expected


@pytest.mark.parametrize("profile", SHIPPED_PROFILES, ids=repr)
def test_client_profiles_is_the_inverse_of_backend_profile(profile):
    backend_profile = profile.backend_profile
    assert profile in backend_profile.client_profiles
    assert {client.backend_profile for client in backend_profile.client_profiles} == {backend_profile}


@pytest.mark.parametrize(
    ("name", "source_rate", "expected_rate"),
    [
        ("es201108", 6000, 8000),
        ("es201108", 8000, 8000),
        ("es201108", 11025, 11000),
        ("es201108", 16000, 16000),
        ("es201108", 48000, 16000),
        ("mel-2400", 8000, 16000),
        ("pcm", 8000, 8000),
        ("pcm", 11025, 16000),
    ],
)
def test_rate_is_chosen_from_the_source_rate(name, source_rate, expected_rate):
    assert profiles.choose_profile(name, source_rate).rate == expected_rate


def test_custom_profile_replaces_the_shipped_ones_at_all_rates():
    custom = profiles.from_tables(Tables.load_shipped("es201108", 8000))
    assert profiles.choose_profile("es201108", 16000, [custom]) is custom
    assert profiles.choose_profile("pcm", 16000, [custom]) is profiles.shipped("pcm", 16000)
