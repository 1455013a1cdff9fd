"""The blocking file operations of a spool directory."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import AudioError, UsageError
from melwire.formats import stream_file
from melwire.streaming.replay_buffer import ReplayBuffer

MAX_RECORD_FRAMES = 10 * FRAMES_PER_SECOND
FILE_MODE = 0o600  # speech can be reconstructed from the frames


def _write_all(descriptor: int, data: bytes) -> None:
    """`os.write` may write only a part, and reports the cause on the next call."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]


class SpoolFile:
    """Nothing is appended after a failed write until `replace_contents`, so only the last record can be incomplete."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / f"stream{stream_file.SUFFIX}"
        self._lock = FileLock(directory / "lock", thread_local=False)
        self._descriptor: int | None = None

    def lock_and_read(self) -> tuple[stream_file.StreamFileReader, ReplayBuffer] | None:
        """Lock the directory, and return the stream that an earlier process left unfinished there, if any."""
        try:
            self._lock.acquire(timeout=0)
            if not self.path.exists():
                return None
            with self.path.open("rb") as file:
                reader = stream_file.StreamFileReader(file)
                buffer = ReplayBuffer(reader.profile)
                for message in reader:
                    buffer.append_message(message)
        except Timeout as error:
            raise UsageError(f"another stream is using the spool {self.path.parent}") from error
        except (OSError, AudioError) as error:
            raise UsageError(f"cannot use the spool {self.path}: {error}") from error
        buffer.apply_commit(reader.done_until, reader.resume_from)
        return (reader, buffer) if reader.position > reader.done_until else None

    def replace_contents(self, header: bytes, buffer: ReplayBuffer) -> None:
        """Atomically replace the file with the contents of `buffer`, whose messages this consumes."""
        self._close_descriptor()
        temporary_path = self.path.with_suffix(".new")
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
            descriptor = os.open(temporary_path, flags, FILE_MODE)
            try:
                _write_all(descriptor, header + stream_file.pack_commit(buffer.done_until, buffer.resume_from))
                while message := buffer.take_message(max_frames=MAX_RECORD_FRAMES):
                    _write_all(descriptor, stream_file.pack_message(message))
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            temporary_path.replace(self.path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
            raise
        self._sync_directory()
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))

    def append_records(self, records: bytes, *, sync: bool) -> None:
        if self._descriptor is None:
            raise OSError("an earlier write failed")
        try:
            _write_all(self._descriptor, records)
            if sync:
                os.fsync(self._descriptor)
        except OSError:
            self._close_descriptor()
            raise

    def close(self, *, delete: bool) -> None:
        try:
            self._close_descriptor()
            if delete:
                self.path.unlink(missing_ok=True)
        finally:
            self._lock.release()

    def _sync_directory(self) -> None:
        """Make the rename durable, on systems that can open a directory."""
        with suppress(OSError):
            descriptor = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _close_descriptor(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None
