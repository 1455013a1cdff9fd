import asyncio
import io
import json
from types import SimpleNamespace

import pytest
from wyoming.audio import AudioChunk
from wyoming.event import Event, write_event

from melwire.errors import LimitError, ProtocolError, UnavailableError
from melwire_server.gateways.keyless import JSON_BUDGET_BYTES, ConnectionLimiter
from melwire_server.gateways.wyoming.events import CHUNK_BYTES, AudioFormatData, EventReader
from melwire_server.gateways.wyoming.handler import build_info
from melwire_server.settings import Settings
from support.speech import split_chunks


def serialize_event(event):
    file = io.BytesIO()
    write_event(event, file)
    return file.getvalue()


def read_events(data, event_count, chunk_size=1 << 20):
    """Return (event, payload chunks) pairs, and check that nothing stays charged to the budget."""
    budget = ConnectionLimiter(Settings()).json_budget

    async def feed_chunks(stream):
        for chunk in split_chunks(data, chunk_size):
            stream.feed_data(chunk)
            await asyncio.sleep(0)
        stream.feed_eof()

    async def run():
        stream = asyncio.StreamReader(CHUNK_BYTES)
        reader = EventReader(stream, budget, 60)
        feeder = asyncio.create_task(feed_chunks(stream))
        results = []
        for _ in range(event_count):
            event = await reader.read_event()
            event.reservation.close()
            results.append((event, [chunk async for chunk in reader.iter_payload()]))
        await feeder
        return results

    try:
        return asyncio.run(run())
    finally:
        assert budget.free_bytes == JSON_BUDGET_BYTES


@pytest.mark.parametrize("chunk_size", [61, 5000, 1 << 20])
def test_events_do_not_depend_on_chunk_size_and_payloads_are_streamed(chunk_size):
    names = [f"{index:ü<30}" for index in range(1200)]
    audio = bytes(range(256)) * 200
    data = json.dumps({"type": "transcribe", "data": {"transcript_terms": ["term"] * 5000}}).encode() + b"\n"
    data += serialize_event(Event("transcribe", {"transcript_names": names}))
    data += serialize_event(AudioChunk(8000, 2, 1, audio).event())
    (inline, _), (block, _), (chunk, payload) = read_events(data, 3, chunk_size)
    assert inline.data.transcript_terms == ["term"] * 1000 and block.data.transcript_names == names[:1000]
    assert chunk.data == AudioFormatData(rate=8000, width=2, channels=1)
    assert b"".join(payload) == audio and max(map(len, payload)) == CHUNK_BYTES


def test_data_block_overrides_header_data():
    data = b'{"type": "audio-start", "data": {"rate": 1, "width": 2, "channels": 1}, "data_length": 11}\n{"rate": 8}'
    ((event, _),) = read_events(data, 1)
    assert event.data == AudioFormatData(rate=8, width=2, channels=1)


@pytest.mark.parametrize(
    ("data", "error_class"),
    [
        (b'{"type": "transcribe", "data_length": 1048576}\n', LimitError),
        (b'{"type": "audio-stop", "payload_length": 16777217}\n', LimitError),
        (b'{"type": "ping", "data_length": 1.5}\n', ProtocolError),
        (b'{"type": []}\n', ProtocolError),
        (b'{"type": "ping", "data": [1]}\n', ProtocolError),
        (b'{"type": "ping", "data_length": 500000}\n' + b"[" * 500_000, ProtocolError),
        (b'{"type": "ping", "data_length": 500000}\n' + b" " * 400_000, ConnectionResetError),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_invalid_event_raises_and_releases_its_reservation(data, error_class):
    with pytest.raises(error_class):
        read_events(data, 1)


class StubService:
    settings = Settings()
    backend = SimpleNamespace(languages=())
    is_ready = False


def test_describe_fails_while_starting_and_never_lists_no_language():
    service = StubService()
    with pytest.raises(UnavailableError):
        build_info(service)
    service.is_ready = True
    assert "en" in build_info(service).asr[0].models[0].languages
