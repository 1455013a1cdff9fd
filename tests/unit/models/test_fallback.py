"""The retry loop, against a scripted network that identifies each utterance by its frame count."""

import numpy as np
import pytest

from melwire_server.models.base import Segment, TimedWord
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.fallback import FallbackDecoder
from melwire_server.models.parakeet.feature_adapter import normalize_features
from melwire_server.models.parakeet.utterance import RecognitionResult

PROFILE = "stub"
START_FRAME = 1000
HALLUCINATION = [(word, 8 * index, 8 * index + 8, 0.3) for index, word in enumerate("abcd")]


def create_segment(frame_count, **options):
    frames = np.random.default_rng(0).normal(size=(frame_count, 4)).astype(np.float32)
    return Segment(profile=PROFILE, start_frame=START_FRAME, frames=frames, **options)


def decode_segments(segments, script, *, log_odds=3.0, **switches):
    """`script` maps a frame count to its words. Returns each segment's words, and the frame counts of each batch."""
    batches = []

    def recognize_utterance(utterance):
        frame_count = len(utterance.features)
        words = [
            TimedWord(text=text, start_frame=start, end_frame=end, confidence=confidence)
            for text, start, end, confidence in script.get(frame_count, [])
        ]
        speech_log_odds = None if log_odds is None else np.full(-(-frame_count // 8), log_odds, np.float32)
        return RecognitionResult(words=words, speech_log_odds=speech_log_odds)

    def recognize_batch(utterances):
        batches.append([len(utterance.features) for utterance in utterances])
        return list(map(recognize_utterance, utterances))

    decoder = FallbackDecoder({PROFILE: normalize_features}, CorrectionConfig(**{"pad_edges": False, **switches}))
    hypotheses = decoder.decode_segments(segments, recognize_batch)
    return [[(word.text, word.start_frame, word.end_frame) for word in words] for words in hypotheses], batches


def test_an_empty_batch_needs_no_pass():
    assert decode_segments([], {}) == ([], [])


def test_a_confident_hypothesis_takes_one_pass_and_is_timed_in_stream_frames():
    assert decode_segments([create_segment(100)], {100: [("yes", 8, 40, 0.9)]}) == ([[("yes", 1008, 1040)]], [[100]])


def test_word_times_exclude_the_padding_and_stay_inside_the_segment():
    script = {132: [("a", 8, 40, 0.9), ("b", 40, 132, 0.9)]}
    hypotheses, _ = decode_segments([create_segment(100)], script, pad_edges=True)
    assert hypotheses == [[("a", 1000, 1024), ("b", 1024, 1099)]]


def test_speech_with_no_words_is_retried_with_two_other_paddings():
    expected = ([[("yes", 1002, 1034)]], [[100], [164], [112]])
    assert decode_segments([create_segment(100)], {112: [("yes", 8, 40, 0.9)]}) == expected


@pytest.mark.parametrize("options", [{"log_odds": -3.0}, {"log_odds": None}, {"retry_empty": False}])
def test_no_words_are_accepted_without_evidence_of_speech(options):
    assert decode_segments([create_segment(100)], {}, **options) == ([[]], [[100]])


def test_a_low_confidence_hypothesis_with_no_context_takes_one_pass():
    (words,), batches = decode_segments([create_segment(100)], {100: HALLUCINATION})
    assert len(words) == len(HALLUCINATION)
    assert batches == [[100]]


def test_a_partial_is_never_retried():
    segments = [create_segment(frame_count, is_partial=True) for frame_count in (100, 101)]
    assert decode_segments(segments, {100: HALLUCINATION}) == ([[], []], [[100, 101]])


@pytest.mark.parametrize(("confidence", "recovered"), [(0.7, [("b", 1088, 1280)]), (0.69, [])])
def test_a_deletion_is_decoded_alone_and_kept_if_it_is_reliable(confidence, recovered):
    script = {400: [("a", 0, 80, 0.9), ("c", 320, 400, 0.9)], 240: [("b", 8, 200, confidence)]}
    expected = [("a", 1000, 1080), *recovered, ("c", 1320, 1399)]
    assert decode_segments([create_segment(400)], script) == ([expected], [[400], [240]])


def test_deletions_inside_a_deletion_are_recovered():
    script = {800: [("a", 0, 80, 0.9)], 720: [("b", 0, 400, 0.9)], 320: [("c", 0, 300, 0.9)]}
    expected = [("a", 1000, 1080), ("b", 1080, 1480), ("c", 1480, 1780)]
    assert decode_segments([create_segment(800)], script) == ([expected], [[800], [720], [320]])


@pytest.mark.parametrize(
    ("confidence", "expected"),
    [(0.84, ([[("light", 1008, 1040)]], [[100], [150]])), (0.85, ([[("lie", 1008, 1040)]], [[100]]))],
)
def test_low_confidence_is_retried_after_the_context_whose_words_are_dropped(confidence, expected):
    segment = create_segment(100, context=create_segment(50).frames)
    script = {100: [("lie", 8, 40, confidence)], 150: [("the", 16, 48, 0.99), ("light", 58, 90, 0.95)]}
    assert decode_segments([segment], script) == expected


def test_all_retries_of_a_round_share_one_batch_and_change_no_result():
    segments = [
        create_segment(100),  # no words
        create_segment(101),  # confident
        create_segment(600),  # two deletions
        create_segment(102, context=create_segment(50).frames),
    ]
    script = {
        112: [("one", 8, 40, 0.9)],
        101: [("two", 8, 40, 0.9)],
        600: [("four", 200, 280, 0.9)],
        200: [("three", 8, 192, 0.9)],
        320: [("five", 8, 312, 0.9)],
        102: [("sick", 8, 40, 0.5)],
        152: [("six", 58, 90, 0.9)],
    }
    hypotheses, batches = decode_segments(segments, script)
    assert batches == [[100, 101, 600, 102], [164, 200, 320, 152], [112]]
    assert [text for words in hypotheses for text, _, _ in words] == ["one", "two", "three", "four", "five", "six"]
    assert hypotheses == [decode_segments([segment], script)[0][0] for segment in segments]
