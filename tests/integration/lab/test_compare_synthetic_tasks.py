"""Synthetic tasks whose class depends on one known cue must rank the candidates as theory predicts."""

import numpy as np
import pytest

from melwire_lab.compare import experiment
from melwire_lab.compare.plan import build_plan
from support.speech import write_wav

SOURCE_COUNT = 6
CLIPS_PER_SOURCE = 8
MAX_CHANCE_ACCURACY = 0.7
MIN_SOLVED_ACCURACY = 0.9


def run_comparison(directory, rate, generate_signal, candidates, **options):
    """`generate_signal(label, times, rng)` returns 250 ms of the class 0 or 1."""
    rng = np.random.default_rng(0)
    times = np.arange(rate // 4) / rate
    for label, source, index in np.ndindex(2, SOURCE_COUNT, CLIPS_PER_SOURCE):
        path = directory / "task" / f"class-{label}" / f"source-{source}" / f"{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        clip = generate_signal(label, times + rng.random(), rng) * np.hanning(len(times)) ** 0.25
        clip = clip / clip.std() * rng.uniform(1000, 3000) + rng.normal(0, 100, len(times))
        write_wav(path, clip.astype(np.int16), rate)
    options = {"candidates": candidates, "seeds": 2, "folds": 2, "steps": 60, "cache": directory / "cache", **options}
    (comparison,) = experiment.run_plan(build_plan(None, directory / "task", options))
    return comparison, {ranked.result.name: ranked for ranked in comparison.ranking}


def assert_near_chance(ranked):
    assert ranked.result.accuracy.value < MAX_CHANCE_ACCURACY
    assert ranked.verdict == "behind"


def generate_high_tone(label, times, rng):
    return np.sin(2 * np.pi * (rng.uniform(10500, 11500) + 3000 * label) * times)


def generate_sawtooth(label, times, rng):
    """Rising or falling, so both classes have the same magnitude spectrum."""
    harmonics = np.arange(1, 9)[:, None]
    return (2 * label - 1) * (np.sin(2 * np.pi * rng.uniform(150, 170) * harmonics * times) / harmonics).sum(axis=0)


def generate_harmonics(label, times, rng):
    """150 or 153 Hz, in high harmonics of random amplitude, of which several fall in each mel channel."""
    harmonics = np.arange(14, 25)[:, None]
    phases = 2 * np.pi * ((150 + 3 * label) * harmonics * times + rng.random(harmonics.shape))
    return (rng.lognormal(0, 1, harmonics.shape) * np.sin(phases)).sum(axis=0)


@pytest.mark.parametrize("classifier", ["cnn", "dtw"])
def test_cue_above_8_khz_needs_a_full_band_spectrum(tmp_path, classifier):
    names = ["es201108", "log-mel-80", "log-spectrum"]
    cues = {"bands": [[10000, 15000], [1000, 3000]]}
    comparison, by_name = run_comparison(
        tmp_path, 32000, generate_high_tone, names, classifier=classifier, cues=cues, steps=20
    )
    winner = by_name["log-spectrum"]
    assert winner.verdict == "best"
    assert winner.result.accuracy.value > MIN_SOLVED_ACCURACY
    assert_near_chance(by_name["es201108"])
    assert_near_chance(by_name["log-mel-80"])
    assert winner.result.ablation_drops["10000-15000 Hz"].is_significantly_positive
    assert not winner.result.ablation_drops["1000-3000 Hz"].is_significantly_positive
    assert any(message.startswith("1000-3000 Hz: you declared this cue") for message in comparison.disagreements)
    assert any("outside 64 to 8000 Hz, the band of es201108" in message for message in comparison.warnings)
    assert not any("log-spectrum" in message for message in comparison.warnings)
    assert comparison.recommended is None
    assert "Nothing within 4,800 bit/s is clearly above chance" in comparison.recommendation


def test_phase_cue_needs_the_complex_spectrum(tmp_path):
    names = ["es201108", "log-spectrum", "complex-spectrum"]
    _, by_name = run_comparison(tmp_path, 8000, generate_sawtooth, names, cues={"phase": True}, folds=3, steps=100)
    winner = by_name["complex-spectrum"].result
    assert winner.accuracy.value > MIN_SOLVED_ACCURACY
    assert winner.ablation_drops["phase"].is_significantly_positive
    assert winner.probe.explained_variance["phase"] > 0.95
    for name in names[:2]:
        assert_near_chance(by_name[name])
        assert by_name[name].result.probe.explained_variance["phase"] < 0.05


def test_fine_pitch_cue_needs_full_frequency_resolution(tmp_path):
    names = ["es201108", "log-mel-23", "log-spectrum"]
    _, by_name = run_comparison(tmp_path, 8000, generate_harmonics, names, cues={"pitch": True})
    winner = by_name["log-spectrum"].result
    assert winner.accuracy.value > MIN_SOLVED_ACCURACY
    assert winner.ablation_drops["pitch"].is_significantly_positive
    for name in names[:2]:
        assert_near_chance(by_name[name])
