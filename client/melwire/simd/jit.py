"""Compiles kernels with numba, and caches their machine code for a quick start.

The cache is optional: a read-only file system, a full disk or a corrupt cache file costs only a compilation.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite.binding import add_symbol
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import _nrt_python  # type: ignore[attr-defined]

_TOP_LEVEL_IMPORT = re.compile(r"^from (melwire[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _read_source(module_name: str) -> str:
    return Path(sys.modules[module_name].__file__ or "").read_text(encoding="utf-8")


def _list_imported_modules(module_name: str) -> set[str]:
    """The melwire modules that `module_name` imports at its top level, or imports names from."""
    imported = set()
    for parent, names in _TOP_LEVEL_IMPORT.findall(_read_source(module_name)):
        for name in re.findall(r"\w+", names.partition("#")[0]):
            imported.add(f"{parent}.{name}" if f"{parent}.{name}" in sys.modules else parent)
    return imported & sys.modules.keys()


@cache
def _hash_sources(module_name: str) -> str:
    """A digest of the source of `module_name` and of the melwire modules that it imports, transitively.

    Machine code inlines functions and constants from all of them, and numba checks only the kernel's own file.
    """
    visited: set[str] = set()
    pending = {module_name}
    while pending:
        visited |= pending
        pending = set().union(*map(_list_imported_modules, pending)) - visited
    return hashlib.sha256("".join(map(_read_source, sorted(visited))).encode()).hexdigest()[:16]


class _KernelCache(FunctionCache):
    """Loads without numba's compiler, which would import SciPy and run LLVM over numba's runtime.

    Cached machine code needs only the addresses of the runtime's C functions.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        digest = _hash_sources(function.__module__)
        # numba writes the index before the data. With the digest in the file names, a failed write cannot leave a
        # new index that points at the machine code of other sources.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}-{digest}", digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for name, address in _nrt_python.c_helpers.items():
            add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
        try:
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling a corrupt file can raise any type
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # saving reads the index first, which may be corrupt and read-only
            self._save_overload(sig, data)  # type: ignore[no-untyped-call]


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, and cache the machine code if numba finds a writable directory."""
    kernel: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError, OSError):
        kernel._cache = _KernelCache(function)
    return cast(F, kernel)
