"""Receives uploads, and bounds their number, disk space, memory and concurrent decoding."""

import asyncio
import logging
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from functools import cache
from typing import BinaryIO

from starlette.requests import ClientDisconnect, Request

from melwire.errors import BusyError, IdleError, LimitError, UnavailableError
from melwire_server.auth import parse_bearer_key
from melwire_server.gateways.byte_budget import ByteBudget, Reservation
from melwire_server.gateways.uploads.directory import find_disk_directory
from melwire_server.gateways.uploads.form import MAX_TEXT_BYTES, FormParser, Upload
from melwire_server.service import Service

log = logging.getLogger(__name__)

MIB = 1 << 20
MAX_UPLOADS = 256
MIN_DECODER_SLOTS = 16
LARGE_FILE_BYTES = 4 * MIB  # larger files get half of the decoder slots, so that short ones do not queue for hours
QUEUE_TIMEOUT_SECONDS = 300.0  # for disk space or memory; half of the OpenAI SDK's timeout

TEXT_BUDGET_BYTES = 8 * MIB
TEXT_EXEMPT_BYTES = 16 << 10
DISK_BUDGET_IN_MAX_UPLOADS = 4
MAX_DISK_HEADROOM_BYTES = 768 * MIB  # the budget exceeds one upload of the maximum size by at most this
DISK_EXEMPT_BYTES = 1 * MIB
MIN_FREE_DISK_BYTES = 256 * MIB  # that large files leave for the sink and the logs
TMPFS_MAX_UPLOAD_MIB = 25  # OpenAI's own limit
TMPFS_BUDGET_BYTES = 64 * MIB


class UploadStore:
    """The uploads of one server, each in an unnamed temporary file."""

    def __init__(self, service: Service) -> None:
        settings = service.settings
        self._service = service
        self._upload_count = 0
        self._directory = find_disk_directory(settings.cache_dir)
        self._max_file_mib = settings.max_upload_mb
        self._limit_cause = "--max-upload-mb"
        max_file_bytes = self._max_file_mib * MIB
        disk_bytes = min(DISK_BUDGET_IN_MAX_UPLOADS * max_file_bytes, max_file_bytes + MAX_DISK_HEADROOM_BYTES)
        if self._directory is None:
            disk_bytes = min(disk_bytes, TMPFS_BUDGET_BYTES)
            if self._max_file_mib > TMPFS_MAX_UPLOAD_MIB:
                self._max_file_mib = TMPFS_MAX_UPLOAD_MIB
                self._limit_cause = "the server has no writable directory on disk: set its TMPDIR"
                log.warning("Uploads are limited to %d MB, since %s", self._max_file_mib, self._limit_cause)
        self._disk_budget = ByteBudget(
            resource="disk space for uploads",
            capacity_bytes=disk_bytes,
            exempt_bytes=DISK_EXEMPT_BYTES if self._directory else 0,
            timeout_seconds=QUEUE_TIMEOUT_SECONDS,
        )
        self._text_budget = ByteBudget(
            resource="memory for form fields",
            capacity_bytes=TEXT_BUDGET_BYTES,
            exempt_bytes=TEXT_EXEMPT_BYTES,
            timeout_seconds=QUEUE_TIMEOUT_SECONDS,
        )
        slot_count = max(MIN_DECODER_SLOTS, settings.workers)
        self._decoder_slots = asyncio.Semaphore(slot_count)
        self._large_file_slots = asyncio.Semaphore(slot_count // 2)

    @asynccontextmanager
    async def receive_upload(self, request: Request) -> AsyncIterator[Upload]:
        """Every check that needs only the headers precedes reading the body."""
        key = parse_bearer_key(request.headers.get("authorization"))
        self._service.check_admission(key)
        max_body_bytes = self._max_file_mib * MIB + MAX_TEXT_BYTES
        if "transfer-encoding" not in request.headers:
            max_body_bytes = int(request.headers.get("content-length", max_body_bytes))
        self._check_file_size(max_body_bytes - MAX_TEXT_BYTES)
        if self._upload_count >= MAX_UPLOADS:
            raise BusyError(f"the server has reached its limit of {MAX_UPLOADS} uploads")
        self._upload_count += 1
        try:
            with (
                closing(Reservation(self._disk_budget, max_body_bytes)) as disk,
                closing(Reservation(self._text_budget, min(max_body_bytes, MAX_TEXT_BYTES))) as text,
                ExitStack() as stack,
            ):
                try:
                    file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                    stack.callback(_discard_file, file)
                    parser = FormParser(request.headers.get("content-type", ""), file)
                    await self._receive_body(request, parser, disk, text)
                    upload = parser.build_upload(key)
                except OSError as error:
                    raise UnavailableError(f"the server cannot store the upload: {error.strerror}") from error
                yield upload
        finally:
            self._upload_count -= 1

    @asynccontextmanager
    async def acquire_decoder_slot(self, upload: Upload) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if upload.file_bytes > LARGE_FILE_BYTES:
                await stack.enter_async_context(self._large_file_slots)
            await stack.enter_async_context(self._decoder_slots)
            yield

    def _check_file_size(self, size_bytes: int) -> None:
        if size_bytes > self._max_file_mib * MIB:
            raise LimitError(f"the upload is larger than {self._max_file_mib} MB ({self._limit_cause})")

    async def _receive_body(self, request: Request, parser: FormParser, disk: Reservation, text: Reservation) -> None:
        has_more = True
        while has_more:
            has_more = await self._receive_chunk(request, parser)
            self._check_file_size(parser.file_bytes)
            await disk.reserve_total(parser.file_bytes)
            await text.reserve_total(parser.text_bytes)

    async def _receive_chunk(self, request: Request, parser: FormParser) -> bool:
        """Return whether more follows. Unlike `request.stream()`, this holds no chunk while the upload waits."""
        idle_seconds = self._service.settings.idle_seconds
        try:
            message = await asyncio.wait_for(request.receive(), idle_seconds)
        except TimeoutError:
            raise IdleError(f"the upload stalled for {idle_seconds:g} s") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        await asyncio.to_thread(self._write_chunk, parser, message.get("body", b""))
        return bool(message.get("more_body"))

    def _write_chunk(self, parser: FormParser, chunk: bytes) -> None:
        parser.write(chunk)
        is_large = parser.file_bytes > LARGE_FILE_BYTES
        if is_large and self._directory and shutil.disk_usage(self._directory).free < MIN_FREE_DISK_BYTES:
            raise UnavailableError("the server cannot store the upload: its disk is almost full")


def _discard_file(file: BinaryIO) -> None:
    with suppress(OSError):  # closing retries a write that failed on a full disk
        file.close()


get_upload_store = cache(UploadStore)
