import numpy as np
import pytest

from melwire_server.models.base import TimedWord
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.word_filter import WordFilter

WORD_FRAMES = 40


def create_words(text, *confidences):
    return [
        TimedWord(text=word, start_frame=index * WORD_FRAMES, end_frame=(index + 1) * WORD_FRAMES, confidence=value)
        for index, (word, value) in enumerate(zip(text.split(), confidences, strict=True))
    ]


def drop_trailing(words, speech_end_frame, ends_talkspurt, **switches):
    kept_words = WordFilter(CorrectionConfig(**switches)).drop_trailing_hallucinations(
        words, speech_end_frame=speech_end_frame, ends_talkspurt=ends_talkspurt
    )
    return " ".join(word.text for word in kept_words)


@pytest.mark.parametrize(
    ("text", "confidences", "speech_end_frame", "ends_talkspurt", "expected"),
    [
        ("turn left and", (0.9, 0.9, 0.6), 80, False, "turn left"),
        ("turn left and", (0.9, 0.9, 0.75), 80, False, "turn left and"),
        ("turn left and", (0.9, 0.9, 0.6), 111, False, "turn left"),
        ("turn left and", (0.9, 0.9, 0.6), 112, False, "turn left and"),
        ("turn left and", (0.1, 0.1, 0.1), 0, False, "turn"),
        ("turn left now.", (0.9, 0.9, 0.6), 80, True, "turn left now."),
        ("turn left now.", (0.9, 0.9, 0.5), 80, True, "turn left."),
        ("turn left, and", (0.9, 0.9, 0.6), 80, True, "turn left."),
        ("turn left,", (0.9, 0.9), 80, True, "turn left."),
        ("turn left,", (0.9, 0.9), 80, False, "turn left,"),
        ("turn left", (0.9, 0.9), 80, True, "turn left"),
        ("", (), 80, True, ""),
    ],
)
def test_low_confidence_words_at_the_end_of_speech_are_dropped(
    text, confidences, speech_end_frame, ends_talkspurt, expected
):
    assert drop_trailing(create_words(text, *confidences), speech_end_frame, ends_talkspurt) == expected


def test_trailing_rules_can_be_switched_off():
    words = create_words("turn left, and", 0.9, 0.9, 0.6)
    assert drop_trailing(words, 80, True, drop_trailing_hallucinations=False) == "turn left, and"
    assert drop_trailing(words, 80, True, fix_final_punctuation=False) == "turn left,"


@pytest.mark.parametrize(
    ("log_odds", "encoder_frame_count", "confidence", "is_kept"),
    [(2, 100, 0.5, True), (-2, 100, 0.5, False), (-2, 100, 0.99, True), (-1, 100, 0.5, False), (-1, 10, 0.5, True)],
)
def test_words_need_evidence_of_speech_that_grows_with_the_length(log_odds, encoder_frame_count, confidence, is_kept):
    words = create_words("Yeah.", confidence)
    speech_log_odds = np.full(encoder_frame_count, log_odds, np.float32)
    assert WordFilter(CorrectionConfig()).drop_non_speech(words, speech_log_odds) == (words if is_kept else [])
    assert WordFilter(CorrectionConfig(drop_non_speech=False)).drop_non_speech(words, speech_log_odds) == words


def test_one_clear_word_keeps_the_others():
    words = create_words("a b c", 0.5, 0.5, 0.5)
    speech_log_odds = np.full(100, -3, np.float32)
    speech_log_odds[:5] = 2
    assert WordFilter(CorrectionConfig()).drop_non_speech(words, speech_log_odds) == words


def test_without_a_probe_no_word_is_dropped_as_non_speech():
    words = create_words("Yeah.", 0.1)
    assert WordFilter(CorrectionConfig()).drop_non_speech(words, None) == words


@pytest.mark.parametrize(("word_count", "confidence", "is_kept"), [(4, 0.5, False), (3, 0.5, True), (4, 0.6, True)])
def test_a_long_partial_of_low_confidence_is_dropped(word_count, confidence, is_kept):
    words = create_words("word " * word_count, *[confidence] * word_count)
    assert WordFilter(CorrectionConfig()).drop_hallucinated_partial(words) == (words if is_kept else [])
