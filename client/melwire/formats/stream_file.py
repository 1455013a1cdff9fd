"""The .melwire file: a stream stored on disk, to be sent later. docs/files.md specifies the format."""

import copy
import json
import math
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from melwire import profiles, wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import AudioError
from melwire.profiles import Profile
from melwire.v1 import speech_pb2 as pb

SUFFIX = ".melwire"
MAGIC = b"MELWIRE"
MONO_VERSION = 1
MULTICHANNEL_VERSION = 2  # a reader of version 1 would silently stop after the first channel
STREAM_SIGNATURE = re.compile(MAGIC + rb"[\x01\x02]\x01\0{8}")  # the magic, the version and the header's type and frame

RECORD_FIELDS = struct.Struct("<BQI")  # type, frame, body length
RECORD_HEADER = struct.Struct("<BQII")  # those fields, then the CRC-32 of the fields and the body
DURATION = struct.Struct("<d")
MAX_BODY_BYTES = 1 << 19
MAX_FRAME = 1 << 48
# The type, frame and length of a record that can follow the header, with values in range.
RECORD_START = re.compile(rb"[\x02-\x05].{6}\0\0..[\0-\x08]\0", re.DOTALL)
READ_BYTES = 1 << 16
MAX_RESYNC_CHECKSUM_BYTES = 1 << 30  # bounds the CPU time spent on false record starts

# Servers refuse messages over 30 s. This also bounds the audio that one damaged record loses.
MAX_MESSAGE_FRAMES = 10 * FRAMES_PER_SECOND


class RecordType(IntEnum):
    HEADER = 1  # body: JSON
    FRAMES = 2  # body: the payload that starts at the frame
    GAP = 3
    COMMIT = 4  # the frame is done_until; body: resume_from
    END = 5  # body: the duration of the audio in seconds


class Record(NamedTuple):
    type: int
    frame: int
    body: bytes


def pack_record(record_type: RecordType, frame: int, body: bytes = b"") -> bytes:
    checksum = zlib.crc32(RECORD_FIELDS.pack(record_type, frame, len(body)) + body)
    return RECORD_HEADER.pack(record_type, frame, len(body), checksum) + body


def pack_header(profile: Profile, stream_id: str = "", *, channel: int | None = None, stream_count: int = 1) -> bytes:
    """With `channel`, this starts one of the `stream_count` streams of a multichannel file."""
    header = {"profile": profile.name, "rate": profile.rate, "fingerprint": profile.fingerprint, "stream_id": stream_id}
    version = MONO_VERSION
    if channel is not None:
        header |= {"channel": channel, "stream_count": stream_count}
        version = MULTICHANNEL_VERSION
    body = json.dumps(header, separators=(",", ":")).encode()
    return MAGIC + bytes([version]) + pack_record(RecordType.HEADER, 0, body)


def pack_message(message: pb.ClientMessage) -> bytes:
    if message.HasField("frames"):
        return pack_record(RecordType.FRAMES, message.frames.first_frame, message.frames.payload)
    return pack_record(RecordType.GAP, message.gap.from_frame)


def pack_commit(done_until: int, resume_from: int) -> bytes:
    return pack_record(RecordType.COMMIT, done_until, resume_from.to_bytes(8, "little"))


def pack_end(duration: float) -> bytes:
    return pack_record(RecordType.END, 0, DURATION.pack(duration))


def split_payload(profile: Profile, first_frame: int, payload: bytes) -> Iterator[pb.ClientMessage]:
    """Yield `payload` as messages of at most `MAX_MESSAGE_FRAMES`."""
    max_bytes = profile.count_bytes(MAX_MESSAGE_FRAMES)
    for offset in range(0, len(payload), max_bytes):
        frame_offset = offset // profile.block_bytes * profile.block_frames
        yield wire.build_frames_message(first_frame + frame_offset, payload[offset : offset + max_bytes])


def coalesce_frames(profile: Profile, messages: Iterable[pb.ClientMessage]) -> Iterator[pb.ClientMessage]:
    """Regroup consecutive frames into messages of `MAX_MESSAGE_FRAMES`, so that record headers add little overhead."""
    pending = pb.Frames()
    for message in messages:
        if message.HasField("frames"):
            first_frame = pending.first_frame if pending.payload else message.frames.first_frame
            parts = list(split_payload(profile, first_frame, pending.payload + message.frames.payload))
            pending = parts.pop().frames if parts else pending
            yield from parts
        else:
            yield from split_payload(profile, pending.first_frame, pending.payload)
            pending = pb.Frames()
            yield message
    yield from split_payload(profile, pending.first_frame, pending.payload)


class RecordParser:
    """Iterates over the records that have a valid CRC, and resynchronizes after one that does not."""

    def __init__(self, file: BinaryIO) -> None:
        self.is_damaged = False  # whether bytes were skipped before a valid record
        self._file = file
        self._buffer = bytearray()
        self._resync_budget_bytes = MAX_RESYNC_CHECKSUM_BYTES

    def __iter__(self) -> Iterator[Record]:
        while self._fill_buffer(RECORD_HEADER.size):
            if record := self._parse_record():
                del self._buffer[: RECORD_HEADER.size + len(record.body)]
                yield record
                continue
            record_type, frame, body_length, _ = RECORD_HEADER.unpack_from(self._buffer)
            is_truncated = len(self._buffer) - RECORD_HEADER.size < body_length <= MAX_BODY_BYTES
            truncated_body = bytes(self._buffer[RECORD_HEADER.size :]) if is_truncated else b""
            if not self._resynchronize():
                # A torn last write, which a power failure can leave with zeros after it.
                if record_type == RecordType.FRAMES and frame <= MAX_FRAME:
                    yield Record(record_type, frame, truncated_body)
                return
            self.is_damaged = True

    def _fill_buffer(self, byte_count: int) -> bool:
        while len(self._buffer) < byte_count and (data := self._file.read(READ_BYTES)):
            self._buffer += data
        return len(self._buffer) >= byte_count

    def _parse_record(self) -> Record | None:
        """Return the record at the start of the buffer, if it is complete and valid."""
        if not self._fill_buffer(RECORD_HEADER.size):
            return None
        record_type, frame, body_length, checksum = RECORD_HEADER.unpack_from(self._buffer)
        end = RECORD_HEADER.size + body_length
        if frame > MAX_FRAME or body_length > MAX_BODY_BYTES or not self._fill_buffer(end):
            return None
        body = bytes(self._buffer[RECORD_HEADER.size : end])
        if zlib.crc32(body, zlib.crc32(self._buffer[: RECORD_FIELDS.size])) != checksum:
            self._resync_budget_bytes -= max(end, 1024)
            return None
        return Record(record_type, frame, body)

    def _resynchronize(self) -> bool:
        """Discard bytes up to the next valid record. Return False if there is none."""
        while self._resync_budget_bytes > 0:
            if match := RECORD_START.search(self._buffer, 1):
                del self._buffer[: match.start()]
                if self._parse_record():
                    return True
            else:
                del self._buffer[: -RECORD_FIELDS.size]
                if not self._fill_buffer(len(self._buffer) + 1):
                    break
        return False


class StreamFileReader:
    """Iterates over the messages of one stream. Missing records become gaps, so the sequence is always valid.

    After the iteration, `has_end_record` says whether it had an end record, and `seconds` is its duration.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.has_end_record = False
        self.seconds = 0.0
        self.position = 0
        self.done_until = 0
        self.resume_from = 0
        signature = file.read(len(MAGIC) + 1)
        if signature[:-1] == MAGIC and signature[-1] > MULTICHANNEL_VERSION:
            raise AudioError(f"the file has format version {signature[-1]}: a newer melwire is needed to read it")
        self._parser = RecordParser(file)
        self._records = iter(self._parser)
        try:
            header = json.loads(next(self._records).body)
            profile_name = str(header["profile"])
            rate = int(header["rate"])
            fingerprint = str(header["fingerprint"])
            self.stream_id = str(header["stream_id"])
            self.channel = int(header["channel"]) if "channel" in header else None
            self.stream_count = int(header.get("stream_count", 1))
        except (StopIteration, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise AudioError("the header of the .melwire file is damaged or cut short") from error
        # Forwarding needs only the block size, so the tables themselves may be on the server alone.
        self.profile = copy.copy(profiles.shipped(profile_name, rate))
        self.profile.fingerprint = fingerprint

    @property
    def is_damaged(self) -> bool:
        return self._parser.is_damaged

    def __iter__(self) -> Iterator[pb.ClientMessage]:
        profile = self.profile
        in_talkspurt = False
        for record_type, frame, body in self._records:
            if record_type == RecordType.FRAMES:
                # A writer that retries after a short write repeats frames.
                repeated_blocks = max(0, math.ceil((self.position - frame) / profile.block_frames))
                first_frame = frame + repeated_blocks * profile.block_frames
                payload = body[repeated_blocks * profile.block_bytes : len(body) - len(body) % profile.block_bytes]
                if not payload:
                    continue
                if in_talkspurt and first_frame != self.position:
                    yield wire.build_gap_message(self.position)
                in_talkspurt = True
                self.position = first_frame + profile.count_frames(payload)
                yield from split_payload(profile, first_frame, payload)
            elif record_type == RecordType.GAP:
                # A gap must start within the last block that was read.
                is_in_last_block = self.position - profile.block_frames < frame <= self.position
                yield wire.build_gap_message(frame if is_in_last_block or not in_talkspurt else self.position)
                self.position = frame if is_in_last_block else max(frame, self.position)
                in_talkspurt = False
            elif record_type == RecordType.COMMIT:
                self.done_until = frame
                self.resume_from = int.from_bytes(body, "little")
            elif record_type == RecordType.END and len(body) == DURATION.size:
                (self.seconds,) = DURATION.unpack(body)
                self.has_end_record = True
                break
        if not (self.has_end_record and 0 <= self.seconds <= MAX_FRAME / FRAMES_PER_SECOND):
            self.seconds = self.position / FRAMES_PER_SECOND
        if in_talkspurt or not self.has_end_record:
            yield wire.build_gap_message(self.position)
