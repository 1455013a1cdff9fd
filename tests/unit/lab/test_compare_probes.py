"""Linear probes, their targets, and cue ablations."""

import numpy as np
import pytest

from melwire_lab.compare import Candidate, cues, stft
from melwire_lab.compare.candidates import fourier
from melwire_lab.compare.plan import CuePlan
from melwire_lab.compare.probes import ProbeEvaluator, estimate_log_pitch
from melwire_lab.compare.splits import make_splits
from support.compare import RATE, compute_task_features, create_pitch_task, generate_sawtooth


@pytest.fixture(scope="module")
def task():
    return create_pitch_task()


@pytest.mark.parametrize("frequency_hz", [70, 123, 440])
def test_pitch_estimate_matches_the_fundamental(frequency_hz):
    np.testing.assert_allclose(
        np.exp(estimate_log_pitch(generate_sawtooth(frequency_hz), RATE)[:-3]), frequency_hz, rtol=0.01
    )


def test_probes_decode_only_what_a_candidate_preserves(task):
    evaluator = ProbeEvaluator(task, make_splits(task, 2, 3)[0], CuePlan())
    log_energy = Candidate(
        "log-energy", RATE, lambda clip: np.log(stft.split_frames(clip, RATE).std(axis=1, keepdims=True))
    )
    complex_result, log_result, energy_result = (
        evaluator.evaluate_candidate(candidate, compute_task_features(task, candidate).__getitem__)
        for candidate in (
            fourier.FACTORIES["complex-spectrum"](RATE),
            fourier.FACTORIES["log-spectrum"](RATE),
            log_energy,
        )
    )
    np.testing.assert_array_equal(complex_result.reconstruction, evaluator.example_clip)
    assert complex_result.explained_variance["phase"] > 0.99 > 0.5 > log_result.explained_variance["phase"]
    assert min(log_result.explained_variance["pitch"], log_result.explained_variance["band energy"]) > 0.8
    assert max(energy_result.explained_variance["pitch"], energy_result.explained_variance["band energy"]) < 0.3
    assert log_result.spectrum_error_db < 0.01 < 3 < energy_result.spectrum_error_db


def test_each_ablation_removes_its_cue():
    clip = generate_sawtooth(125, 1)
    rng = np.random.default_rng(0)

    def measure_harmonic(signal, harmonic_number):
        return np.abs(np.fft.rfft(signal[:RATE]))[125 * harmonic_number]

    def measure_voiced_fraction(signal):
        return np.isfinite(estimate_log_pitch(signal, RATE)).mean()

    band_stopped = cues.apply_band_stop((200, 300), clip, RATE, rng)
    assert measure_harmonic(band_stopped, 2) < 1e-4 * measure_harmonic(clip, 2)
    assert measure_harmonic(band_stopped, 3) == pytest.approx(measure_harmonic(clip, 3), rel=1e-4)

    all_passed = cues.apply_random_all_pass(clip, RATE, rng)
    assert measure_harmonic(all_passed, 3) == pytest.approx(measure_harmonic(clip, 3), rel=1e-4)
    assert measure_voiced_fraction(all_passed) > 0.9
    assert np.corrcoef(all_passed, clip)[0, 1] < 0.9

    vocoded = cues.apply_noise_vocoder(clip, RATE, rng)
    assert measure_voiced_fraction(vocoded) < 0.1
    assert vocoded.std() == pytest.approx(clip.std(), rel=0.01)

    modulated = rng.normal(0, 1000, RATE) * (0.55 + 0.45 * np.sin(2 * np.pi * 10 * np.arange(RATE) / RATE))
    before, after = (
        stft.split_frames(signal, RATE).std(axis=1).std()
        for signal in (modulated, cues.apply_temporal_smoothing(200, modulated, RATE, rng))
    )
    assert after < 0.4 * before
