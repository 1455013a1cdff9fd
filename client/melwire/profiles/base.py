"""The interface of a profile, and the frequency bands in which every profile reports levels."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.errors import ProtocolError, UsageError
from melwire.profiles.tables import Tables

Frames = NDArray[Any]  # one row per 10 ms; the width and dtype depend on the profile

BAND_EDGES_HZ = (120, 450, 900, 1600, 2600, 3900, 7000)
BAND_COUNT = len(BAND_EDGES_HZ) - 1
DB_PER_LOG_POWER = np.float32(10 / np.log(10))  # converts a natural logarithm of power to dB


class FrameExtractor(Protocol):
    def push(self, samples: Samples) -> Frames:
        """Append int16 `samples`, (n,), and return the frames that they complete."""


class Profile(ABC):
    """The contract between a device and a server: a front end, and an encoding of its frames as fixed-size blocks.

    Each block decodes independently, so a stream can be split or resumed at any block boundary.
    """

    rates: ClassVar[tuple[int, ...]]  # the supported sample rates, in Hz
    block_frames: ClassVar[int]
    name: str
    rate: int
    block_bytes: int
    fingerprint = ""  # of the tables; empty if the client needs none

    @classmethod
    def load_shipped(cls, name: str, rate: int) -> Profile:
        """Create the profile that is registered as `name`. `rate` is one of `rates`."""
        return cls.from_tables(Tables.load_shipped(name, rate))

    @classmethod
    def from_tables(cls, tables: Tables) -> Profile:
        """Create the profile that `tables` define. Raises `UsageError` if it has no tables at their rate."""
        raise UsageError(f"{tables.profile} at {tables.rate} Hz takes no tables")

    @classmethod
    def choose_rate(cls, source_rate: int, rates: Collection[int]) -> int:
        """The highest of `rates` that needs no upsampling from `source_rate`, or else the lowest."""
        return max((rate for rate in rates if rate <= source_rate), default=min(rates))

    @abstractmethod
    def create_front_end(self) -> FrameExtractor:
        """Create the front end for one stream of samples at `rate`."""

    @abstractmethod
    def encode(self, frames: Frames) -> bytes:
        """Encode a multiple of `block_frames` frames as a payload."""

    @abstractmethod
    def decode(self, payload: bytes) -> Frames:
        """Reconstruct the frames of a payload of whole blocks."""

    @abstractmethod
    def compute_band_levels(self, frames: Frames) -> Floats:
        """The VAD's input: float32 (frames, BAND_COUNT), in dB above about the level of 16-bit quantization noise."""

    def convert_for_backend(self, payload: bytes) -> bytes:
        """Transcode a client's payload to the encoding of `backend_profile`."""
        return payload

    @property
    def backend_profile(self) -> Profile:
        """The profile in which a backend receives this profile's streams."""
        return self

    @property
    def client_profiles(self) -> tuple[Profile, ...]:
        """The profiles that a client may send to a backend that serves this one: the inverse of `backend_profile`."""
        return (self,)

    @property
    def bits_per_second(self) -> int:
        return self.block_bytes * 8 * FRAMES_PER_SECOND // self.block_frames

    def count_frames(self, payload: bytes) -> int:
        block_count, remainder = divmod(len(payload), self.block_bytes)
        if remainder:
            raise ProtocolError(
                f"a payload of {len(payload)} bytes does not divide into {self.name}'s blocks of {self.block_bytes}"
            )
        return block_count * self.block_frames

    def count_bytes(self, frame_count: int) -> int:
        """The payload size of `frame_count` frames, rounded down to whole blocks."""
        return frame_count // self.block_frames * self.block_bytes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash((self.name, self.rate, self.fingerprint))

    def __repr__(self) -> str:
        return f"{self.name} at {self.rate} Hz" + (f" with tables {self.fingerprint}" if self.fingerprint else "")


class QuantizedProfile(Profile):
    """A profile whose encoder and decoder share trained tables, which their fingerprint identifies."""

    def __init__(self, tables: Tables) -> None:
        self.name = tables.profile
        self.rate = tables.rate
        self.fingerprint = tables.fingerprint

    @classmethod
    def from_tables(cls, tables: Tables) -> Profile:
        return cls(tables) if tables.rate in cls.rates else super().from_tables(tables)


def build_band_matrix(centers_hz: NDArray[np.float64]) -> Floats:
    """(channels, BAND_COUNT): averages the channels with these center frequencies. A band with no channel is zero."""
    is_member = np.digitize(centers_hz, BAND_EDGES_HZ)[:, None] == np.arange(1, BAND_COUNT + 1)
    return np.asarray(is_member / is_member.sum(axis=0).clip(1), np.float32)
