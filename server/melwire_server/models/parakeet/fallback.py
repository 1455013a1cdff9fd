"""The retry loop: decodes a segment again, in another form, when its first hypothesis shows a known fault.

Each strategy is a generator that yields the utterances that it needs decoded. The segments of a batch run in lockstep,
so all their retries of one round share one pass over the weights.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from melwire.arrays import Floats
from melwire.profiles import Profile
from melwire_server.models.base import Segment, TimedWord
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.decoding.words import MIN_RELIABLE_CONFIDENCE, compute_mean_confidence
from melwire_server.models.parakeet.feature_adapter import FeatureAdapter, normalize_features
from melwire_server.models.parakeet.lockstep import Batched, gather_generators, run_in_lockstep
from melwire_server.models.parakeet.network.subsampling import SUBSAMPLING_FACTOR
from melwire_server.models.parakeet.padding import Padding, choose_padding, pad_features
from melwire_server.models.parakeet.speech_probe import compute_speech_mask, contains_speech, get_encoder_frames
from melwire_server.models.parakeet.utterance import RecognitionResult, Utterance
from melwire_server.models.parakeet.word_filter import WordFilter

RETRY_PADDING_FRAMES = (32, 6)  # on each side, for a second and a third attempt
MIN_DELETION_ENCODER_FRAMES = 18  # a pause between words also passes for speech, for up to a second
CONTEXT_RETRY_CONFIDENCE = 0.85  # a segment with a lower mean confidence is decoded again after its context
WORD_START_TOLERANCE_FRAMES = 25  # by which two hypotheses may differ on the start of one word

type Strategy = Batched[Utterance, RecognitionResult, list[TimedWord]]  # returns words in stream frames


@dataclass(frozen=True, kw_only=True, eq=False)
class _Attempt:
    """One input to the network. `features` are normalized and unpadded, and begin at stream frame `start_frame`."""

    segment: Segment
    start_frame: int
    features: Floats
    padding: Padding

    def build_utterance(self) -> Utterance:
        features = pad_features(self.features, self.padding)
        return Utterance(features=features, phrases=self.segment.phrases, language=self.segment.language)

    def remove_padding_offset(self, utterance_frame: int) -> int:
        """The nearest row of `features`."""
        return min(max(utterance_frame - self.padding.leading_frames, 0), len(self.features) - 1)

    def convert_to_stream_frames(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        return [
            replace(
                word,
                start_frame=self.start_frame + self.remove_padding_offset(word.start_frame),
                end_frame=self.start_frame + self.remove_padding_offset(word.end_frame),
            )
            for word in words
        ]

    def replace_padding(self, frame_count: int) -> Self:
        return replace(self, padding=Padding(leading_frames=frame_count, trailing_frames=frame_count))


class FallbackDecoder:
    def __init__(self, adapters: Mapping[Profile, FeatureAdapter], config: CorrectionConfig) -> None:
        self._adapters = adapters
        self._config = config
        self._word_filter = WordFilter(config)

    def decode_segments(
        self, segments: Sequence[Segment], recognize_batch: Callable[[list[Utterance]], list[RecognitionResult]]
    ) -> list[list[TimedWord]]:
        """The words of each segment, in stream frames. They do not depend on the other segments."""
        return run_in_lockstep([self._decode_segment(segment) for segment in segments], recognize_batch)

    def _decode_segment(self, segment: Segment) -> Strategy:
        features = self._adapters[segment.profile](segment.frames)
        attempt = self._create_attempt(segment, segment.start_frame, features)
        result = yield from self._recognize_attempt(attempt)
        if segment.is_partial:
            return self._word_filter.drop_hallucinated_partial(attempt.convert_to_stream_frames(result.words))
        words = yield from self._retry_deletions(attempt, result)
        has_speech = result.speech_log_odds is not None and contains_speech(result.speech_log_odds)
        if self._config.retry_empty and has_speech and not words:
            words = yield from self._retry_with_padding(attempt)
        if self._config.retry_with_context and words and compute_mean_confidence(words) < CONTEXT_RETRY_CONFIDENCE:
            words = yield from self._retry_with_context(segment, words)
        return words

    def _create_attempt(self, segment: Segment, start_frame: int, features: Floats) -> _Attempt:
        padding = choose_padding(features) if self._config.pad_edges else Padding()
        return _Attempt(segment=segment, start_frame=start_frame, features=features, padding=padding)

    def _recognize_attempt(self, attempt: _Attempt) -> Batched[Utterance, RecognitionResult, RecognitionResult]:
        (result,) = yield [attempt.build_utterance()]
        return replace(result, words=self._word_filter.drop_non_speech(result.words, result.speech_log_odds))

    def _decode_attempt(self, attempt: _Attempt) -> Strategy:
        result = yield from self._recognize_attempt(attempt)
        return (yield from self._retry_deletions(attempt, result))

    def _retry_deletions(self, attempt: _Attempt, result: RecognitionResult) -> Strategy:
        """The model may delete a whole sentence, mostly after a change of speaker, but not when it gets that alone."""
        words = attempt.convert_to_stream_frames(result.words)
        if not self._config.retry_deletions:
            return words
        retries = []
        for deletion in find_deletions(result):
            start = attempt.remove_padding_offset(deletion.start)
            stop = max(deletion.stop - attempt.padding.leading_frames, start + 1)
            features = normalize_features(attempt.features[start:stop])
            if len(features) < len(attempt.features):  # this bounds the recursion
                retry = self._create_attempt(attempt.segment, attempt.start_frame + start, features)
                retries.append(self._decode_attempt(retry))
        for recovered_words in (yield from gather_generators(retries)):
            if compute_mean_confidence(recovered_words) >= MIN_RELIABLE_CONFIDENCE:
                words += recovered_words
        return sorted(words, key=lambda word: word.start_frame)

    def _retry_with_padding(self, attempt: _Attempt) -> Strategy:
        """An empty hypothesis for speech often becomes non-empty with different padding."""
        for frame_count in RETRY_PADDING_FRAMES:
            if words := (yield from self._decode_attempt(attempt.replace_padding(frame_count))):
                return words
        return []

    def _retry_with_context(self, segment: Segment, words: list[TimedWord]) -> Strategy:
        """`segment.context` is added only on retry: on the first pass, a transient can repeat the previous word."""
        if segment.context is None:
            return words
        features = self._adapters[segment.profile](np.concatenate([segment.context, segment.frames]))
        attempt = self._create_attempt(segment, segment.start_frame - len(segment.context), features)
        retry_words = yield from self._decode_attempt(attempt)
        context_end_frame = words[0].start_frame - WORD_START_TOLERANCE_FRAMES
        retry_words = [word for word in retry_words if word.start_frame > context_end_frame]
        return max(words, retry_words, key=compute_mean_confidence)


def find_deletions(result: RecognitionResult) -> list[range]:
    """The utterance frames before, between and after the words that the speech probe classifies as speech."""
    if not result.words or result.speech_log_odds is None:
        return []
    is_speech = compute_speech_mask(result.speech_log_odds)
    word_spans = [get_encoder_frames(word) for word in result.words]
    gap_starts = [0, *(span.stop for span in word_spans)]
    gap_stops = [*(span.start for span in word_spans), len(is_speech)]
    return [
        range(start * SUBSAMPLING_FACTOR, stop * SUBSAMPLING_FACTOR)
        for start, stop in zip(gap_starts, gap_stops, strict=True)
        if is_speech[start:stop].sum() >= MIN_DELETION_ENCODER_FRAMES
    ]
