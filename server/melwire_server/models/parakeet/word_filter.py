"""Drops the words that the model hallucinates: for noise, for half-spoken sentences, and after the end of speech."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from melwire.arrays import Floats
from melwire_server.models.base import TimedWord
from melwire_server.models.parakeet.corrections import CorrectionConfig
from melwire_server.models.parakeet.decoding.words import compute_mean_confidence
from melwire_server.models.parakeet.speech_probe import CONFIDENT_LOG_ODDS, get_encoder_frames

LONG_SOUND_ENCODER_FRAMES = 60

MIN_HALLUCINATION_WORDS = 4
MAX_HALLUCINATION_CONFIDENCE = 0.55  # the mean over the words

# A real last word starts before this window at the end of speech, or has at least this confidence.
TRAILING_WINDOW_FRAMES = 32
MIN_TRAILING_CONFIDENCE = 0.75
MIN_SENTENCE_END_CONFIDENCE = 0.5


@dataclass(frozen=True)
class WordFilter:
    config: CorrectionConfig

    def drop_non_speech(self, words: Sequence[TimedWord], speech_log_odds: Floats | None) -> list[TimedWord]:
        """Keep all `words` if one is clearly speech or most are plausible, and otherwise none.

        A word's score adds the log odds of the speech probe and of its confidence. A long sound has many chances to
        pass for a word, and needs even odds. A shorter one needs less, in proportion to its length.
        """
        if not (self.config.drop_non_speech and words) or speech_log_odds is None:
            return list(words)
        scores = [
            speech_log_odds[get_encoder_frames(word)].mean() + np.log(word.confidence / (1 - word.confidence))
            for word in words
        ]
        min_median_score = min(np.log(len(speech_log_odds) / LONG_SOUND_ENCODER_FRAMES), 0)
        return list(words) if max(scores) > CONFIDENT_LOG_ODDS or np.median(scores) > min_median_score else []

    def drop_hallucinated_partial(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        """For speech that it cannot decode yet, the model may hallucinate a common sentence, with low confidence."""
        is_hallucinated = (
            len(words) >= MIN_HALLUCINATION_WORDS and compute_mean_confidence(words) < MAX_HALLUCINATION_CONFIDENCE
        )
        return [] if self.config.drop_hallucinated_partials and is_hallucinated else list(words)

    def drop_trailing_hallucinations(
        self, words: Sequence[TimedWord], *, speech_end_frame: int, ends_talkspurt: bool
    ) -> list[TimedWord]:
        """After the end of speech, the model may emit the words that it predicts next, or a comma before them."""
        kept_words = list(words)
        while self.config.drop_trailing_hallucinations and _is_last_word_hallucinated(
            kept_words, speech_end_frame=speech_end_frame, ends_talkspurt=ends_talkspurt
        ):
            kept_words.pop()
        if self.config.fix_final_punctuation and ends_talkspurt and kept_words:
            last_text = kept_words[-1].text
            if last_text.endswith(",") or (len(kept_words) < len(words) and last_text[-1].isalnum()):
                kept_words[-1] = replace(kept_words[-1], text=last_text.removesuffix(",") + ".")
        return kept_words


def _is_last_word_hallucinated(words: Sequence[TimedWord], *, speech_end_frame: int, ends_talkspurt: bool) -> bool:
    if len(words) < 2:
        return False
    previous_word, last_word = words[-2:]
    if last_word.start_frame <= speech_end_frame - TRAILING_WINDOW_FRAMES:
        return False
    # A talkspurt mostly ends with its sentence, so a word that is more likely right than wrong stays there, unless it
    # would open a new clause.
    if ends_talkspurt and previous_word.text[-1].isalnum():
        return last_word.confidence <= MIN_SENTENCE_END_CONFIDENCE
    return last_word.confidence < MIN_TRAILING_CONFIDENCE
