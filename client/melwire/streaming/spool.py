"""Persists a live stream's undelivered speech in a directory, so that it survives the process."""

import asyncio
import logging
import math
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from melwire.concurrency import cancel_and_wait
from melwire.errors import StreamError, UsageError
from melwire.formats import stream_file
from melwire.profiles import Profile
from melwire.streaming.replay_buffer import ReplayBuffer
from melwire.streaming.spool_file import SpoolFile
from melwire.v1 import speech_pb2 as pb

logger = logging.getLogger("melwire")

SYNC_INTERVAL_SECONDS = 1.0
MIN_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30.0
# The file is rewritten when its size exceeds this multiple of the undelivered payload, plus the slack.
COMPACTION_RATIO = 3
COMPACTION_SLACK_BYTES = 1 << 18


class Spool:
    """Create one with `open_spool`. All file operations run on a thread of its own, in order.

    While writes fail, as on a full disk, the stream continues from memory, and the spool retries.
    """

    def __init__(self, directory: Path, profile: Profile) -> None:
        self.stream_id = uuid.uuid4().hex[:16]
        self.start_frame = 0  # where new audio continues the stream
        # This lags the stream's own buffer: a commit applies here only once the caller has handled its final.
        self.buffer = ReplayBuffer(profile)
        self._file = SpoolFile(directory)
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="melwire-spool")
        self._writer_task: asyncio.Task[None] | None = None
        self._write_lock = asyncio.Lock()
        self._write_wakeup = asyncio.Event()
        self._write_error: OSError | None = None
        self._pending_records = bytearray()
        self._file_bytes = 0  # including `_pending_records`
        self._needs_rewrite = True
        self._next_sync_time = -math.inf

    def append_message(self, message: pb.ClientMessage) -> None:
        self.buffer.append_message(message)
        self._enqueue_record(stream_file.pack_message(message), sync=message.HasField("gap"))

    async def apply_commit(self, commit: pb.Commit) -> None:
        """Wait for the write, so that a crash repeats one final at most."""
        self.buffer.apply_commit(commit.done_until, commit.resume_from)
        self._enqueue_record(stream_file.pack_commit(commit.done_until, commit.resume_from), sync=bool(commit.words))
        self._needs_rewrite |= self._file_bytes > COMPACTION_RATIO * self.buffer.size_bytes + COMPACTION_SLACK_BYTES
        if not self._write_error:
            await self._write_pending()

    async def open(self) -> None:
        if unfinished := await self._run_in_thread(self._file.lock_and_read):
            reader, buffer = unfinished
            if reader.profile != self.buffer.profile:
                raise UsageError(f"the spool holds speech in {reader.profile}: transcribe and remove its file first")
            self.stream_id = reader.stream_id or self.stream_id
            self.start_frame = reader.position
            self.buffer = buffer
        self._writer_task = asyncio.create_task(self._run_write_loop())
        self._write_wakeup.set()

    async def close(self) -> None:
        """Write what is pending, or delete the file if all speech was delivered."""
        is_complete = self._writer_task is not None and not self.buffer.size_bytes
        try:
            if self._writer_task:
                await cancel_and_wait(self._writer_task)
                self._next_sync_time = -math.inf
                if not is_complete and not await self._write_pending():
                    await self._write_pending()  # a failed append is retried as a rewrite
        finally:
            closing = self._run_in_thread(partial(self._file.close, delete=is_complete))
            self._executor.shutdown(wait=False)
            await closing

    def describe_write_failure(self) -> str | None:
        """None unless the file lacks speech because the last write failed."""
        if self._write_error is None or not self.buffer.size_bytes:
            return None
        return f"cannot write the spool {self._file.path}: {self._write_error.strerror or self._write_error}"

    def _run_in_thread[T](self, operation: Callable[[], T]) -> asyncio.Future[T]:
        """The operation runs even if the caller is cancelled, since later appends depend on it."""
        return asyncio.shield(asyncio.get_running_loop().run_in_executor(self._executor, operation))

    def _enqueue_record(self, record: bytes, *, sync: bool) -> None:
        if not self._needs_rewrite:
            self._pending_records += record
            self._file_bytes += len(record)
        if sync:
            self._next_sync_time = -math.inf
        self._write_wakeup.set()

    async def _run_write_loop(self) -> None:
        while True:
            await self._write_wakeup.wait()
            self._write_wakeup.clear()
            retry_seconds = MIN_RETRY_SECONDS
            while not await self._write_pending():
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)

    def _take_write_operation(self) -> Callable[[], None] | None:
        now = asyncio.get_running_loop().time()
        records = bytes(self._pending_records)
        self._pending_records.clear()
        sync = now >= self._next_sync_time
        if sync:
            self._next_sync_time = now + SYNC_INTERVAL_SECONDS
        if self._needs_rewrite:
            self._needs_rewrite = False
            self._file_bytes = self.buffer.size_bytes
            header = stream_file.pack_header(self.buffer.profile, self.stream_id)
            return partial(self._file.replace_contents, header, self.buffer.copy())
        return partial(self._file.append_records, records, sync=sync) if records or sync else None

    async def _write_pending(self) -> bool:
        """Return whether the write succeeded."""
        async with self._write_lock:
            try:
                if operation := self._take_write_operation():
                    await self._run_in_thread(operation)
            except OSError as error:
                if not self._write_error:
                    logger.warning(
                        "Cannot write the spool %s: %s. Capture continues, but new speech is held in memory only",
                        self._file.path,
                        error.strerror or error,
                    )
                self._write_error = error
                self._needs_rewrite = True
                return False
            if self._write_error:
                logger.warning("The spool %s is up to date again", self._file.path)
                self._write_error = None
            return True


@asynccontextmanager
async def open_spool(directory: Path, profile: Profile) -> AsyncIterator[Spool]:
    """A `StreamError` normally leaves its speech in the spool. If that could not be written, the error says so."""
    spool = Spool(directory, profile)
    try:
        try:
            await spool.open()
            yield spool
        finally:
            await spool.close()
    except StreamError as error:
        if failure := spool.describe_write_failure():
            raise UsageError(f"{failure}, and no server took its speech ({error.code}), so some is lost") from error
        raise
