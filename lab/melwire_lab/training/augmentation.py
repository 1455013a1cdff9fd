"""Training examples: speech with simulated reverberation, noise, microphones and packet loss."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from melwire.arrays import Floats, Samples
from melwire.audio.resampler import resample_audio, round_to_samples
from melwire.frontend import FeatureExtractor, configs
from melwire.profiles import Profile
from melwire.profiles.es201108 import Es201108Profile, conceal_frames
from melwire_lab.training import noise_sources
from melwire_lab.training.corpus import SAMPLE_RATE, Corpus

FRAME_SHIFT_SAMPLES = 160
WINDOW_SAMPLES = 400
NON_SPEECH_PROBABILITY = 0.04


@dataclass(frozen=True)
class Example:
    """`degraded` is a device's input, at 16 kHz. `clean` is the same sound at full bandwidth and nominal level."""

    degraded: Samples
    clean: Samples

    def compute_target(self) -> Floats:
        """The model's input for `clean`, (frames, 128), before normalization."""
        return FeatureExtractor(configs.build_parakeet_config()).push(self.clean)


def compute_rms(signal: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(signal)))) + 1e-3


class ExampleGenerator:
    def __init__(self, speech: Corpus, noise: Corpus | None, seed: int | tuple[int, ...]) -> None:
        self._speech = speech
        self._noise = noise
        self.random = np.random.default_rng(seed)

    def _draw_bernoulli(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def _draw_gain(self, min_db: float, max_db: float) -> float:
        return float(10 ** (self.random.uniform(min_db, max_db) / 20))

    def _draw_white_noise(self, length: int) -> Floats:
        return self.random.standard_normal(length, np.float32)

    def _draw_excerpts(self, corpus: Corpus, length: int) -> Floats:
        parts = [corpus.draw_excerpt(self.random, length)]
        while (sample_count := sum(map(len, parts))) < length:
            excerpt = corpus.draw_excerpt(self.random, length - sample_count)
            parts.append(excerpt * np.float32(min(compute_rms(parts[0]) / compute_rms(excerpt), 4)))
        return np.concatenate(parts)

    def _draw_frequency_response(self, bins: int, spread_db: float) -> Floats:
        """A smooth random frequency response."""
        corners = np.array([0, 150, 400, 900, 1800, 3200, 5000, 6800, 8000]) / 8000 * bins
        response = np.interp(np.arange(bins), corners, self.random.normal(0, spread_db, len(corners)))
        return np.asarray(np.exp(response.astype(np.float32) * np.float32(np.log(10) / 20)))

    def _draw_impulse_response(self) -> Floats:
        length = int(self.random.uniform(0.15, 0.7) * SAMPLE_RATE)
        tail = self._draw_white_noise(length) * np.exp(np.linspace(0, -6.9, length, dtype=np.float32))
        tail[: self.random.integers(30, 300)] = 0
        tail *= self._draw_gain(-15, 2) / np.linalg.norm(tail)
        tail[0] = 1
        return tail

    def _draw_background(self, length: int) -> Floats:
        if self._noise is not None and self._draw_bernoulli(0.7):
            return self._draw_excerpts(self._noise, length)
        if self._draw_bernoulli(0.4):
            return np.asarray(np.sum([self._draw_excerpts(self._speech, length) for _ in range(6)], axis=0))
        fft_size = fft.next_fast_len(length, real=True)
        slope = np.arange(200, fft_size // 2 + 201, dtype=np.float32) ** -self.random.uniform(0, 1.2)
        return np.asarray(
            fft.irfft(
                fft.rfft(self._draw_white_noise(fft_size)) * slope * self._draw_frequency_response(len(slope), 6)
            )[:length]
            * 1e4
        )

    def _draw_bandpass(self, bins: int) -> Floats:
        frequencies_hz = np.linspace(0, SAMPLE_RATE / 2, bins, dtype=np.float32)
        high_hz = self.random.choice([3500, 3850, 3850, 5300, self.random.uniform(4000, 7500)])
        low_hz = self.random.choice([1, 1, self.random.uniform(100, 350)])
        return np.asarray(
            ((high_hz + 150 - frequencies_hz) / 300).clip(0, 1) * ((frequencies_hz / low_hz) ** 2).clip(0, 1),
            np.float32,
        )

    def draw_speech(self, frames: int) -> Example:
        length = (frames - 1) * FRAME_SHIFT_SAMPLES + WINDOW_SAMPLES
        # Speed perturbation shifts pitch and formants, which simulates more speakers.
        fft_size = fft.next_fast_len(length + SAMPLE_RATE // 2, real=True)
        stretched_size = (
            fft.next_fast_len(int(fft_size * self.random.uniform(1, 1.14)), real=True)
            if self._draw_bernoulli(0.4)
            else fft_size
        )
        speech = self._draw_excerpts(self._speech, -(-length * stretched_size // fft_size))
        spectrum = fft.rfft(speech, stretched_size)[: fft_size // 2 + 1]
        if self._draw_bernoulli(0.15):
            spectrum *= fft.rfft(self._draw_impulse_response(), fft_size)
        response = self._draw_frequency_response(len(spectrum), 3 if self._draw_bernoulli(0.5) else 0.5)
        # Lossy coding of the training audio attenuates the top of the band, which microphones do not.
        response[-len(response) // 8 :] *= np.geomspace(1, self._draw_gain(0, 8), -(-len(response) // 8))
        sound = np.asarray(fft.irfft(spectrum * response, fft_size)[:length], np.float32)
        if self._draw_bernoulli(0.3):
            background = self._draw_background(length)
            sound += background * np.float32(compute_rms(sound) / compute_rms(background) * self._draw_gain(-28, -4))
        return self._simulate_microphone(sound)

    def draw_example(self, frames: int) -> Example:
        """Speech, or occasionally noise alone, so that an adapter does not learn to map every input to speech."""
        if not self._draw_bernoulli(NON_SPEECH_PROBABILITY):
            return self.draw_speech(frames)
        length = (frames - 1) * FRAME_SHIFT_SAMPLES + WINDOW_SAMPLES
        if self._noise is None or self._draw_bernoulli(0.3):
            return self._simulate_microphone(noise_sources.generate_synthetic_noise(self.random, length))
        return self._simulate_microphone(
            np.resize(noise_sources.draw_recorded_noise(self.random, length, self._noise), length)
        )

    def _simulate_microphone(self, sound: Floats) -> Example:
        length = len(sound)
        sound = sound * np.float32(32767 / max(float(np.abs(sound).max()), 1))
        clean = sound * np.float32(self._draw_gain(-12, -3)) + self._draw_white_noise(length) * np.float32(0.5)

        if self._draw_bernoulli(0.12):
            fft_size = fft.next_fast_len(length + SAMPLE_RATE // 2, real=True)
            sound = fft.irfft(fft.rfft(sound, fft_size) * self._draw_bandpass(fft_size // 2 + 1), fft_size)[:length]
        level = self.random.random()
        gain = (0, 14) if level < 0.05 else (-50, -22) if level < 0.17 else (-22, 0)
        return Example(round_to_samples(sound * np.float32(self._draw_gain(*gain))), round_to_samples(clean))

    def simulate_transmission(self, example: Example, profile: Profile) -> Floats:
        """The frames that a server decodes of an example, occasionally with packet loss."""
        samples = np.pad(resample_audio(example.degraded, SAMPLE_RATE, profile.rate), (0, 2))
        frames = profile.decode(profile.encode(profile.create_front_end().push(samples)))
        if isinstance(profile, Es201108Profile) and self._draw_bernoulli(0.1):
            packet_frames = int(self.random.choice([2, 4, 8]))
            arrived = self.random.random(len(frames) // packet_frames) > self.random.uniform(0.02, 0.15)
            frames = conceal_frames(frames, np.repeat(arrived, packet_frames))
        return frames
