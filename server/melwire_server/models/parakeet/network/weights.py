"""The on-disk format of a converted model: its configuration, and one memory-mapped file of arrays."""

import json
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melwire_server.kernels.int8_gemm import Linear
from melwire_server.kernels.int16_accumulation import Int16Tables
from melwire_server.models.parakeet.loading.checkpoint import CONFIG_FILENAME

_ARRAYS_FILENAME = "arrays.npy"  # one structured scalar, with a field for each array
_MAX_HEADER_BYTES = 2**20  # the header lists every field, which exceeds NumPy's default limit
# The stored names of a `Linear`'s panels, epilogue and two int16 tables.
_LINEAR_SUFFIXES = ("panels", "columns", "guard.columns", "guard.keyed")


class Weights:
    """The mapping is copy-on-write, so the servers on one machine share its pages."""

    def __init__(self, directory: Path) -> None:
        self.config: dict[str, Any] = json.loads((directory / CONFIG_FILENAME).read_text(encoding="utf-8"))
        self._arrays = np.load(directory / _ARRAYS_FILENAME, mmap_mode="c", max_header_size=_MAX_HEADER_BYTES)
        with suppress(AttributeError, OSError):  # Linux only, where huge pages are 5% faster
            self._arrays.base.madvise(mmap.MADV_HUGEPAGE)

    def get_array(self, name: str) -> NDArray[Any]:
        return np.asarray(self._arrays[name])

    def get_linear(self, name: str) -> Linear:
        panels, epilogue, *int16_tables = (self.get_array(f"{name}.{suffix}") for suffix in _LINEAR_SUFFIXES)
        return Linear(panels=panels, epilogue=epilogue, int16_tables=Int16Tables(*int16_tables))


def flatten_linear(name: str, linear: Linear) -> dict[str, NDArray[Any]]:
    """The arrays of `linear` by their stored names, as `Weights.get_linear(name)` reads them."""
    arrays: list[NDArray[Any]] = [linear.panels, linear.epilogue, *linear.int16_tables]
    return {f"{name}.{suffix}": array for suffix, array in zip(_LINEAR_SUFFIXES, arrays, strict=True)}


def save_arrays(directory: Path, arrays: dict[str, NDArray[Any]]) -> None:
    """Removes each entry from `arrays` once it is copied, so that the model is never in memory twice."""
    record = np.empty((), [(name, array.dtype, array.shape) for name, array in arrays.items()])
    for name in list(arrays):
        record[name] = arrays.pop(name)
    with (directory / _ARRAYS_FILENAME).open("wb") as file:
        np.save(file, record)
        os.fsync(file.fileno())
        with suppress(AttributeError):  # evict it from the page cache: only pages that are read from disk become huge
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
