import asyncio
import io
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from melwire.errors import LimitError, ProtocolError, UnavailableError
from melwire_server.gateways.uploads import directory, store
from melwire_server.gateways.uploads.form import FormParser
from melwire_server.gateways.uploads.store import MIB, UploadStore
from melwire_server.settings import Settings
from support.gateways import FORM_CONTENT_TYPE, build_form
from support.speech import split_chunks


def parse_form(body, chunk_size=1 << 16):
    parser = FormParser(FORM_CONTENT_TYPE, io.BytesIO())
    for chunk in split_chunks(body, chunk_size):
        parser.write(chunk)
    return parser.build_upload("")


def create_store(**options):
    return UploadStore(SimpleNamespace(settings=Settings(**options), check_admission=lambda _: None))


def build_request(body):
    async def receive():
        return {"type": "http.request", "body": body}

    headers = [(b"content-type", FORM_CONTENT_TYPE.encode()), (b"content-length", b"%d" % len(body))]
    return Request({"type": "http", "headers": headers}, receive)


@pytest.mark.parametrize("chunk_size", [1, 7, 1 << 16])
def test_form_does_not_depend_on_chunk_size(chunk_size):
    content = b"\r\n--edg\r\n" + bytes(range(256))
    upload = parse_form(build_form(content, ("keywords[]", "Zürich"), ("keywords", "a"), ("prompt", "")), chunk_size)
    assert (upload.file.read(), upload.file_bytes, upload.filename) == (content, len(content), "a")
    assert upload.get_values("keywords") == ["a", "Zürich"] and upload.get_value("prompt", "default") == "default"


def test_largest_phrase_list_fits_the_text_limit():
    upload = parse_form(build_form(b"", *[("keywords[]", "\U0001f600" * 200)] * 1000))
    assert len(upload.get_values("keywords")) == 1000


@pytest.mark.parametrize(
    "fields",
    [[("prompt", "x" * 60_000)] * 20, [("n" * 4000, "")] * 300, [("prompt", "x" * 70_000)], [("a", "")] * 2049],
    ids=["total of values", "total of part headers", "one value", "field count"],
)
def test_text_limits_raise_limit_error(fields):
    with pytest.raises(LimitError, match="at most"):
        parse_form(build_form(b"", *fields))


def test_second_file_is_rejected():
    with pytest.raises(ProtocolError, match="only one file"):
        parse_form(build_form(b"", ('other"; filename="b', "")))


def test_upload_waits_for_disk_budget_while_small_uploads_proceed():
    upload_store = create_store(max_upload_mb=3)  # a budget of 12 MiB, of which each upload here takes 2
    body = build_form(bytes(3 * MIB))

    async def run():
        async with AsyncExitStack() as waiting_stack:
            async with AsyncExitStack() as stack:
                for _ in range(5):
                    await stack.enter_async_context(upload_store.receive_upload(build_request(body)))
                task = asyncio.create_task(
                    waiting_stack.enter_async_context(upload_store.receive_upload(build_request(body)))
                )
                await stack.enter_async_context(upload_store.receive_upload(build_request(build_form(bytes(1000)))))
                await asyncio.wait([task], timeout=0.1)
                assert not task.done()
            assert (await task).file_bytes == 3 * MIB

    asyncio.run(run())


def test_large_files_leave_decoder_slots_for_small_files():
    upload_store = create_store(workers=2)
    running_sizes = []

    async def hold_slot(file_bytes):
        async with upload_store.acquire_decoder_slot(SimpleNamespace(file_bytes=file_bytes)):
            running_sizes.append(file_bytes)
            await asyncio.Event().wait()

    async def run():
        tasks = [asyncio.create_task(hold_slot(size)) for size in [100 * MIB] * 20 + [MIB] * 20]
        await asyncio.wait(tasks, timeout=0)

    asyncio.run(run())
    assert running_sizes == [100 * MIB] * 8 + [MIB] * 8


def receive_once(upload_store, body):
    async def run():
        async with upload_store.receive_upload(build_request(body)) as upload:
            return Path(f"/proc/self/fd/{upload.file.fileno()}").readlink().parent

    return asyncio.run(run())


def test_upload_is_stored_on_disk_when_tmpdir_is_a_tmpfs(monkeypatch):
    assert directory.is_memory_backed(Path("/dev/shm"))
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert not directory.is_memory_backed(receive_once(create_store(), build_form(b"audio")))


def test_systemd_cache_directory_is_used_when_both_temporary_directories_are_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(directory, "is_memory_backed", lambda path: path != tmp_path)
    monkeypatch.setenv("CACHE_DIRECTORY", os.fspath(tmp_path))
    assert receive_once(create_store(), build_form(b"audio")) == tmp_path


def test_uploads_are_small_when_no_directory_is_on_disk(monkeypatch):
    monkeypatch.setattr(directory, "is_memory_backed", lambda _: True)
    receive_once(create_store(), build_form(b"audio"))
    with pytest.raises(LimitError, match=r"larger than 25 MB.*TMPDIR"):
        receive_once(create_store(), build_form(bytes(27 * MIB)))


def test_large_upload_leaves_free_disk_space(monkeypatch):
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * MIB))
    receive_once(create_store(), build_form(bytes(MIB)))
    with pytest.raises(UnavailableError, match="disk is almost full"):
        receive_once(create_store(), build_form(bytes(5 * MIB)))
