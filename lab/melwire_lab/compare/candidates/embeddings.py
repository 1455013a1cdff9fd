"""Embeddings from frozen networks: the recognizer's encoder, or a user's ONNX model."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.errors import ModelError
from melwire_lab.compare.candidates.base import INT16_FULL_SCALE, Candidate, CandidateFactory, compute_float32_bit_rate
from melwire_server import defaults
from melwire_server.models.parakeet.feature_adapter import NATIVE_RATE_HZ, compute_native_features
from melwire_server.models.parakeet.loading.checkpoint import summarize_error
from melwire_server.models.parakeet.network.subsampling import MAX_FRAMES, SUBSAMPLING_FACTOR
from melwire_server.models.parakeet.recognizer import Recognizer


@cache
def _load_recognizer() -> Recognizer:
    return Recognizer(os.environ.get("MELWIRE_MODEL") or defaults.DEFAULT_MODEL)


def _compute_encoder_output(samples: Samples) -> Floats:
    features = compute_native_features(NATIVE_RATE_HZ, samples)
    chunks = np.array_split(features, -(-len(features) // MAX_FRAMES))
    return np.concatenate([_load_recognizer().encode_features(chunk) for chunk in chunks])


def _create_encoder_candidate(_task_rate: int) -> Candidate:
    # This also loads the model, so that a failure is raised before training starts.
    channels = _compute_encoder_output(np.zeros(NATIVE_RATE_HZ // 10, np.int16)).shape[1]
    bit_rate = compute_float32_bit_rate(channels, FRAMES_PER_SECOND / SUBSAMPLING_FACTOR)
    return Candidate("encoder", NATIVE_RATE_HZ, _compute_encoder_output, bits_per_second=bit_rate)


def create_onnx_candidate(path: Path, rate: int, _task_rate: int) -> Candidate:
    """The model maps a waveform in [-1, 1] at `rate` Hz to embeddings: its first output, with channels last."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads would spin while the classifier trains
    options.log_severity_level = 4  # fatal only: errors are raised as exceptions
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise ModelError(f"cannot load {path}: {summarize_error(error)}") from error
    inputs = session.get_inputs()
    if (
        len(inputs) != 1
        or not inputs[0].shape
        or any(isinstance(size, int) and size > 1 for size in inputs[0].shape[:-1])
    ):
        raise ModelError(f"{path} must have one input, a waveform shaped (n,), (1, n) or (1, 1, n)")
    *batch_dimensions, input_length = inputs[0].shape

    def extract_features(samples: Samples) -> Floats:
        chunk_length = input_length if isinstance(input_length, int) else len(samples)
        waveform = np.pad(samples / INT16_FULL_SCALE, (0, -len(samples) % chunk_length))
        chunks = waveform.reshape(-1, *[1] * len(batch_dimensions), chunk_length)
        try:
            outputs = [session.run(None, {inputs[0].name: chunk})[0] for chunk in chunks]
        except Exception as error:
            raise ModelError(f"{path} failed on {chunk_length} samples: {summarize_error(error)}") from error
        return np.concatenate([output.reshape(-1, output.shape[-1]) for output in outputs])

    return Candidate(path.name, rate, extract_features)


FACTORIES: dict[str, CandidateFactory] = {"encoder": _create_encoder_candidate}
