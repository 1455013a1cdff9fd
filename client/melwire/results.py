"""Recognition results. Times are seconds from the start of the audio."""

from dataclasses import dataclass

# The message for each warning code.
WARNINGS = {
    "cut_short": "the file was cut short; only the audio that it contains was used",
    "damaged": "part of the file is damaged and was skipped, so words may be wrong or missing",
    "multiple_tracks": "the file has several audio tracks; the default one was used (--track selects another)",
    "packets_lost": "some packets were lost or damaged, so words may be wrong or missing",
    "very_quiet": "the speech is quieter than the profile was trained for",
    "low_confidence": "recognition confidence is low: the audio may be noisy, or in an unsupported language",
    "no_speech": "the audio is not silent, but no speech was recognized",
}


@dataclass(frozen=True, slots=True)
class Word:
    """One word, with its punctuation.

    `confidence` is from 0 to 1. `channel` is the index of its audio channel, or None unless channels were split.
    """

    word: str
    start: float
    end: float
    confidence: float
    channel: int | None = None

    @property
    def ends_sentence(self) -> bool:
        text = self.word.rstrip("\"'”»)")
        is_abbreviation = len(text) <= 4 and text.istitle()  # such as "Dr."
        return text.endswith((".", "?", "!")) and not is_abbreviation


@dataclass(frozen=True, slots=True)
class Event:
    """A streaming result: a final, which is delivered once, or a partial, which the next event replaces.

    Only a final has `words`. `warnings` are keys of `WARNINGS`. `deferred` marks live speech that was recognized at
    file priority, because the server was at capacity or because the speech was a backlog.
    """

    is_final: bool
    text: str
    start: float
    end: float
    words: tuple[Word, ...] = ()
    warnings: tuple[str, ...] = ()
    deferred: bool = False


@dataclass(frozen=True, slots=True)
class Transcript:
    """The result for a whole recording. `segments` are its finals, in order of start time."""

    segments: tuple[Event, ...]
    duration: float
    profile: str
    payload_bytes: int
    warnings: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def words(self) -> tuple[Word, ...]:
        """In order of start time. The words of overlapping channels are interleaved, unlike those in `text`."""
        words = tuple(word for segment in self.segments for word in segment.words)
        is_split = bool(words) and words[0].channel is not None
        return tuple(sorted(words, key=lambda word: word.start)) if is_split else words
