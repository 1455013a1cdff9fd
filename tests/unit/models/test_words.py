"""Tokens to words."""

from melwire_server.models.parakeet.decoding.decoder import Emission
from melwire_server.models.parakeet.decoding.words import assemble_words


def assemble_tokens(*tokens, frame_count=1000):
    emissions = [Emission(text, frame_index, duration, 0.9) for text, frame_index, duration in tokens]
    return [(word.text, word.start_frame, word.end_frame) for word in assemble_words(emissions, frame_count)]


def test_punctuation_joins_a_word_and_does_not_change_its_times():
    tokens = (" ", 0, 0), ("¿", 0, 1), ("Qu", 2, 1), ("é", 3, 2), (" ", 9, 0), ("?", 9, 4), (" No", 20, 1), (".", 30, 1)
    assert assemble_tokens(*tokens) == [("¿Qué?", 16, 40), ("No.", 160, 168)]


def test_control_tokens_and_isolated_punctuation_are_not_words():
    assert assemble_tokens((".", 0, 1), (" ", 1, 0), ("", 1, 1)) == []


def test_words_in_one_encoder_frame_do_not_overlap():
    assert assemble_tokens((" a", 1, 0), (" b", 1, 4), frame_count=20) == [("a", 7, 8), ("b", 8, 20)]


def test_confidence_falls_with_any_improbable_token():
    maximal, high, low = (
        assemble_words([Emission(" a", 0, 1, 1.0), Emission("b", 1, 1, probability)], 100)[0].confidence
        for probability in (1.00001, 0.99, 0.3)
    )
    assert 1 > maximal > high > 0.9 > 0.5 > low > 0
