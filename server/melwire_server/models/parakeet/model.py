"""Parakeet as a `Model`: segments of decoded frames in, words out."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from melwire.profiles import Profile
from melwire_server.kernels.dot_products import USES_INT16_PAIRS
from melwire_server.models.base import Segment, SegmentResult, TimedWord, WorkerContext
from melwire_server.models.parakeet.corrections import DEFAULT_CORRECTIONS, CorrectionConfig
from melwire_server.models.parakeet.decoding.languages import LANGUAGES
from melwire_server.models.parakeet.decoding.words import MIN_RELIABLE_CONFIDENCE, compute_mean_confidence
from melwire_server.models.parakeet.fallback import FallbackDecoder
from melwire_server.models.parakeet.feature_adapter import FeatureAdapter, load_adapters
from melwire_server.models.parakeet.recognizer import Recognizer
from melwire_server.models.parakeet.word_filter import WordFilter

WARM_UP_FRAMES = 32  # a whole number of blocks in every profile
MIN_PEAK_LEVEL_DB = 25  # the feature adapters were trained down to 50 dB below the nominal level


class ParakeetModel:
    languages: Sequence[str] = LANGUAGES
    max_segment_frames = 2800
    initial_rtfx = 11.0 if USES_INT16_PAIRS else 25.0

    def __init__(
        self,
        recognizer: Recognizer,
        adapters: Mapping[Profile, FeatureAdapter],
        corrections: CorrectionConfig = DEFAULT_CORRECTIONS,
    ) -> None:
        self.profiles: Sequence[Profile] = list(adapters)
        self._recognizer = recognizer
        self._corrections = corrections
        self._fallback_decoder = FallbackDecoder(adapters, corrections)
        self._word_filter = WordFilter(corrections)

    @classmethod
    def from_checkpoint(cls, name: str, cache_directory: Path | None, table_paths: Sequence[Path]) -> Self:
        recognizer = Recognizer(name, cache_directory)
        adapters = load_adapters(table_paths, recognizer.weights_id)
        for profile, adapter in adapters.items():  # warm up, so that no stream waits for numba
            adapter(profile.decode(bytes(profile.count_bytes(WARM_UP_FRAMES))))
        return cls(recognizer, adapters)

    def recognize_batch(self, segments: Sequence[Segment], worker: WorkerContext) -> list[SegmentResult]:
        recognize_utterances = partial(self._recognizer.recognize_batch, worker=worker, corrections=self._corrections)
        hypotheses = self._fallback_decoder.decode_segments(segments, recognize_utterances)
        return [
            SegmentResult(words=words, warnings=() if segment.is_partial else _collect_warnings(segment, words))
            for segment, words in zip(segments, hypotheses, strict=True)
        ]

    def filter_words(
        self, words: Sequence[TimedWord], *, speech_end_frame: int, ends_talkspurt: bool
    ) -> list[TimedWord]:
        return self._word_filter.drop_trailing_hallucinations(
            words, speech_end_frame=speech_end_frame, ends_talkspurt=ends_talkspurt
        )


def _collect_warnings(segment: Segment, words: Sequence[TimedWord]) -> tuple[str, ...]:
    conditions = {
        "no_speech": not words,
        "very_quiet": segment.profile.compute_band_levels(segment.frames).max() < MIN_PEAK_LEVEL_DB,
        "low_confidence": bool(words) and compute_mean_confidence(words) < MIN_RELIABLE_CONFIDENCE,
    }
    return tuple(warning for warning, applies in conditions.items() if applies)
