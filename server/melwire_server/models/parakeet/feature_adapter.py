"""From a profile's decoded frames to the network's input features."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from melwire import profiles
from melwire.arrays import Floats, Samples
from melwire.audio.resampler import resample_audio
from melwire.errors import ModelError
from melwire.frontend import FeatureExtractor, configs
from melwire.profiles import Frames, Profile
from melwire.profiles.tables import SHIPPED_DIRECTORY
from melwire_server.models.parakeet.loading.assets import log_skipped_asset

log = logging.getLogger(__name__)

type FeatureAdapter = Callable[[Frames], Floats]  # (frames, columns) to normalized float32 (frames, 128)

NATIVE_RATE_HZ = 16000
NOMINAL_PEAK_AMPLITUDE = 8000
# Centers each window of 400 samples on the start of its frame, and completes the last window.
WINDOW_PADDING_SAMPLES = (200, 40)
NORMALIZATION_EPSILON = 1e-5
ADAPTER_FRAME_MULTIPLE = 8  # a trained adapter takes a multiple of this many frames


def normalize_features(features: Floats) -> Floats:
    """Zero mean and unit sample variance for each channel of (frames, channels)."""
    centered = features - features.mean(axis=0)
    deviation = np.sqrt(np.square(centered).sum(axis=0) / max(1, len(centered) - 1))
    return np.asarray(centered / (deviation + NORMALIZATION_EPSILON), np.float32)


def compute_native_features(rate: int, samples: Samples) -> Floats:
    """The model's own front end: int16 `samples` at `rate` Hz, of any shape, to normalized float32 (frames, 128)."""
    # The front end's logarithm has a floor, under which quiet speech would fall.
    gain = max(1, NOMINAL_PEAK_AMPLITUDE // max(1, int(samples.max()), -int(samples.min())))
    resampled = resample_audio(samples.ravel() * np.int16(gain), rate, NATIVE_RATE_HZ)
    extractor = FeatureExtractor(configs.build_parakeet_config())
    return normalize_features(extractor.push(np.pad(resampled, WINDOW_PADDING_SAMPLES)))


class TrainedAdapter:
    """An ONNX network that belongs to one fingerprint of tables and one set of weights."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        # With these two, each input length would keep its own buffers.
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.fingerprint: str = metadata["fingerprint"]
            self.weights_id: str = metadata["model"]
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"{path} is not a feature adapter from `melwire lab train`") from error

    def __call__(self, frames: Floats) -> Floats:
        padded = np.pad(frames, ((0, -len(frames) % ADAPTER_FRAME_MULTIPLE), (0, 0)), "edge")
        features: Floats = self._session.run(None, {"frames": padded[None]})[0][0, : len(frames)]
        return features


def load_adapters(table_paths: Sequence[Path], weights_id: str) -> dict[Profile, FeatureAdapter]:
    """The adapter of every profile that can be served, those of `table_paths` first."""
    trained_adapters = _load_trained_adapters(table_paths, weights_id)
    adapters: dict[Profile, FeatureAdapter] = {}
    for profile in profiles.load_tables(table_paths):
        if profile.fingerprint not in trained_adapters:
            raise ModelError(
                f"{profile} has no feature adapter for this model: train one with `melwire lab train --tables`"
            )
        adapters[profile] = trained_adapters[profile.fingerprint]
    unavailable_profiles = []
    for profile in profiles.load_tables([SHIPPED_DIRECTORY]):
        if profile.fingerprint in trained_adapters:
            adapters[profile] = trained_adapters[profile.fingerprint]
        else:
            unavailable_profiles.append(str(profile))
    if unavailable_profiles:
        log.warning("Not serving profiles that have no feature adapter", extra={"profiles": unavailable_profiles})
    for rate in profiles.get_profile_class("pcm").rates:
        adapters[profiles.shipped("pcm", rate)] = partial(compute_native_features, rate)
    return adapters


def _load_trained_adapters(table_paths: Sequence[Path], weights_id: str) -> dict[str, TrainedAdapter]:
    """By fingerprint. An adapter is in the directory of its tables, and a custom one overrides a shipped one."""
    custom_directories = [path if path.is_dir() else path.parent for path in table_paths]
    adapters: dict[str, TrainedAdapter] = {}
    for directory in dict.fromkeys([*custom_directories, SHIPPED_DIRECTORY]):
        for path in sorted(directory.glob("*.onnx")):
            adapter = TrainedAdapter(path)
            if adapter.weights_id == weights_id:
                adapters.setdefault(adapter.fingerprint, adapter)
            else:
                log_skipped_asset(path, weights_id)
    return adapters
