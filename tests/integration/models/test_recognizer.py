"""The real network, on recorded speech."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from melwire.audio.reader import read_audio
from melwire_lab.evaluation.manifest import read_manifest
from melwire_server.defaults import DEFAULT_MODEL
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.decoding.languages import LANGUAGES
from melwire_server.models.parakeet.loading.checkpoint import (
    DEFAULT_WEIGHTS_ID,
    compute_weights_id,
    resolve_model_directory,
)
from melwire_server.models.parakeet.utterance import Utterance
from melwire_server.models.parakeet.word_filter import WordFilter

BELLS_PATH = "librispeech-clean/1284-1180-0001.flac"
UNC_PATH = "librispeech-clean/1284-1180-0004.flac"


@pytest.fixture(scope="module")
def processor():
    return transformers.AutoProcessor.from_pretrained(resolve_model_directory(DEFAULT_MODEL))


@pytest.fixture(scope="module")
def compute_features(processor, data):
    """The reference front end, for samples or a path under dev/."""

    def run_processor(source):
        samples = source if isinstance(source, np.ndarray) else read_audio(data / "speech/dev" / source, 16000)
        inputs = processor(samples / np.float32(32768), sampling_rate=16000)
        return inputs.input_features[0, : inputs.attention_mask.sum()].numpy()

    return run_processor


def recognize_words(recognizer, utterances, **switches):
    config = CorrectionConfig(**switches)
    results = recognizer.recognize_batch(utterances, corrections=config)
    return [WordFilter(config).drop_non_speech(result.words, result.speech_log_odds) for result in results]


def recognize_text(recognizer, features, **hints):
    (words,) = recognize_words(recognizer, [Utterance(features=features, **hints)])
    return " ".join(word.text for word in words)


def test_encoder_and_text_match_transformers(recognizer, processor, compute_features):
    reference = transformers.ParakeetForTDT.from_pretrained(resolve_model_directory(DEFAULT_MODEL))
    features = compute_features(BELLS_PATH)
    inputs = torch.from_numpy(features)[None]
    with torch.inference_mode():
        expected = reference.encoder(inputs).last_hidden_state[0].numpy()
        tokens = reference.generate(inputs, max_new_tokens=500).sequences
    assert np.linalg.norm(recognizer.encode_features(features) - expected) < 0.2 * np.linalg.norm(expected)
    assert recognize_text(recognizer, features) == processor.batch_decode(tokens, skip_special_tokens=True)[0]


def test_results_do_not_depend_on_the_batch_or_on_other_threads(recognizer, compute_features):
    bells = compute_features(BELLS_PATH)
    unc = compute_features(UNC_PATH)
    utterances = [
        Utterance(features=unc, phrases=("Unc",)),
        Utterance(features=bells[:1]),
        Utterance(features=bells),
        Utterance(features=unc[:131] * 50),
        Utterance(features=bells[:257], language="de"),
    ]
    expected = [recognize_words(recognizer, [utterance])[0] for utterance in utterances]
    with ThreadPoolExecutor(2) as executor:
        in_order, in_reverse = executor.map(recognize_words, [recognizer] * 2, [utterances, utterances[::-1]])
    assert in_order == in_reverse[::-1] == expected


def test_results_do_not_depend_on_an_idle_worker(recognizer, compute_features):
    bells = compute_features(BELLS_PATH)
    with ThreadPoolExecutor(1) as executor:
        worker = SimpleNamespace(check_preemption=lambda: None, submit_to_idle_worker=executor.submit)
        for frame_counts in ([97], [333], [96, 96], [9, 200, 1], [100, 130]):
            batch = [bells[:frame_count] for frame_count in frame_counts]
            expected, _ = recognizer.encoder.encode_batch(batch)
            assert np.array_equal(recognizer.encoder.encode_batch(batch, None, worker)[0], expected)


@pytest.mark.parametrize("frame_count", [1, 8, 9, 99, 4000])
def test_words_are_ordered_and_inside_the_utterance(recognizer, compute_features, frame_count):
    features = np.tile(compute_features(BELLS_PATH), (6, 1))[:frame_count]
    (words,) = recognize_words(recognizer, [Utterance(features=features)])
    frames = [0, *(frame for word in words for frame in (word.start_frame, word.end_frame)), frame_count]
    assert frames == sorted(frames)
    assert all(word.start_frame < word.end_frame and 0 < word.confidence < 1 and " " not in word.text for word in words)
    assert len(words) >= frame_count // 50


def test_word_times_shift_with_the_speech(recognizer, compute_features):
    prefix = compute_features(BELLS_PATH)[:768]
    unc = compute_features(UNC_PATH)
    utterances = [Utterance(features=unc), Utterance(features=np.vstack([prefix, unc]))]
    original, shifted = recognize_words(recognizer, utterances)
    expected = [word.start_frame + len(prefix) for word in original[-5:]]
    assert [word.start_frame for word in shifted[-5:]] == pytest.approx(expected, abs=17)


def test_emission_steering_keeps_the_text_of_mid_sentence_fragments(recognizer, compute_features, data):
    recordings = read_manifest(data / "speech/dev/librispeech-clean/librispeech-clean.tsv")[::4]
    clips = [(item.text, samples) for item in recordings if len(samples := read_audio(item.path, 16000)) > 64000][:16]
    fragments = [Utterance(features=compute_features(samples[24000:52000])) for _, samples in clips]

    def count_correct_words(**switches):
        pairs = zip(clips, recognize_words(recognizer, fragments, **switches), strict=True)
        return [sum(word.text.upper() in reference.split() for word in words) for (reference, _), words in pairs]

    steered_counts = count_correct_words()
    unsteered_counts = count_correct_words(steer_emission=False)
    assert all(steered_counts) and not all(unsteered_counts) and sum(steered_counts) > sum(unsteered_counts)


def test_an_empty_batch_and_silence_give_no_words(recognizer):
    assert recognizer.recognize_batch([]) == []
    assert recognize_text(recognizer, np.zeros((300, 128), np.float32)) == ""


@pytest.mark.parametrize(
    "features",
    [np.zeros((0, 128)), np.zeros((4001, 128)), np.zeros((10, 80)), np.zeros(128), np.full((9, 128), np.nan)],
)
def test_invalid_features_are_rejected(recognizer, features):
    with pytest.raises(ValueError, match="features must"):
        recognize_text(recognizer, features)


def test_a_phrase_hint_replaces_its_homophone(recognizer, compute_features):
    features = compute_features(BELLS_PATH)
    unbiased_text = recognize_text(recognizer, features)
    assert "golden bells" in unbiased_text
    expected = unbiased_text.replace("golden bells", "Golden Belles")
    assert recognize_text(recognizer, features, phrases=("Golden Belles",)) == expected


def test_phrases_that_were_not_spoken_change_nothing(recognizer, compute_features):
    syllables = ["ka", "lo", "mir", "sten", "vu", "dra", "pel", "nov", "ti", "gar"]
    names = ("".join(parts).title() for parts in itertools.product(syllables, repeat=3))
    phrases = (*names, "", " ", "東京", "Hat")
    for features in map(compute_features, (BELLS_PATH, np.random.default_rng(0).normal(0, 100, 48000))):
        assert recognize_text(recognizer, features, phrases=phrases) == recognize_text(recognizer, features)


def test_a_language_hint_recovers_words_from_short_speech(recognizer, compute_features, data):
    recordings = read_manifest(data / "speech/dev/commonvoice-multi/commonvoice-multi.tsv")
    recordings = [recording for recording in recordings if recording.language in ("cs", "pl")]
    excerpts = [compute_features(read_audio(recording.path, 16000)[8000:28000]) for recording in recordings]

    def count_correct_words(is_hinted):
        utterances = [
            Utterance(features=features, language=recording.language if is_hinted else "")
            for features, recording in zip(excerpts, recordings, strict=True)
        ]
        return sum(
            word.text.lower().strip(".,?") in recording.text.lower().split()
            for words, recording in zip(recognize_words(recognizer, utterances), recordings, strict=True)
            for word in words
        )

    assert count_correct_words(is_hinted=True) > count_correct_words(is_hinted=False)


def test_a_language_hint_keeps_the_text_in_its_alphabet(recognizer, compute_features):
    features = compute_features(UNC_PATH)
    assert recognize_text(recognizer, features, language="en").startswith("When they were outside")
    texts = [recognize_text(recognizer, features, language=language) for language in ("uk", "ru", "bg", "el")]
    assert any(texts)
    assert not any(letter.isascii() and letter.isalpha() for letter in "".join(texts))


def test_the_error_for_an_unknown_language_lists_the_known_ones(recognizer):
    assert len(LANGUAGES) == 25
    with pytest.raises(ValueError, match=", ".join(LANGUAGES)):
        recognize_text(recognizer, np.zeros((8, 128), np.float32), language="ja")


def test_the_default_model_and_its_directory_have_the_pinned_weights_id(recognizer):
    assert recognizer.weights_id == DEFAULT_WEIGHTS_ID
    assert compute_weights_id(DEFAULT_MODEL) == DEFAULT_WEIGHTS_ID
    assert compute_weights_id(str(resolve_model_directory(DEFAULT_MODEL))) == DEFAULT_WEIGHTS_ID


@pytest.mark.usefixtures("recognizer")
def test_a_cached_start_needs_no_network_and_no_converter():
    script = """
import sys
def print_network_event(event, arguments):
    starts_downloader = event == "subprocess.Popen" and "hub_downloader.py" in str(arguments[1])
    if starts_downloader or event in ("socket.connect", "socket.getaddrinfo"):
        print(event)
sys.addaudithook(print_network_event)
from melwire_server.models.parakeet.recognizer import Recognizer
Recognizer()
print(*{"onnx", "torch"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
