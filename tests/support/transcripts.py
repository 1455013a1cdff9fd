"""Builds results without a recognizer."""

from melwire.results import Event, Transcript, Word


def build_words(text, start=0.0, word_seconds=0.3, confidence=1.0):
    return [
        Word(word, start + index * word_seconds, start + (index + 1) * word_seconds, confidence)
        for index, word in enumerate(text.split())
    ]


def build_transcript(*segments, duration=9000, warnings=()):
    """Each segment is a list of words."""
    finals = (
        Event(True, " ".join(word.word for word in words), words[0].start, words[-1].end, tuple(words))
        for words in segments
    )
    return Transcript(tuple(finals), duration, "pcm", 0, warnings)
