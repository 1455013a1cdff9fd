"""Protocol constants, and conversions to and from the messages of proto/, for both the client and the server."""

from collections.abc import Iterable

from melwire.arrays import FRAMES_PER_SECOND
from melwire.profiles import Profile
from melwire.results import Event, Word
from melwire.v1 import speech_pb2 as pb

GRPC_SERVICE = "melwire.v1.Speech"
GRPC_METHOD = "Recognise"
WEBSOCKET_PATH = "/v1/stream"
MAX_MESSAGE_BYTES = 1 << 20
MIN_PAUSE_MS = 100
MAX_PAUSE_MS = 5000
CONFIDENCE_DECIMALS = 3


def build_offer(profile: Profile) -> pb.Offer:
    return pb.Offer(profile=profile.name, rate_hz=profile.rate, fingerprint=profile.fingerprint)


def build_frames_message(first_frame: int, payload: bytes) -> pb.ClientMessage:
    return pb.ClientMessage(frames=pb.Frames(first_frame=first_frame, payload=payload))


def build_gap_message(frame: int) -> pb.ClientMessage:
    return pb.ClientMessage(gap=pb.Gap(from_frame=frame))


def _serialize_word(word: Word) -> pb.Word:
    start_frame = round(word.start * FRAMES_PER_SECOND)
    end_frame = round(word.end * FRAMES_PER_SECOND)
    return pb.Word(text=word.word, start_frame=start_frame, frames=end_frame - start_frame, confidence=word.confidence)


def serialize_words(words: Iterable[Word]) -> list[pb.Word]:
    return [_serialize_word(word) for word in words]


def _convert_span_to_seconds(span: pb.Word | pb.Partial) -> tuple[float, float]:
    return span.start_frame / FRAMES_PER_SECOND, (span.start_frame + span.frames) / FRAMES_PER_SECOND


def _parse_word(word: pb.Word) -> Word:
    start, end = _convert_span_to_seconds(word)
    return Word(word=word.text, start=start, end=end, confidence=round(word.confidence, CONFIDENCE_DECIMALS))


def parse_partial(partial: pb.Partial) -> Event:
    start, end = _convert_span_to_seconds(partial)
    return Event(is_final=False, text=partial.text, start=start, end=end)


def parse_final(commit: pb.Commit) -> Event | None:
    """Return the final that `commit` carries, or None if it has no words."""
    words = tuple(map(_parse_word, commit.words))
    if not words:
        return None
    return Event(
        is_final=True,
        text=" ".join(word.word for word in words),
        start=words[0].start,
        end=words[-1].end,
        words=words,
        warnings=tuple(commit.warnings),
        deferred=commit.deferred,
    )
