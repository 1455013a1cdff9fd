import asyncio
import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from melwire.errors import UsageError
from melwire.v1 import speech_pb2 as pb
from melwire_server import sinks
from melwire_server.backends import StreamInfo
from melwire_server.sinks import FileSink, append_atomically, format_final
from support.raw_client import PROFILE

INFO = StreamInfo(PROFILE, device_id="buoy", stream_id="stream")
LINE = b'{"device_id": "buoy"}\n'


def build_commit(start_frame):
    return pb.Commit(words=[pb.Word(text="Hello.", start_frame=start_frame, frames=8, confidence=0.9)])


def submit_final(sink, start_frame):
    result = asyncio.get_running_loop().create_future()
    sink.write_final(INFO, build_commit(start_frame), result.set_result)
    return result


def read_frames(path):
    return [json.loads(line)["frame"] for line in path.read_text().splitlines()]


def write_until_disk_is_full(file, data):
    file.write(data[:10])
    raise OSError(errno.ENOSPC, "No space left on device")


def test_line_has_the_documented_fields():
    line = format_final(INFO, build_commit(29))
    entry = json.loads(line)
    assert line.startswith(sinks.LINE_PREFIX) and entry.pop("time")
    assert entry == {
        "device_id": "buoy",
        "stream_id": "stream",
        "frame": 29,
        "text": "Hello.",
        "start": 0.29,
        "end": 0.37,
        "words": [{"word": "Hello.", "start": 0.29, "end": 0.37, "confidence": 0.9}],
        "warnings": [],
    }


@pytest.mark.parametrize("previous_lines", [b"", LINE])
def test_line_torn_at_any_offset_is_removed(tmp_path, previous_lines):
    path = tmp_path / "finals.jsonl"
    for length in range(len(LINE) - 1):
        path.write_bytes(previous_lines + LINE[:length])
        append_atomically(path, LINE)
        assert path.read_bytes() == previous_lines + LINE


@pytest.mark.parametrize("last_line", [LINE[:-1], b"my notes"])
def test_complete_or_foreign_last_line_is_kept(tmp_path, last_line):
    path = tmp_path / "finals.jsonl"
    path.write_bytes(last_line)
    append_atomically(path, LINE)
    assert path.read_bytes() == last_line + b"\n" + LINE


def test_writers_that_share_a_file_do_not_interleave(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "_write_all", lambda file, data: [file.write(bytes([byte])) for byte in data])
    path = tmp_path / "finals.jsonl"
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: append_atomically(path, LINE), range(40)))
    assert path.read_bytes() == LINE * 40


def test_unwritable_path_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="cannot write to the sink"):
        FileSink(tmp_path / "missing" / "finals.jsonl", lambda: None)


def test_full_disk_fails_the_queue_and_the_sink_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "PROBE_INTERVAL_SECONDS", 0.001)
    path = tmp_path / "finals.jsonl"

    async def run_scenario():
        health_changes = asyncio.Queue()
        sink = FileSink(path, lambda: health_changes.put_nowait(sink.error))
        assert await asyncio.gather(submit_final(sink, 1), submit_final(sink, 2)) == [None, None]
        with monkeypatch.context() as patch:
            patch.setattr(sinks, "_write_all", write_until_disk_is_full)
            results = await asyncio.gather(submit_final(sink, 3), submit_final(sink, 4))
            assert read_frames(path) == [1, 2]
            assert [error.code for error in [*results, await submit_final(sink, 5)]] == ["unavailable"] * 3
            assert "No space left" in await health_changes.get()
        assert await health_changes.get() == ""
        assert await submit_final(sink, 3) is None
        await sink.close()

    asyncio.run(run_scenario())
    assert read_frames(path) == [1, 2, 3]


def test_stalled_write_times_out_without_blocking_the_event_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "WRITE_TIMEOUT_SECONDS", 0.01)
    release_write = threading.Event()

    async def run_scenario():
        sink = FileSink(tmp_path / "finals.jsonl", lambda: None)
        monkeypatch.setattr(sinks, "_write_all", lambda file, data: release_write.wait(10))
        assert "a write took more than" in str(await submit_final(sink, 1))
        release_write.set()
        await sink.close()

    asyncio.run(run_scenario())
