"""ES 201 108 frames, either split-vector quantized into RFC 3557 frame pairs or as float32."""

from functools import cached_property

import numpy as np

from melwire.arrays import Flags, Floats, Octets
from melwire.errors import ProtocolError, UsageError
from melwire.frontend import FrontEnd, configs
from melwire.frontend.configs import MFCC_CHANNELS, MFCC_FRAME_WIDTH
from melwire.frontend.fft import FFT_SIZE
from melwire.profiles import rfc3557
from melwire.profiles.base import Profile, QuantizedProfile, build_band_matrix
from melwire.profiles.quantizer import SplitQuantizer
from melwire.profiles.rfc3557 import PAIR_FRAMES
from melwire.profiles.tables import Tables
from melwire.profiles.transform import LinearTransform

_SPLIT_WIDTH = 2  # coefficients per codebook
_LAST_CEPSTRAL_SPLIT = 5  # c11 and c12
_ENERGY_SPLIT = 6  # c0 and logE
_QUANTIZATION_NOISE_DB = 38  # a channel's level when the input is 16-bit quantization noise
_FLOAT_WIRE_DTYPE = np.dtype("<f4")
_MAX_FEATURE_MAGNITUDE = 1e6


class Es201108Profile(QuantizedProfile):
    rates = (8000, 11000, 16000)
    block_frames = PAIR_FRAMES
    block_bytes = rfc3557.PAIR_BYTES

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.tables = tables
        self.codebooks = [
            tables.get_array(f"codebook_{split}", 1 << bits, _SPLIT_WIDTH)
            for split, bits in enumerate(rfc3557.INDEX_BITS)
        ]
        self.thresholds = tables.get_array("thresholds", MFCC_FRAME_WIDTH)  # of the data consistency check
        weights = tables.get_array("weights", MFCC_FRAME_WIDTH)
        if (weights <= 0).any():
            raise UsageError(f"the 'weights' of es201108's tables must be above zero, not {weights.min()}")
        # A weighted distance is a Euclidean distance after scaling by the square roots of the weights.
        self._scales = np.sqrt(weights)
        splits = zip(self.codebooks, self._scales.reshape(-1, _SPLIT_WIDTH), strict=True)
        self._quantizer = SplitQuantizer([codebook * scales for codebook, scales in splits])
        self._codewords = np.concatenate(self.codebooks)
        self._codebook_offsets = np.cumsum([0] + [len(codebook) for codebook in self.codebooks[:-1]])

        centers_hz = configs.build_es201108_config(self.rate).filterbank.argmax(axis=0) * self.rate / FFT_SIZE
        cepstra_to_channels_db = np.linalg.pinv(configs.build_dct_matrix()) * 20 / np.log(10)
        frame_to_channels_db = np.vstack([cepstra_to_channels_db, np.zeros(MFCC_CHANNELS)])  # ignores logE
        self._band_transform = LinearTransform(frame_to_channels_db @ build_band_matrix(centers_hz))

    @property
    def is_etsi(self) -> bool:
        """Whether the tables declare ETSI's codebooks, which an SDP without a fingerprint implies."""
        return bool(np.any(self.tables.arrays.get("etsi", 0)))

    @cached_property
    def client_profiles(self) -> tuple[Profile, ...]:
        return (self, Es201108FloatProfile(self.tables))

    def create_front_end(self) -> FrontEnd:
        return FrontEnd(self.rate)

    def quantize_frames(self, frames: Floats) -> Octets:
        """float32 (frames, 14) to codeword indices, uint8 (frames, 7). No frame's indices are all zero."""
        indices = self._quantizer.quantize_vectors(frames * self._scales)
        if bytes(indices.shape[1]) in indices.tobytes():  # a fast test for this rare case
            indices[~indices.any(axis=1), _LAST_CEPSTRAL_SPLIT] = 1  # two all-zero frames would be a null pair
        return indices

    def dequantize_indices(self, indices: Octets) -> Floats:
        """uint8 (frames, 7) to float32 (frames, 14)."""
        return np.reshape(self._codewords.take(indices + self._codebook_offsets, axis=0), (-1, MFCC_FRAME_WIDTH))

    def encode(self, frames: Floats) -> bytes:
        return rfc3557.pack_pairs(self.quantize_frames(frames))

    def decode(self, payload: bytes) -> Floats:
        """float32 (frames, 14). Pairs that fail the CRC are concealed; null pairs decode to the minimum energy."""
        indices, crc_passed = rfc3557.unpack_pairs(payload)
        frames = self.dequantize_indices(indices)
        is_silent = np.repeat(rfc3557.find_null_pairs(payload) | ~crc_passed.any(), PAIR_FRAMES)
        if is_silent.any():
            energy_codebook = self.codebooks[_ENERGY_SPLIT]
            frames[is_silent] = 0
            frames[is_silent, -_SPLIT_WIDTH:] = energy_codebook[energy_codebook[:, -1].argmin()]
        return frames if crc_passed.all() else conceal_frames(frames, np.repeat(crc_passed, PAIR_FRAMES))

    def compute_band_levels(self, frames: Floats) -> Floats:
        return np.maximum(self._band_transform(frames) - _QUANTIZATION_NOISE_DB, 0)


def conceal_frames[Rows: (Floats, Octets)](frames: Rows, is_valid: Flags) -> Rows:
    """Replace each invalid frame by the nearest valid one (clause 7). Without a valid frame, return `frames`."""
    valid_indices = np.flatnonzero(is_valid)
    if not len(valid_indices):
        return frames
    midpoints = (valid_indices[:-1] + valid_indices[1:]) / 2
    return frames[valid_indices[np.searchsorted(midpoints, np.arange(len(frames)))]]


class Es201108FloatProfile(Profile):
    """For a device that has the front end but no tables. The server quantizes its frames with `tables`."""

    name = "es201108-float"
    rates = Es201108Profile.rates
    block_frames = PAIR_FRAMES
    block_bytes = PAIR_FRAMES * MFCC_FRAME_WIDTH * _FLOAT_WIRE_DTYPE.itemsize

    def __init__(self, tables: Tables) -> None:
        self.rate = tables.rate
        self._quantized_profile = Es201108Profile(tables)

    @classmethod
    def load_shipped(cls, name: str, rate: int) -> Profile:
        return cls(Tables.load_shipped("es201108", rate))

    def create_front_end(self) -> FrontEnd:
        return self._quantized_profile.create_front_end()

    def encode(self, frames: Floats) -> bytes:
        return frames.astype(_FLOAT_WIRE_DTYPE).tobytes()

    def decode(self, payload: bytes) -> Floats:
        frames = np.frombuffer(payload, _FLOAT_WIRE_DTYPE).reshape(-1, MFCC_FRAME_WIDTH)
        if not (np.abs(frames) < _MAX_FEATURE_MAGNITUDE).all():
            raise ProtocolError(
                "a payload of es201108-float holds a value that no front end gives: "
                f"values must be finite, with a magnitude below {_MAX_FEATURE_MAGNITUDE:.0f}"
            )
        return frames

    def compute_band_levels(self, frames: Floats) -> Floats:
        return self._quantized_profile.compute_band_levels(frames)

    def convert_for_backend(self, payload: bytes) -> bytes:
        return self._quantized_profile.encode(self.decode(payload))

    @property
    def backend_profile(self) -> Profile:
        return self._quantized_profile
