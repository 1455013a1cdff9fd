"""Opens a path, a file object, bytes or an array as a seekable range of bytes."""

import io
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from melwire.errors import AudioError

Source = str | PathLike[str] | BinaryIO | bytes | bytearray | memoryview | NDArray[Any]

READ_BYTES = 1 << 20
MAX_PATTERN_BYTES = 128
MAX_IN_MEMORY_SPOOL_BYTES = 1 << 24


@dataclass(kw_only=True)
class ByteRange:
    """A read-only file over `size` bytes of `file` from `start`. Several can share one `file`, on one thread."""

    file: BinaryIO
    start: int
    size: int
    suffix: str = ""  # of the file name, in lower case
    patches: dict[int, bytes] = field(default_factory=dict)  # by offset: bytes that replace those of the file
    position: int = 0

    @property
    def name(self) -> str:
        """FFmpeg uses the suffix as a hint. The rest of a name could be parsed as a URL or a pattern."""
        return "input" + self.suffix

    def read_at(self, offset: int, count: int) -> bytes:
        if (count := min(count, self.size - offset)) <= 0:
            return b""
        try:
            self.file.seek(self.start + offset)
            data = self.file.read(count)
        except OSError as error:
            raise AudioError(f"cannot read the file: {error.strerror or error}") from error
        for patch_offset, replacement in self.patches.items():
            if -len(replacement) < (index := patch_offset - offset) < len(data):
                patched = data[: max(index, 0)] + replacement[max(-index, 0) :] + data[index + len(replacement) :]
                data = patched[: len(data)]
        return data

    def read(self, count: int = -1, /) -> bytes:
        data = self.read_at(self.position, self.size if count < 0 else count)
        self.position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def tell(self) -> int:
        return self.position

    def create_subrange(self, start: int, end: int) -> ByteRange:
        return replace(self, start=self.start + start, size=end - start, position=0)

    def find_all(self, pattern: re.Pattern[bytes], start: int = 0) -> Iterator[int]:
        """Yield the offset of each match of `pattern`, which must be shorter than `MAX_PATTERN_BYTES`."""
        for offset in range(start, self.size, READ_BYTES):
            data = self.read_at(offset, READ_BYTES + MAX_PATTERN_BYTES)
            yield from (offset + match.start() for match in pattern.finditer(data) if match.start() < READ_BYTES)


def open_source(
    source: Source, resources: ExitStack, filename: str = "", on_read: Callable[[], None] = lambda: None
) -> ByteRange:
    """Open `source` from its current position. `resources` closes what this opens, but never the caller's file.

    Input that cannot seek is copied to a temporary file, with a call to `on_read` for each chunk: channel analysis
    reads a file twice, and an MP4 file can have its index at the end.
    """
    file: BinaryIO
    try:
        if isinstance(source, str | PathLike):
            file = resources.enter_context(Path(source).open("rb"))  # noqa: SIM115
        elif isinstance(source, bytes | bytearray | memoryview | np.ndarray):
            file = io.BytesIO(source if isinstance(source, bytes) else bytes(source))
        elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
            file = source
        else:
            raise AudioError(f"expected a path, a binary file, bytes or a NumPy array, not {type(source).__name__}")
        suffix = PurePath(filename or str(getattr(file, "name", ""))).suffix.lower()
        if not (hasattr(file, "seekable") and file.seekable()):
            spool: Any = resources.enter_context(tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_SPOOL_BYTES))  # noqa: SIM115
            while chunk := file.read(READ_BYTES):
                spool.write(chunk)
                on_read()
            file = spool
            file.seek(0)
        start = file.tell()
        file.seek(0, io.SEEK_END)
        size = file.tell() - start
    except OSError as error:
        raise AudioError(str(error.strerror or error).lower()) from error
    return ByteRange(
        file=file, start=start, size=size, suffix=suffix if re.fullmatch(r"\.[-\w]+", suffix, re.A) else ""
    )
