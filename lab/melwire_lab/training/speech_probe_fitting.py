"""Fits the speech probe: a logistic regression from the encoder's early hidden states to speech or non-speech."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import optimize, special

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.audio.resampler import resample_audio, round_to_samples
from melwire_lab.training import noise_sources
from melwire_lab.training.augmentation import ExampleGenerator
from melwire_lab.training.corpus import SAMPLE_RATE, Corpus
from melwire_server.models.base import TimedWord
from melwire_server.models.parakeet.decoding.words import MIN_RELIABLE_CONFIDENCE
from melwire_server.models.parakeet.feature_adapter import load_adapters
from melwire_server.models.parakeet.network.subsampling import SUBSAMPLING_FACTOR
from melwire_server.models.parakeet.padding import choose_padding, pad_features
from melwire_server.models.parakeet.recognizer import Recognizer
from melwire_server.models.parakeet.speech_probe import (
    PROBE_BLOCKS,
    SYLLABLE_ENCODER_FRAMES,
    SpeechProbe,
    get_encoder_frames,
)
from melwire_server.models.parakeet.utterance import Utterance

SAMPLES_PER_FRAME = SAMPLE_RATE // FRAMES_PER_SECOND
MIN_INPUT_SAMPLES = SAMPLE_RATE // 8
PHRASE_FRAMES = 240
EXCERPT_SAMPLES = 5 * SAMPLE_RATE // 2

ISOLATED_WORDS_PER_PHRASE = 2
MIN_ISOLATED_WORD_FRAMES = 24
WORD_MARGIN_FRAMES = 4

# What precedes a confident first word by this margin is non-speech: breaths and mouth clicks.
MIN_FIRST_WORD_CONFIDENCE = 0.8
ONSET_MARGIN_FRAMES = 35

# Sample weights in the regression.
CONNECTED_WORD_WEIGHT = 0.5
ISOLATED_WORD_WEIGHT = 2
HALLUCINATED_WORD_WEIGHT = 3
NOISE_WINDOW_WEIGHT = 0.4

L2_PENALTY = 50


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbeExample:
    mean_states: Floats  # (len(PROBE_BLOCKS), hidden size), over a word or a syllable's length of noise
    is_speech: bool
    weight: float


class ProbeSampler:
    """Draws examples through every profile. The positions of speech in a recording are model-labelled."""

    def __init__(
        self, recognizer: Recognizer, table_paths: Sequence[Path], speech: Corpus, noise: Corpus, seed: int
    ) -> None:
        self._recognizer = recognizer
        self._speech = speech
        self._noise = noise
        self._adapters = list(load_adapters(table_paths, recognizer.weights_id).items())
        self._examples = ExampleGenerator(speech, noise, seed)
        self._random = self._examples.random

    def draw_round(self) -> Iterator[ProbeExample]:
        """A phrase, some of its words in isolation, a recording with what precedes its speech, and two other sounds."""
        random = self._random
        phrase = self._examples.draw_speech(PHRASE_FRAMES).degraded
        words, examples = self._label_speech(phrase, CONNECTED_WORD_WEIGHT)
        yield from examples
        for word in list(filter(_can_be_isolated, words[1:-1]))[:ISOLATED_WORDS_PER_PHRASE]:
            start = max(0, word.start_frame - WORD_MARGIN_FRAMES) * SAMPLES_PER_FRAME
            stop = (word.end_frame + WORD_MARGIN_FRAMES) * SAMPLES_PER_FRAME
            yield from self._label_speech(self._simulate_segment(phrase[start:stop]), ISOLATED_WORD_WEIGHT)[1]

        excerpt = round_to_samples(self._speech.draw_excerpt(random, EXCERPT_SAMPLES))
        words, examples = self._label_speech(excerpt, CONNECTED_WORD_WEIGHT)
        yield from examples
        if len(words) > 1 and words[0].confidence > MIN_FIRST_WORD_CONFIDENCE:
            leading_frames = words[0].start_frame - ONSET_MARGIN_FRAMES
            if leading_frames > ONSET_MARGIN_FRAMES:
                yield from self._label_noise(excerpt[: leading_frames * SAMPLES_PER_FRAME])

        recorded_length, synthetic_length = (SAMPLE_RATE * 10 ** random.uniform(-0.5, 0.45, 2)).astype(
            int
        )  # 0.3 to 2.8 s
        yield from self._label_noise(
            self._simulate_segment(noise_sources.draw_recorded_noise(random, recorded_length, self._noise))
        )
        yield from self._label_noise(
            self._simulate_segment(noise_sources.generate_synthetic_noise(random, synthetic_length))
        )

    def _recognize_samples(self, samples: Samples) -> tuple[list[TimedWord], Floats]:
        """The unfiltered words and the probe's inputs, through a random profile, without the padding's offset."""
        profile, adapter = self._adapters[self._random.integers(len(self._adapters))]
        samples = np.pad(samples, (0, max(0, MIN_INPUT_SAMPLES - len(samples))), "reflect")
        frames = profile.create_front_end().push(resample_audio(samples, SAMPLE_RATE, profile.rate))
        features = adapter(profile.decode(profile.encode(frames[: len(frames) - len(frames) % profile.block_frames])))
        padding = choose_padding(features)
        utterance = Utterance(features=pad_features(features, padding))
        (result,) = self._recognizer.recognize_batch([utterance], captured_blocks=PROBE_BLOCKS)
        offset = padding.leading_frames
        words = [
            replace(word, start_frame=max(0, word.start_frame - offset), end_frame=max(0, word.end_frame - offset))
            for word in result.words
        ]
        return words, result.stack_block_outputs(PROBE_BLOCKS)[:, offset // SUBSAMPLING_FACTOR :]

    def _simulate_segment(self, sound: Floats | Samples) -> Samples:
        """`sound` at a random level, over white noise, and mostly between silences, as the segmenter would give it."""
        random = self._random
        peak_amplitude = 20000 * 10 ** random.uniform(-1.5, 0)
        scaled = sound * (peak_amplitude / max(float(np.abs(sound).max()), 1))
        padded = np.pad(scaled, random.integers(1000, 7000, 2)) if random.random() < 0.65 else scaled
        noise = random.normal(0, peak_amplitude * 10 ** random.uniform(-4, -1.7), len(padded))
        return round_to_samples((padded + noise).astype(np.float32))

    def _label_speech(self, samples: Samples, weight: float) -> tuple[list[TimedWord], list[ProbeExample]]:
        words, states = self._recognize_samples(samples)
        return words, [_pool_states(states, get_encoder_frames(word), is_speech=True, weight=weight) for word in words]

    def _label_noise(self, samples: Samples) -> Iterator[ProbeExample]:
        words, states = self._recognize_samples(samples)
        for word in words:
            yield _pool_states(states, get_encoder_frames(word), is_speech=False, weight=HALLUCINATED_WORD_WEIGHT)
        for start in range(0, states.shape[1], SYLLABLE_ENCODER_FRAMES):
            window = slice(start, start + SYLLABLE_ENCODER_FRAMES)
            yield _pool_states(states, window, is_speech=False, weight=NOISE_WINDOW_WEIGHT)


def _can_be_isolated(word: TimedWord) -> bool:
    return word.confidence > MIN_RELIABLE_CONFIDENCE and word.end_frame - word.start_frame >= MIN_ISOLATED_WORD_FRAMES


def _pool_states(states: Floats, encoder_frames: slice, *, is_speech: bool, weight: float) -> ProbeExample:
    return ProbeExample(mean_states=states[:, encoder_frames].mean(axis=1), is_speech=is_speech, weight=weight)


def fit_speech_probe(examples: Sequence[ProbeExample]) -> SpeechProbe:
    """Weighted logistic regression on standardized inputs. The standardization is folded into the result."""
    inputs = np.array([example.mean_states.ravel() for example in examples])
    signs = np.array([1 if example.is_speech else -1 for example in examples])
    sample_weights = np.array([example.weight for example in examples])
    mean = inputs.mean(axis=0)
    scale = inputs.std(axis=0) + 1e-3
    inputs = (inputs - mean) / scale

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters[:-1]
        margins = signs * (inputs @ weights.astype(np.float32) + parameters[-1])
        logit_gradients = (-sample_weights * signs * special.expit(-margins)).astype(np.float32)
        loss = sample_weights @ np.logaddexp(0, -margins) + L2_PENALTY * weights @ weights
        return loss, np.append(logit_gradients @ inputs + 2 * L2_PENALTY * weights, logit_gradients.sum())

    initial_parameters = np.zeros(inputs.shape[1] + 1)
    parameters = optimize.minimize(compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B").x
    weights = (parameters[:-1] / scale).astype(np.float32)
    return SpeechProbe(weights=weights.reshape(len(PROBE_BLOCKS), -1), bias=float(parameters[-1] - mean @ weights))
