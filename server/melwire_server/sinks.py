"""Stores the finals of every stream, as JSON Lines."""

import asyncio
import fcntl
import json
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from melwire import wire
from melwire.concurrency import cancel_and_wait
from melwire.errors import StreamError, UnavailableError, UsageError
from melwire.formats.transcript import serialize_word
from melwire.v1 import speech_pb2 as pb
from melwire_server.backends import StreamInfo

logger = logging.getLogger(__name__)

FILE_MODE = 0o640
LINE_PREFIX = b'{"device_id": '
MAX_FRAGMENT_BYTES = 1 << 20  # a longer unterminated line is not a final
WRITE_TIMEOUT_SECONDS = 10.0
PROBE_INTERVAL_SECONDS = 1.0

type WriteCallback = Callable[[StreamError | None], None]


def format_final(info: StreamInfo, commit: pb.Commit) -> bytes:
    """Return the line for a commit that has words. Its times and confidences equal those that the client gets."""
    final = wire.parse_final(commit)
    assert final
    entry = {
        "device_id": info.device_id,
        "stream_id": info.stream_id,
        "frame": commit.words[0].start_frame,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "text": final.text,
        "start": final.start,
        "end": final.end,
        "words": [serialize_word(word) for word in final.words],
        "warnings": final.warnings,
    }
    return json.dumps(entry).encode() + b"\n"


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _is_torn_line(fragment: bytes) -> bool:
    """Whether `fragment` is an incomplete line of a sink or an interrupted probe, and not someone else's data."""
    fragment = fragment.lstrip(b" ")
    try:
        json.loads(fragment)
    except ValueError:
        return LINE_PREFIX.startswith(fragment[: len(LINE_PREFIX)])
    return False


def _repair_last_line(file: FileIO) -> None:
    """Make the file end at a line boundary: remove a line that a crash tore, or else terminate the last line."""
    size = file.seek(0, os.SEEK_END)
    if not size or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return
    tail = os.pread(file.fileno(), MAX_FRAGMENT_BYTES, max(0, size - MAX_FRAGMENT_BYTES))
    fragment = tail.rpartition(b"\n")[2]
    if len(fragment) < MAX_FRAGMENT_BYTES and _is_torn_line(fragment):
        with suppress(PermissionError):  # the file is append-only
            file.truncate(size - len(fragment))
            return
    _write_all(file, b"\n")


def append_atomically(path: Path, data: bytes, *, roll_back: bool = False) -> None:
    """Append all of `data` at a line boundary, or none of it. With `roll_back`, only test that it can be written.

    The file is opened for each call, so that it can be rotated, and locked, so that servers can share it.
    A pipe or a device cannot be truncated, and just gets `data`.
    """
    is_regular_file = path.is_file() or not path.exists()
    mode = "a+b" if is_regular_file else "ab"
    with FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, FILE_MODE)) as file:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        if not is_regular_file:
            _write_all(file, data)
            return
        _repair_last_line(file)
        original_size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file, data)
        except OSError:
            roll_back = True
            raise
        finally:
            if roll_back:
                with suppress(OSError):  # the next call repairs what remains
                    file.truncate(original_size)


class FileSink:
    """Appends finals to `path` in a thread, in the order in which they were submitted.

    After a write fails or times out, `error` holds the cause and every final is refused, until a probe of the same
    size succeeds. `on_health_change` is called when `error` is set and when it is cleared.
    """

    def __init__(self, path: Path, on_health_change: Callable[[], None]) -> None:
        self.error = ""
        self._path = path
        self._on_health_change = on_health_change
        self._queue: list[tuple[bytes, WriteCallback]] = []
        self._writer: asyncio.Task[None] | None = None
        self._executor = ThreadPoolExecutor(1, "melwire-sink")
        try:
            append_atomically(path, b"")
        except OSError as error:
            raise UsageError(f"cannot write to the sink {path}: {error.strerror}") from error

    def write_final(self, info: StreamInfo, commit: pb.Commit, on_written: WriteCallback) -> None:
        if self.error:
            on_written(UnavailableError(self.error))
            return
        self._queue.append((format_final(info, commit), on_written))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue())

    async def close(self) -> None:
        if self._writer:
            if not self.error:
                await asyncio.wait([self._writer], timeout=WRITE_TIMEOUT_SECONDS)
            await cancel_and_wait(self._writer)
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def _write_queue(self) -> None:
        while self._queue:
            batch_size = len(self._queue)
            data = b"".join(line for line, _ in self._queue)
            if cause := await self._append_in_thread(data):
                self.error = f"the server cannot write to its sink: {cause}"
                logger.error("The sink failed", extra={"cause": cause})
                self._on_health_change()
                self._complete_writes(len(self._queue))  # later finals too, or they would overtake the failed ones
                await self._wait_for_recovery(len(data))
            else:
                self._complete_writes(batch_size)

    def _complete_writes(self, write_count: int) -> None:
        completed = self._queue[:write_count]
        del self._queue[:write_count]
        for _, on_written in completed:
            on_written(UnavailableError(self.error) if self.error else None)

    async def _wait_for_recovery(self, probe_bytes: int) -> None:
        while self.error:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            # Spaces are valid before a JSON value, in case a reader sees them or they cannot be rolled back.
            if not await self._append_in_thread(b" " * probe_bytes, roll_back=True):
                self.error = ""
        logger.info("The sink recovered")
        self._on_health_change()

    async def _append_in_thread(self, data: bytes, *, roll_back: bool = False) -> str:
        """Return the cause of the failure, or "" on success."""
        write = self._executor.submit(append_atomically, self._path, data, roll_back=roll_back)
        try:
            await asyncio.wait_for(asyncio.wrap_future(write), WRITE_TIMEOUT_SECONDS)
        except OSError as error:  # the TimeoutError of wait_for is an OSError without a strerror
            return error.strerror or f"a write took more than {WRITE_TIMEOUT_SECONDS:g} s"
        return ""
