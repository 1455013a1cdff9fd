"""The front end against external references, and in new processes."""

import json
import os
import subprocess
import sys
import wave

import librosa
import numpy as np

import melwire
from melwire.frontend import FeatureExtractor, configs
from support.frontend import push_in_chunks
from support.speech import read_samples

ENCODE_AND_LIST_MODULES = """
import sys, numpy, melwire.client, melwire.profiles, melwire.audio.vad
profile = melwire.profiles.shipped("es201108", 16000)
frames = profile.create_front_end().push(numpy.repeat(numpy.int16([0, 0, 9000, -9000]), 4000))
assert melwire.audio.vad.Vad().push(profile.compute_band_levels(profile.decode(profile.encode(frames)))).any()
print(*sys.modules)
"""


def test_conformance_vectors_match_whole_and_in_chunks(data):
    directory = data / "standard" / "vectors"
    cases = json.loads((directory / "manifest.json").read_text())
    assert len(cases) == 57
    rng = np.random.default_rng(0)
    for case in cases:
        with wave.open(str(directory / case["wav"])) as file:
            samples = np.frombuffer(file.readframes(case["samples"]), "<i2")
        frames = melwire.mfcc(samples, case["rate"])
        assert frames.shape == (case["frames"], 14)
        assert frames.dtype == np.float32
        expected = np.load(directory / case["features"])
        np.testing.assert_allclose(frames, expected, rtol=0, atol=case["tolerance"], err_msg=case["wav"])
        every_sample = range(len(samples))
        every_10_ms = range(0, len(samples), case["rate"] // 100)
        for boundaries in (every_sample, every_10_ms, rng.integers(0, len(samples) + 1, 20)):
            actual = push_in_chunks(melwire.FrontEnd(case["rate"]), samples, boundaries)
            assert np.array_equal(actual, frames), case["wav"]


def test_conformance_vectors_match_on_a_generic_cpu(data):
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_conformance_vectors_match_whole_and_in_chunks"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "1 passed" in result.stdout


def test_parakeet_features_match_librosa():
    samples = read_samples()
    signal = np.pad(librosa.effects.preemphasis(samples / 32768, coef=0.97, zi=0), 56)
    power = librosa.feature.melspectrogram(
        y=signal, sr=16000, n_fft=512, hop_length=160, win_length=400, window=np.hanning(400), center=False, n_mels=128
    )
    actual = FeatureExtractor(configs.build_parakeet_config()).push(samples)
    np.testing.assert_allclose(actual, np.log(power.T + 2**-24), rtol=0, atol=2e-3)


def test_cached_kernels_load_without_the_compiler():
    command = [sys.executable, "-c", ENCODE_AND_LIST_MODULES]
    subprocess.check_output(command)  # fills the kernel cache
    modules = set(subprocess.check_output(command, text=True).split())
    assert "numba" in modules
    assert not {"numba.np.arraymath", "scipy.linalg", "av"} & modules
