from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire import profiles
from melwire.audio.vad import MEMORY_FRAMES, NOISE_MARGINS_DB, SMOOTHING_FRAMES, TRACKING_FRAMES, WARM_UP_FRAMES, Vad
from melwire.profiles.base import BAND_COUNT
from support.speech import read_samples

FRAME_COUNT = 700


@cache
def generate_band_levels():
    """Random levels that rise steadily, so that the noise floor depends on the oldest frames in the window."""
    trend = np.linspace(0, 60, FRAME_COUNT)[:, None]
    return np.float32(trend + np.random.default_rng(0).uniform(0, 2, (FRAME_COUNT, BAND_COUNT)))


def build_band_levels(*runs):
    """Equal levels in all bands, from (level in dB, frame count) pairs."""
    return np.concatenate([np.full((frame_count, BAND_COUNT), level, np.float32) for level, frame_count in runs])


def measure_activity(name, samples):
    profile = profiles.shipped(name, 16000)
    return Vad().push(profile.compute_band_levels(profile.create_front_end().push(samples)))[0]


@given(st.lists(st.integers(0, FRAME_COUNT), max_size=30))
def test_output_does_not_depend_on_chunk_boundaries(boundaries):
    vad = Vad()
    actual = np.hstack([vad.push(chunk) for chunk in np.split(generate_band_levels(), sorted(boundaries))])
    assert np.array_equal(actual, Vad().push(generate_band_levels()))


@given(st.integers(0, FRAME_COUNT - MEMORY_FRAMES - 1), st.booleans())
def test_restart_memory_frames_earlier_gives_identical_output(restart_frame, is_falling):
    levels = generate_band_levels()[::-1] if is_falling else generate_band_levels()
    expected = Vad().push(levels)[:, restart_frame + MEMORY_FRAMES :]
    assert np.array_equal(Vad().push(levels[restart_frame:])[:, MEMORY_FRAMES:], expected)


def test_restart_with_less_history_gives_different_output():
    levels = generate_band_levels()
    expected = Vad().push(levels)[:, 100 + TRACKING_FRAMES :]
    assert not np.array_equal(Vad().push(levels[100:])[:, TRACKING_FRAMES:], expected)


def test_output_is_zero_until_the_moving_average_is_full():
    activity, level, peak_level = Vad().push(build_band_levels((40, 20)))
    assert not activity.any()
    assert level.tolist() == [0] * (SMOOTHING_FRAMES - 1) + [40] * (21 - SMOOTHING_FRAMES)
    assert np.array_equal(peak_level, level)


@pytest.mark.parametrize("band", range(BAND_COUNT))
def test_activity_is_the_level_above_the_noise_floor_in_noise_margins(band):
    levels = build_band_levels((16, 120))
    levels[100:, band] += 24
    activity, level, _ = Vad().push(levels)
    assert not activity[:100].any()
    assert activity[-1] == np.float32(24 / NOISE_MARGINS_DB[band])
    assert level[-1] == 40


def test_noise_floor_adapts_to_a_sustained_level():
    activity = Vad().push(build_band_levels((16, 100), (48, 300)))[0]
    assert (activity[100 + SMOOTHING_FRAMES : 99 + TRACKING_FRAMES] > 1).all()
    assert not activity[100 + MEMORY_FRAMES :].any()


def test_peak_level_expires_after_the_tracking_window():
    peak_level = Vad().push(build_band_levels((48, 100), (16, 300)))[2]
    assert (peak_level[SMOOTHING_FRAMES : 99 + TRACKING_FRAMES] == 48).all()
    assert (peak_level[100 + MEMORY_FRAMES :] == 16).all()


def test_falling_level_is_activity_only_during_warm_up():
    activity = Vad().push(build_band_levels((48, 20), (16, 80)))[0]
    assert (activity[20 + SMOOTHING_FRAMES : WARM_UP_FRAMES] > 1).all()
    assert not activity[WARM_UP_FRAMES:].any()


@pytest.mark.parametrize("name", ["es201108", "mel-2400", "pcm"])
def test_speech_is_active_and_stationary_noise_is_not(name):
    noise = np.random.default_rng(0).normal(0, 100, 48000).astype(np.int16)
    assert measure_activity(name, noise).max() < 1
    assert np.mean(measure_activity(name, read_samples()) > 1) > 0.8
