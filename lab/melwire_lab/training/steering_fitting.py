"""Fits the vectors of activation steering, as differences between mean hidden states. No transcripts are needed."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from melwire.arrays import Floats
from melwire.audio.reader import read_audio
from melwire.errors import UsageError
from melwire_lab.evaluation.manifest import Recording
from melwire_lab.training.corpus import SAMPLE_RATE
from melwire_server.models.parakeet.activation_steering import (
    EMISSION_BLOCKS,
    LANGUAGE_BLOCKS,
    MIN_STEERED_ENCODER_FRAMES,
    SteeringVector,
    create_emission_vector,
)
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.decoding.languages import LANGUAGES
from melwire_server.models.parakeet.decoding.words import MIN_RELIABLE_CONFIDENCE, compute_mean_confidence
from melwire_server.models.parakeet.feature_adapter import compute_native_features
from melwire_server.models.parakeet.padding import choose_padding, pad_features
from melwire_server.models.parakeet.recognizer import Recognizer
from melwire_server.models.parakeet.speech_probe import compute_speech_mask
from melwire_server.models.parakeet.utterance import RecognitionResult, Utterance

CLIPS_PER_LANGUAGE = 16
FRAGMENT_SECONDS_RANGE = (0.8, 2.6)
NO_STEERING = CorrectionConfig(steer_language=False, steer_emission=False)


def compute_language_means(recognizer: Recognizer, recordings: Sequence[Recording], seed: int) -> dict[str, Floats]:
    """The mean output of `LANGUAGE_BLOCKS`, (blocks, hidden size), for each language that `recordings` have."""
    shuffled = [recordings[index] for index in np.random.default_rng(seed).permutation(len(recordings))]
    means = {}
    for language in LANGUAGES:
        clips = [recording for recording in shuffled if _get_language_code(recording) == language]
        clip_means = []
        for clip in clips[:CLIPS_PER_LANGUAGE]:
            features = compute_native_features(SAMPLE_RATE, read_audio(clip.path, SAMPLE_RATE))
            result = _recognize_unsteered(recognizer, features, LANGUAGE_BLOCKS)
            clip_means.append(result.stack_block_outputs(LANGUAGE_BLOCKS).mean(axis=1))
        if clip_means:
            means[language] = np.mean(clip_means, axis=0)
    return means


def fit_emission_vector(
    recognizer: Recognizer, recordings: Sequence[Recording], fragment_count: int, seed: int
) -> SteeringVector:
    """From speech fragments that get only blanks to those that get reliable text. The classes are model-labelled."""
    random = np.random.default_rng(seed)
    candidates = [recording for recording in recordings if _get_language_code(recording) in LANGUAGES] or recordings
    # All-blank output is more frequent in English, so English is a separate stratum. Otherwise the vector would
    # encode the language.
    blank_means: dict[bool, list[Floats]] = defaultdict(list)
    text_means: dict[bool, list[Floats]] = defaultdict(list)
    for index in random.integers(len(candidates), size=fragment_count):
        result = _recognize_unsteered(recognizer, _draw_fragment(candidates[index], random), EMISSION_BLOCKS)
        assert result.speech_log_odds is not None
        is_speech = compute_speech_mask(result.speech_log_odds)
        if is_speech.sum() < MIN_STEERED_ENCODER_FRAMES:
            continue
        mean_states = result.stack_block_outputs(EMISSION_BLOCKS)[:, is_speech].mean(axis=1)
        is_english = _get_language_code(candidates[index]) == "en"
        if not result.words:
            blank_means[is_english].append(mean_states)
        elif compute_mean_confidence(result.words) > MIN_RELIABLE_CONFIDENCE:
            text_means[is_english].append(mean_states)
    differences = [
        np.mean(means, axis=0) - blank for group, means in text_means.items() for blank in blank_means[group]
    ]
    if not differences:
        raise UsageError(f"{fragment_count} fragments did not give both empty and reliable results: raise --fragments")
    origins = np.mean(blank_means[False] + blank_means[True], axis=0)
    return create_emission_vector(origins=origins, directions=np.mean(differences, axis=0))


def _get_language_code(recording: Recording) -> str:
    return recording.language.partition("-")[0]


def _recognize_unsteered(recognizer: Recognizer, features: Floats, block_indices: Sequence[int]) -> RecognitionResult:
    utterance = Utterance(features=features)
    return recognizer.recognize_batch([utterance], corrections=NO_STEERING, captured_blocks=block_indices)[0]


def _draw_fragment(recording: Recording, random: np.random.Generator) -> Floats:
    """The padded features of a random excerpt."""
    samples = read_audio(recording.path, SAMPLE_RATE)
    sample_count = int(SAMPLE_RATE * random.uniform(*FRAGMENT_SECONDS_RANGE))
    start = random.integers(max(1, len(samples) - sample_count))
    features = compute_native_features(SAMPLE_RATE, samples[start : start + sample_count])
    return pad_features(features, choose_padding(features))
