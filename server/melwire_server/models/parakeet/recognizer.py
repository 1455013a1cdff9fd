"""One pass from features to words: the encoder with its probe and steering, and then the search."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import platformdirs

from melwire.arrays import Floats
from melwire.errors import ModelError
from melwire_server.defaults import DEFAULT_MODEL
from melwire_server.kernels.float_ops import Indices
from melwire_server.models.base import WorkerContext
from melwire_server.models.parakeet.activation_steering import (
    EMISSION_BLOCKS,
    MIN_STEERED_ENCODER_FRAMES,
    load_emission_vector,
    load_language_vectors,
)
from melwire_server.models.parakeet.corrections import DEFAULT_CORRECTIONS, CorrectionConfig
from melwire_server.models.parakeet.decoding.decoder import Decoder, Hypothesis
from melwire_server.models.parakeet.decoding.languages import find_language_tokens
from melwire_server.models.parakeet.decoding.phrases import PhraseBiaser
from melwire_server.models.parakeet.decoding.search import GreedySearch, run_searches
from melwire_server.models.parakeet.decoding.vocabulary import Vocabulary
from melwire_server.models.parakeet.decoding.words import assemble_words
from melwire_server.models.parakeet.loading.assets import log_skipped_assets
from melwire_server.models.parakeet.loading.cache import get_converted_model
from melwire_server.models.parakeet.loading.checkpoint import (
    TOKENIZER_FILENAME,
    compute_weights_id,
    resolve_model_directory,
    summarize_error,
)
from melwire_server.models.parakeet.network.encoder import Encoder
from melwire_server.models.parakeet.network.subsampling import MEL_CHANNELS
from melwire_server.models.parakeet.network.transducer import Transducer
from melwire_server.models.parakeet.network.weights import Weights
from melwire_server.models.parakeet.speech_probe import PROBE_BLOCKS, SpeechProbe, compute_speech_mask
from melwire_server.models.parakeet.utterance import RecognitionResult, Utterance

MAX_CACHED_PHRASE_LISTS = 64


@dataclass(slots=True, kw_only=True)
class _EncoderTrace:
    """What the hook after each encoder block has recorded for one utterance."""

    probe_inputs: list[Floats] = field(default_factory=list)
    speech_log_odds: Floats | None = None
    is_steered: bool = False
    block_outputs: dict[int, Floats] = field(default_factory=dict)


class Recognizer:
    """The loaded network. Threads may share it: each call uses one core, mostly without the GIL.

    `model` is a Hugging Face name or a directory. It is converted into `cache_directory` on first use.
    """

    def __init__(self, model: str = DEFAULT_MODEL, cache_directory: Path | None = None) -> None:
        checkpoint_directory = resolve_model_directory(model)
        self.weights_id = compute_weights_id(str(checkpoint_directory))
        cache_directory = cache_directory or platformdirs.user_cache_path("melwire")
        directory = get_converted_model(checkpoint_directory, self.weights_id, cache_directory)
        try:
            weights = Weights(directory)
            self.encoder = Encoder(weights)
            vocabulary = Vocabulary(directory / TOKENIZER_FILENAME, weights.config["vocab_size"])
            self._decoder = Decoder(Transducer(weights), vocabulary)
        except (OSError, EOFError, LookupError, ValueError) as error:
            cause = summarize_error(error)
            raise ModelError(f"cannot load {directory} (delete it to convert again): {cause}") from error
        log_skipped_assets(self.weights_id)
        self.speech_probe = SpeechProbe.load_shipped(self.weights_id)
        self._language_vectors = load_language_vectors(self.weights_id)
        self._emission_vector = load_emission_vector(self.weights_id)
        self._get_language_tokens = functools.cache(lambda language: find_language_tokens(language, vocabulary))
        self._get_phrase_biaser = functools.lru_cache(MAX_CACHED_PHRASE_LISTS)(PhraseBiaser)
        # Warm up, so that no caller waits for numba.
        self.recognize_batch([Utterance(features=np.zeros((1, MEL_CHANNELS), np.float32))])

    def encode_features(self, features: Floats) -> Floats:
        """The encoder's output with no steering, float32 (frames / 8 rounded up, hidden size)."""
        return self.encoder.encode_batch([features])[0]

    def recognize_batch(
        self,
        utterances: Sequence[Utterance],
        worker: WorkerContext | None = None,
        *,
        corrections: CorrectionConfig = DEFAULT_CORRECTIONS,
        captured_blocks: Collection[int] = (),
    ) -> list[RecognitionResult]:
        """One result for each utterance, independent of the rest of the batch.

        Of `corrections`, only the steering applies here. The outputs of `captured_blocks` are returned, for training.
        """
        if not utterances:
            return []
        traces = [_EncoderTrace() for _ in utterances]

        def process_block_output(block_index: int, batch_hidden: Floats, bounds: Indices) -> None:
            for utterance, trace, hidden in zip(utterances, traces, np.split(batch_hidden, bounds[1:-1]), strict=True):
                if block_index in captured_blocks:
                    trace.block_outputs[block_index] = hidden.copy()
                self._run_probe(block_index, hidden, trace)
                if corrections.steer_language and (vector := self._language_vectors.get(utterance.language)):
                    trace.is_steered |= vector.apply(block_index, hidden)
                if corrections.steer_emission:
                    trace.is_steered |= self._steer_emission(block_index, hidden, trace.speech_log_odds)

        features = [utterance.features for utterance in utterances]
        encoded, bounds = self.encoder.encode_batch(features, process_block_output, worker)
        encoder_frames = np.split(self._decoder.transducer.project_frames(encoded), bounds[1:-1])
        searches = list(map(self._create_search, utterances, encoder_frames, strict=True))
        run_searches(self._decoder, searches)
        return [
            RecognitionResult(
                words=assemble_words(search.hypothesis.emissions, len(utterance.features)),
                speech_log_odds=trace.speech_log_odds,
                is_steered=trace.is_steered,
                block_outputs=trace.block_outputs,
            )
            for utterance, trace, search in zip(utterances, traces, searches, strict=True)
        ]

    def _run_probe(self, block_index: int, hidden: Floats, trace: _EncoderTrace) -> None:
        if self.speech_probe and block_index in PROBE_BLOCKS:
            trace.probe_inputs.append(hidden.copy())
            if block_index == PROBE_BLOCKS[-1]:
                trace.speech_log_odds = self.speech_probe.compute_log_odds(np.stack(trace.probe_inputs))

    def _steer_emission(self, block_index: int, hidden: Floats, speech_log_odds: Floats | None) -> bool:
        if self._emission_vector is None or speech_log_odds is None or block_index not in EMISSION_BLOCKS:
            return False
        is_speech = compute_speech_mask(speech_log_odds)
        if is_speech.sum() < MIN_STEERED_ENCODER_FRAMES:
            return False
        return self._emission_vector.apply(block_index, hidden, is_speech)

    def _create_search(self, utterance: Utterance, encoder_frames: Floats) -> GreedySearch:
        return GreedySearch(
            hypothesis=Hypothesis(encoder_frames, self._decoder.transducer.initial_state),
            phrase_biaser=self._get_phrase_biaser(utterance.phrases) if utterance.phrases else None,
            allowed_tokens=self._get_language_tokens(utterance.language) if utterance.language else None,
        )
