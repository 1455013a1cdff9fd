"""Non-speech sounds, recorded and synthetic, as negative examples. Each is float32 at `RATE`, on the int16 scale."""

import numpy as np
from scipy import signal

from melwire.arrays import Floats
from melwire.audio.resampler import resample_audio, round_to_samples
from melwire_lab.training.corpus import SAMPLE_RATE, Corpus

type Random = np.random.Generator

PLAYBACK_RATES_HZ = (6000, 8000, 12000, 16000, 16000, 22000, 32000)
MIN_EVENT_SAMPLES = SAMPLE_RATE // 50


def draw_recorded_noise(random: Random, sample_count: int, noise: Corpus) -> Floats:
    """An excerpt of `noise` with speed perturbation, so that a few sources stand for many."""
    rate = int(random.choice(PLAYBACK_RATES_HZ))
    excerpt = round_to_samples(noise.draw_excerpt(random, sample_count * rate // SAMPLE_RATE))
    return resample_audio(excerpt, rate, SAMPLE_RATE).astype(np.float32)


def generate_synthetic_noise(random: Random, sample_count: int) -> Floats:
    """Events of one type, each 0.08 to 1 s long, with up to 0.6 s between them."""
    generators = (_generate_beep, _generate_chord, _generate_glide, _generate_glide, _generate_impact)
    generate_event = generators[random.integers(len(generators))]
    sound = np.zeros(sample_count, np.float32)
    start = 0
    while (length := min(int(SAMPLE_RATE * 10 ** random.uniform(-1.1, 0)), sample_count - start)) > MIN_EVENT_SAMPLES:
        event = generate_event(random, length) * _generate_envelope(random, length)
        sound[start : start + length] = event / (np.abs(event).max() + 1e-9) * random.uniform(5000, 20000)
        start += length + int(SAMPLE_RATE * random.choice([0, random.uniform(0, 0.6)]))
    return sound


def _generate_envelope(random: Random, sample_count: int) -> Floats:
    seconds = np.arange(sample_count) / SAMPLE_RATE
    attack_seconds = 10 ** random.uniform(-3, -1)
    decay_seconds = 10 ** random.uniform(-1.7, 0.5)
    attack = (seconds / attack_seconds).clip(0, 1)
    return np.asarray(attack * np.exp(-seconds / decay_seconds) * attack[::-1], np.float32)


def _apply_resonances(random: Random, sound: Floats) -> Floats:
    filters = (
        signal.iirpeak(random.uniform(300, 5000), random.uniform(1, 8), SAMPLE_RATE)
        for _ in range(random.integers(1, 4))
    )
    return np.asarray(sum(signal.lfilter(*coefficients, sound) for coefficients in filters), np.float32)


def _sum_harmonics(pitch_hz: Floats, harmonic_count: int, rolloff: float) -> Floats:
    """`pitch_hz` has a value for each sample. Harmonic n has the amplitude n ** -rolloff, and none is aliased."""
    phase = 2 * np.pi * np.cumsum(pitch_hz, dtype=np.float64) / SAMPLE_RATE
    harmonics = (
        np.sin(n * phase) * (n * pitch_hz < SAMPLE_RATE / 2) / n**rolloff for n in range(1, harmonic_count + 1)
    )
    return np.asarray(sum(harmonics), np.float32)


def _generate_beep(random: Random, sample_count: int) -> Floats:
    pitches_hz = random.uniform(200, 3500, random.integers(1, 3))
    tones = (_sum_harmonics(np.full(sample_count, pitch), int(random.choice([1, 1, 5])), 1) for pitch in pitches_hz)
    return np.asarray(sum(tones))


def _generate_chord(random: Random, sample_count: int) -> Floats:
    pitches_hz = 110 * 2 ** (random.integers(0, 36, random.integers(1, 4)) / 12)  # three octaves of semitones
    rolloff = random.uniform(0.7, 2)
    return np.asarray(sum(_sum_harmonics(np.full(sample_count, pitch), 12, rolloff) for pitch in pitches_hz))


def _generate_glide(random: Random, sample_count: int) -> Floats:
    """A gliding tone with jitter, above the pitch of speech, as from animals, sirens and hinges."""
    knots_hz = random.uniform(350, 1200) * 2 ** random.normal(0, 0.25, 4)
    jitter = 1 + random.normal(0, 0.03, sample_count)
    pitch_hz = np.interp(np.linspace(0, 3, sample_count), range(4), knots_hz) * jitter
    aspiration = random.standard_normal(sample_count, np.float32) * np.float32(10 ** random.uniform(-2, 0))
    return _apply_resonances(random, _sum_harmonics(pitch_hz.astype(np.float32), 16, random.uniform(0, 1)) + aspiration)


def _generate_impact(random: Random, sample_count: int) -> Floats:
    return _apply_resonances(random, random.standard_normal(sample_count, np.float32))
