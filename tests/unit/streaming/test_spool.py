import asyncio
import errno
import os
import threading
from types import SimpleNamespace

import pytest

from melwire import profiles, wire
from melwire.errors import UnavailableError, UsageError
from melwire.formats import stream_file
from melwire.streaming import spool as spool_module
from melwire.streaming import spool_file
from melwire.streaming.spool import open_spool
from melwire.v1 import speech_pb2 as pb

PROFILE = profiles.shipped("es201108", 16000)


def build_second(index):
    return wire.build_frames_message(100 * index, bytes([index % 255 + 1]) * 600)


def read_spool(directory):
    """Return the `done_until`, and the seconds of payload, that the next process would restore."""

    async def restore_buffer():
        async with open_spool(directory, PROFILE) as spool:
            buffer = spool.buffer.copy()
            messages = iter(lambda: buffer.take_message(max_frames=100), None)
            return buffer.done_until, [message for message in messages if message.HasField("frames")]

    return asyncio.run(restore_buffer())


@pytest.fixture
def disk(monkeypatch):
    """Limits each write of the spool to `max_write_bytes`, and their total to `free_bytes`."""
    disk = SimpleNamespace(max_write_bytes=1 << 30, free_bytes=1 << 30, threads=set())

    def write_bytes(descriptor, data):
        disk.threads.add(threading.current_thread())
        if not disk.free_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        byte_count = os.write(descriptor, data[: min(disk.max_write_bytes, disk.free_bytes)])
        disk.free_bytes -= byte_count
        return byte_count

    monkeypatch.setattr(spool_file, "os", SimpleNamespace(**{**vars(os), "write": write_bytes}))
    monkeypatch.setattr(spool_module, "MIN_RETRY_SECONDS", 0.001)
    return disk


async def append_seconds(spool, indices):
    """Return once a write has been attempted."""
    for index in indices:
        spool.append_message(build_second(index))
    await spool.apply_commit(pb.Commit(done_until=spool.buffer.done_until, resume_from=spool.buffer.resume_from))


def test_the_next_process_continues_the_stream_and_a_finished_one_leaves_no_file(tmp_path):
    async def run_processes():
        async with open_spool(tmp_path, PROFILE) as first_spool:
            await append_seconds(first_spool, range(3))
            await first_spool.apply_commit(pb.Commit(done_until=150, resume_from=100))
        async with open_spool(tmp_path, PROFILE) as spool:
            assert (spool.stream_id, spool.start_frame) == (first_spool.stream_id, 300)
            assert (spool.buffer.done_until, spool.buffer.resume_from, spool.buffer.size_bytes) == (150, 100, 1200)
            await spool.apply_commit(pb.Commit(done_until=300, resume_from=300))

    asyncio.run(run_processes())
    assert not (tmp_path / "stream.melwire").exists()


def test_short_writes_are_completed_off_the_event_loop(tmp_path, disk):
    disk.max_write_bytes = 100

    async def write_spool():
        async with open_spool(tmp_path, PROFILE) as spool:
            for index in range(3):
                await append_seconds(spool, [index])
            spool.append_message(build_second(3))

    asyncio.run(write_spool())
    assert read_spool(tmp_path) == (0, [build_second(index) for index in range(4)])
    assert threading.current_thread() not in disk.threads


def test_a_full_disk_is_logged_and_the_spool_catches_up(tmp_path, disk, caplog):
    async def write_spool():
        async with open_spool(tmp_path, PROFILE) as spool:
            await append_seconds(spool, [0])
            disk.free_bytes = 100
            await append_seconds(spool, [1])
            await append_seconds(spool, [2])
            assert "No space left on device" in caplog.text
            disk.free_bytes = 1 << 30
            while spool.describe_write_failure():
                await asyncio.sleep(0.001)
            assert (tmp_path / "stream.melwire").stat().st_size > 1800

    asyncio.run(asyncio.wait_for(write_spool(), 60))
    assert read_spool(tmp_path) == (0, [build_second(index) for index in range(3)])


def test_a_full_disk_is_the_reported_cause_and_leaves_the_file_readable(tmp_path, disk):
    async def write_spool():
        async with open_spool(tmp_path, PROFILE) as spool:
            await append_seconds(spool, [0])
            disk.free_bytes = 10
            await append_seconds(spool, [1])
            raise UnavailableError("connection refused")

    with pytest.raises(UsageError, match=r"cannot write the spool .*: No space left on device"):
        asyncio.run(write_spool())
    assert read_spool(tmp_path) == (0, [build_second(0)])  # while the disk is still full
    assert not (tmp_path / "stream.new").exists()


def test_a_record_torn_in_mid_file_loses_only_its_own_frames(tmp_path):
    records = [stream_file.pack_message(build_second(index)) for index in range(3)]
    header = stream_file.pack_header(PROFILE, "torn")
    (tmp_path / "stream.melwire").write_bytes(header + records[0] + records[1][:300] + records[2])
    assert read_spool(tmp_path) == (0, [build_second(0), build_second(2)])


def test_the_file_is_compacted(tmp_path):
    async def write_spool():
        async with open_spool(tmp_path, PROFILE) as spool:
            for end in range(100, 1001, 100):
                await append_seconds(spool, range(end - 100, end))
                await spool.apply_commit(pb.Commit(done_until=100 * end - 50, resume_from=100 * end - 100))

    asyncio.run(write_spool())
    assert (tmp_path / "stream.melwire").stat().st_size < 300_000
    assert read_spool(tmp_path) == (99_950, [build_second(999)])


def test_a_second_stream_or_another_profile_is_refused_and_the_file_is_kept(tmp_path):
    async def open_conflicting_spools():
        async with open_spool(tmp_path, PROFILE) as spool:
            await append_seconds(spool, [0])
            with pytest.raises(UsageError, match="another stream"):
                await open_spool(tmp_path, PROFILE).__aenter__()
        with pytest.raises(UsageError, match="holds speech in es201108"):
            await open_spool(tmp_path, profiles.shipped("pcm", 16000)).__aenter__()

    asyncio.run(open_conflicting_spools())
    assert read_spool(tmp_path) == (0, [build_second(0)])
