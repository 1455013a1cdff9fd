"""The corrections, with the real network."""

from dataclasses import replace

import numpy as np
import pytest

from melwire import profiles
from melwire_server.models.base import InlineContext, Segment
from melwire_server.models.parakeet.decoding.words import compute_mean_confidence
from melwire_server.models.parakeet.feature_adapter import load_adapters
from melwire_server.models.parakeet.model import ParakeetModel
from support.speech import build_speech, generate_noise, read_samples, split_words

PROFILE = profiles.shipped("pcm", 16000)
SAMPLES_PER_FRAME = 160


@pytest.fixture(scope="module")
def model(recognizer):
    return ParakeetModel(recognizer, load_adapters((), recognizer.weights_id))


def create_segment(samples, **options):
    return Segment(profile=PROFILE, frames=PROFILE.create_front_end().push(samples), **{"start_frame": 0, **options})


def test_a_low_confidence_fragment_is_retried_after_its_context(model):
    samples = read_samples()
    improved_count = 0
    for start in range(16000, len(samples) - 16000, 8000):
        isolated = create_segment(samples[start : start + 9600], start_frame=start // SAMPLES_PER_FRAME)
        with_context = replace(isolated, context=create_segment(samples[max(0, start - 32000) : start]).frames)
        before, after = (result.words for result in model.recognize_batch([isolated, with_context], InlineContext()))
        assert all(word.start_frame > isolated.start_frame - 30 for word in after)
        if before:
            improved_count += compute_mean_confidence(after) > compute_mean_confidence(before)
    assert improved_count


def test_a_deleted_sentence_is_recovered(model, recognizer, monkeypatch):
    samples, text, start_seconds = build_speech(3, pause=0.3)
    recognize_batch = recognizer.recognize_batch

    def delete_second_sentence(utterances, **options):
        results = recognize_batch(utterances, **options)
        if len(utterances[0].features) > 900:
            words = [
                word for word in results[0].words if not start_seconds[1] < word.end_frame / 100 < start_seconds[2]
            ]
            assert len(words) < len(results[0].words)
            results[0] = replace(results[0], words=words)
        return results

    monkeypatch.setattr(recognizer, "recognize_batch", delete_second_sentence)
    (result,) = model.recognize_batch([create_segment(samples)], InlineContext())
    assert split_words(" ".join(word.text for word in result.words)) == split_words(text)


def test_only_finals_get_warnings(model):
    noise = create_segment(generate_noise(1, 500))
    segments = [noise, replace(noise, is_partial=True), create_segment(np.zeros(1600, np.int16))]
    results = model.recognize_batch(segments, InlineContext())
    assert [result.warnings for result in results] == [("no_speech",), (), ("no_speech", "very_quiet")]
