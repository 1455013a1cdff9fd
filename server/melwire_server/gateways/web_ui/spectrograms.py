"""Spectrograms of the input audio and of a profile's decoded frames, on a common scale of 80 log-mel channels."""

import base64
from collections.abc import Callable
from functools import cache

import numpy as np

from melwire.arrays import Floats, Samples
from melwire.audio.resampler import Resampler
from melwire.frontend import FeatureExtractor, configs
from melwire.frontend.fft import FFT_SIZE
from melwire.profiles import Frames, Profile
from melwire.profiles.es201108 import Es201108Profile
from melwire.profiles.pcm import PcmProfile
from melwire_server.gateways.audio_stream.open_message import DEFAULT_SAMPLE_RATE
from melwire_server.gateways.web_ui.messages import JsonMessage

MEL_CHANNELS = 80
# One byte per level spans 127 dB, which covers the dynamic range of 16-bit audio.
LEVELS_PER_DB = 2
MIN_LEVEL_DB = -15
DB_PER_LOG_POWER = 10 / np.log(10)


@cache
def _build_cepstrum_transform(rate: int) -> tuple[Floats, Floats]:
    """Return the affine map from ES 201 108 cepstra to log-mel: a matrix (13, MEL_CHANNELS) and an offset.

    It inverts the DCT, and interpolates the standard's 23 filterbank channels at the log-mel center frequencies.
    """
    source_filterbank = configs.build_es201108_config(rate).filterbank
    target_filterbank = configs.build_log_mel_config(MEL_CHANNELS).filterbank
    source_hz = source_filterbank.argmax(axis=0) * rate / FFT_SIZE
    target_hz = configs.compute_slaney_edges(MEL_CHANNELS)[1:-1]
    interpolation = np.array([np.interp(target_hz, source_hz, basis) for basis in np.eye(len(source_hz))])
    # The source filters sum magnitudes, and the target filters weight powers: hence the factors of 2.
    offset = np.log(target_filterbank.sum(axis=0)) - 2 * np.log(source_filterbank.sum(axis=0)) @ interpolation
    offset[target_hz >= rate / 2] = -np.inf  # above the Nyquist frequency
    matrix = 2 * np.linalg.pinv(configs.build_dct_matrix()) @ interpolation
    return matrix.astype(np.float32), offset.astype(np.float32)


def _create_log_mel_extractor() -> FeatureExtractor:
    return FeatureExtractor(configs.build_log_mel_config(MEL_CHANNELS))


def _create_log_mel_converter(profile: Profile) -> Callable[[Frames], Floats]:
    """Return a function from consecutive decoded frames of `profile` to log-mel of shape (frames, MEL_CHANNELS)."""
    if isinstance(profile, PcmProfile):
        resampler = Resampler(profile.rate, DEFAULT_SAMPLE_RATE)
        extractor = _create_log_mel_extractor()
        return lambda frames: extractor.push(resampler.push(frames.flatten()))
    if isinstance(profile, Es201108Profile):
        matrix, offset = _build_cepstrum_transform(profile.rate)
        return lambda frames: np.einsum("fc,cm->fm", frames[:, : len(matrix)], matrix) + offset
    return lambda frames: frames[:, np.arange(MEL_CHANNELS) * frames.shape[1] // MEL_CHANNELS]


def _encode_levels(log_mel: Floats) -> str:
    levels = (log_mel * DB_PER_LOG_POWER - MIN_LEVEL_DB) * LEVELS_PER_DB
    return base64.b64encode(levels.clip(0, 255).astype(np.uint8).tobytes()).decode()


class SpectrogramEncoder:
    """Passes 16 kHz samples through a profile's front end, encoder and decoder, as a device and a backend would."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._convert_to_log_mel = _create_log_mel_converter(profile.backend_profile)
        self._input_extractor = _create_log_mel_extractor()
        self._resampler = Resampler(DEFAULT_SAMPLE_RATE, profile.rate)
        self._front_end = profile.create_front_end()
        self._pending_frames = self._front_end.push(np.zeros(0, np.int16))  # less than one block

    def push(self, samples: Samples) -> JsonMessage:
        """Return the new 10 ms columns of both spectrograms, in base64: a byte per channel, lowest frequency first."""
        return {
            "type": "spectrograms",
            "input": _encode_levels(self._input_extractor.push(samples)),
            "decoded": self._encode_decoded_levels(samples),
        }

    def _encode_decoded_levels(self, samples: Samples) -> str:
        profile = self._profile
        frames = np.concatenate([self._pending_frames, self._front_end.push(self._resampler.push(samples))])
        block_aligned_count = len(frames) - len(frames) % profile.block_frames
        self._pending_frames = frames[block_aligned_count:]
        if not block_aligned_count:
            return ""
        payload = profile.convert_for_backend(profile.encode(frames[:block_aligned_count]))
        return _encode_levels(self._convert_to_log_mel(profile.backend_profile.decode(payload)))
