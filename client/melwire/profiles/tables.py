"""The codebooks and transforms that a profile's encoder and decoder share, as a .npz file with a fingerprint."""

import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import Floats
from melwire.errors import UsageError

SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
ANY_LENGTH = -1

_FINGERPRINT_HEX_DIGITS = 16


@dataclass(frozen=True, eq=False)
class Tables:
    profile: str
    rate: int  # in Hz
    arrays: Mapping[str, NDArray[Any]]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the profile, the rate, and the arrays' names and float32 values, whatever their stored dtype."""
        digest = hashlib.sha256(f"{self.profile}/{self.rate}".encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(name.encode() + array.astype("<f4").tobytes())
        return digest.hexdigest()[:_FINGERPRINT_HEX_DIGITS]

    def get_array(self, name: str, *shape: int) -> Floats:
        """The array `name` as float32. It must be finite and match `shape`, in which `ANY_LENGTH` is a wildcard."""
        if name not in self.arrays:
            raise UsageError(f"the tables for {self.profile} lack '{name}'")
        array = self.arrays[name].astype(np.float32)
        lengths = zip(shape, array.shape, strict=True)
        if array.ndim != len(shape) or any(expected not in (ANY_LENGTH, actual) for expected, actual in lengths):
            raise UsageError(f"'{name}' in the tables for {self.profile} is shaped {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise UsageError(f"'{name}' in the tables for {self.profile} holds values that are not finite")
        return array

    def save_file(self, path: Path) -> None:
        contents: dict[str, Any] = {"profile": self.profile, "rate": self.rate, **self.arrays}
        np.savez_compressed(path, **contents)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            with np.load(path) as file:
                arrays = dict(file)
            return cls(str(arrays.pop("profile")), int(arrays.pop("rate")), arrays)
        except OSError as error:
            raise UsageError(f"cannot read the tables {path}: {error.strerror}") from error
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(f"{path} is not a .npz file of tables, with 'profile' and 'rate'") from error

    @classmethod
    def load_shipped(cls, profile: str, rate: int) -> Self:
        return cls.from_file(SHIPPED_DIRECTORY / f"{profile}-{rate}.npz")
