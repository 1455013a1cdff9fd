import io
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melwire import profiles, wire
from melwire.errors import AudioError, MelwireError
from melwire.formats import stream_file
from melwire.formats.stream_file import StreamFileReader

# Derived from docs/files.md: two frames of pcm at 8 kHz from frame 7, a gap, and the end at 0.5 s.
HEADER = b'{"profile":"pcm","rate":8000,"fingerprint":"","stream_id":""}'
VERSION_1_FILE_BYTES = b"MELWIRE\x01" + b"".join(
    fields + zlib.crc32(fields + body).to_bytes(4, "little") + body
    for fields, body in [
        (bytes.fromhex("01 0000000000000000 3d000000"), HEADER),
        (bytes.fromhex("02 0700000000000000 40010000"), b"\x01\x02" * 160),
        (bytes.fromhex("03 0900000000000000 00000000"), b""),
        (bytes.fromhex("05 0000000000000000 08000000"), bytes.fromhex("000000000000e03f")),
    ]
)
PCM = profiles.shipped("pcm", 8000)
MESSAGES = [
    *(wire.build_frames_message(frame, bytes([frame + 1]) * 320) for frame in (0, 2, 4)),
    wire.build_gap_message(6),
    *(wire.build_frames_message(frame, bytes([frame + 1]) * 320) for frame in (20, 22)),
    wire.build_gap_message(24),
]


def read_records(records):
    reader = StreamFileReader(io.BytesIO(stream_file.pack_header(PCM) + b"".join(records) + stream_file.pack_end(1)))
    return reader, list(reader)


def select_frames(messages):
    return [message for message in messages if message.HasField("frames")]


def assert_valid_sequence(messages):
    assert messages[-1].HasField("gap")
    for before, after in pairwise(messages):
        if before.HasField("frames"):
            end = before.frames.first_frame + PCM.count_frames(before.frames.payload)
            assert (after.frames.first_frame if after.HasField("frames") else after.gap.from_frame) == end


def test_version_1_is_read_and_written_as_documented():
    messages = [wire.build_frames_message(7, b"\x01\x02" * 160), wire.build_gap_message(9)]
    reader = StreamFileReader(io.BytesIO(VERSION_1_FILE_BYTES))
    assert (list(reader), reader.has_end_record, reader.seconds) == (messages, True, 0.5)
    records = [stream_file.pack_header(PCM), *map(stream_file.pack_message, messages), stream_file.pack_end(0.5)]
    assert b"".join(records) == VERSION_1_FILE_BYTES


def test_newer_version_is_refused():
    with pytest.raises(AudioError, match="version 3"):
        StreamFileReader(io.BytesIO(b"MELWIRE\x03" + VERSION_1_FILE_BYTES[8:]))


@pytest.mark.parametrize("index", range(len(MESSAGES)))
def test_damaged_record_loses_only_its_own_frames(index):
    records = [stream_file.pack_message(message) for message in MESSAGES]
    record = records[index]
    for offset in {*range(17), len(record) - 1}:
        bit_error = record[:offset] + bytes([record[offset] ^ 4]) + record[offset + 1 :]
        for damaged in (bit_error, record[: max(offset - 1, 1)]):
            reader, messages = read_records([*records[:index], damaged, *records[index + 1 :]])
            assert select_frames(messages) == select_frames(MESSAGES[:index] + MESSAGES[index + 1 :])
            assert reader.is_damaged and reader.has_end_record
            assert_valid_sequence(messages)


def test_record_repeated_after_short_write_is_read_once():
    records = [stream_file.pack_message(message) for message in MESSAGES]
    assert read_records([records[0], records[1][:40], records[1], *records[1:]])[1] == MESSAGES


def test_long_record_is_split_into_messages_that_servers_accept():
    payload = bytes(range(160)) * 3100
    _, messages = read_records([stream_file.pack_message(wire.build_frames_message(3, payload))])
    assert b"".join(message.frames.payload for message in messages) == payload
    assert max(PCM.count_frames(message.frames.payload) for message in messages) == 1000
    assert_valid_sequence(messages)


def test_coalescing_joins_consecutive_frames_only():
    messages = list(stream_file.coalesce_frames(PCM, MESSAGES))
    assert [(message.frames.first_frame, len(message.frames.payload)) for message in messages[::2]] == [
        (0, 960),
        (20, 640),
    ]
    assert_valid_sequence(messages)


@given(st.integers(0, len(VERSION_1_FILE_BYTES) - 1), st.binary(max_size=20), st.booleans())
def test_modified_file_is_never_reported_intact_with_other_messages(offset, replacement, truncate):
    content = (
        VERSION_1_FILE_BYTES[:offset]
        + replacement
        + (b"" if truncate else VERSION_1_FILE_BYTES[offset + len(replacement) :])
    )
    try:
        reader = StreamFileReader(io.BytesIO(content))
        messages = list(reader)
    except MelwireError:
        return
    assert (
        not reader.has_end_record
        or reader.is_damaged
        or messages == list(StreamFileReader(io.BytesIO(VERSION_1_FILE_BYTES)))
    )
