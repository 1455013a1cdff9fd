"""Reads Wyoming events. The library's reader buffers each event whole, at whatever size the peer declares."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from melwire.errors import IdleError, LimitError, ProtocolError
from melwire_server.gateways.audio_stream.open_message import limit_phrases
from melwire_server.gateways.audio_stream.validation import validate_fields
from melwire_server.gateways.byte_budget import ByteBudget, Reservation
from melwire_server.gateways.keyless import MAX_JSON_BYTES

CHUNK_BYTES = 8 << 10  # also the limit of the StreamReader, which buffers twice that
MAX_HEADER_BYTES = 64 << 10
MAX_TYPE_LENGTH = 64
MAX_PAYLOAD_BYTES = 16 << 20

Phrases = Annotated[list[str] | None, AfterValidator(lambda phrases: limit_phrases(phrases or ()))]


class TranscribeData(BaseModel):
    language: str | None = None
    transcript_names: Phrases = None
    transcript_terms: Phrases = None


class AudioFormatData(BaseModel):
    rate: int
    width: int
    channels: int


class PingData(BaseModel):
    text: str | None = None


DATA_SCHEMAS: dict[str, type[BaseModel]] = {
    "transcribe": TranscribeData,
    "audio-start": AudioFormatData,
    "audio-chunk": AudioFormatData,
    "ping": PingData,
}


@dataclass(frozen=True, kw_only=True)
class WyomingEvent:
    """`data` has only the fields that are used, since parsed JSON can take 25 times the memory of its text."""

    type: str
    data: BaseModel | None
    reservation: Reservation  # for `data`; the receiver closes it


def _parse_object(text: bytes | bytearray) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict):
        raise ProtocolError("this is not a Wyoming event: expected a JSON object")
    return fields


def _parse_header(line: bytearray) -> tuple[str, int, int]:
    """Return the event's type, and the sizes in bytes of its data and its payload."""
    header = _parse_object(line)
    event_type = header.get("type")
    data_bytes = header.get("data_length") or 0
    payload_bytes = header.get("payload_length") or 0
    if not (isinstance(event_type, str) and isinstance(data_bytes, int) and isinstance(payload_bytes, int)):
        raise ProtocolError("this is not a Wyoming event: type must be a string, and the lengths integers")
    if len(line) + data_bytes > MAX_JSON_BYTES:
        raise LimitError(f"an event's header and data may have {MAX_JSON_BYTES} bytes at most")
    if payload_bytes > MAX_PAYLOAD_BYTES:
        raise LimitError(f"an event's payload may have {MAX_PAYLOAD_BYTES} bytes at most")
    return event_type[:MAX_TYPE_LENGTH], max(data_bytes, 0), max(payload_bytes, 0)


def _parse_data(event_type: str, line: bytearray, block: bytearray) -> BaseModel | None:
    """The fields of the data `block` override those in the header `line`."""
    fields = _parse_object(line).get("data") or {}
    if not isinstance(fields, dict):
        raise ProtocolError("this is not a Wyoming event: data must be a JSON object")
    if block:
        fields |= _parse_object(block)
    schema = DATA_SCHEMAS.get(event_type)
    return validate_fields(schema, fields, event_type) if schema else None


class EventReader:
    def __init__(self, reader: asyncio.StreamReader, json_budget: ByteBudget, idle_seconds: float) -> None:
        self._reader = reader
        self._json_budget = json_budget
        self._idle_seconds = idle_seconds
        self._unread_payload_bytes = 0

    async def read_event(self) -> WyomingEvent:
        """Read the next event except its payload, after skipping the unread payload of the previous one."""
        async for _ in self.iter_payload():
            pass
        reservation = Reservation(self._json_budget, MAX_JSON_BYTES)
        try:
            line = await self._read_line(reservation)
            event_type, data_bytes, self._unread_payload_bytes = _parse_header(line)
            block = bytearray()
            while len(block) < data_bytes:
                block += await self._read_chunk(data_bytes - len(block))
                await reservation.reserve_total(len(line) + len(block))
            return WyomingEvent(type=event_type, data=_parse_data(event_type, line, block), reservation=reservation)
        except BaseException:
            reservation.close()
            raise

    async def iter_payload(self) -> AsyncIterator[bytes]:
        """Yield the payload of the last event in chunks."""
        while self._unread_payload_bytes:
            chunk = await self._read_chunk(self._unread_payload_bytes)
            self._unread_payload_bytes -= len(chunk)
            yield chunk

    @contextmanager
    def _convert_read_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise IdleError(f"the client was idle for {self._idle_seconds:g} s") from None
        except asyncio.IncompleteReadError:
            raise ConnectionResetError from None

    async def _read_chunk(self, max_bytes: int) -> bytes:
        with self._convert_read_errors():
            return await asyncio.wait_for(self._reader.readexactly(min(max_bytes, CHUNK_BYTES)), self._idle_seconds)

    async def _read_line(self, reservation: Reservation) -> bytearray:
        line = bytearray()
        while not line.endswith(b"\n"):
            try:
                with self._convert_read_errors():
                    line += await asyncio.wait_for(self._reader.readuntil(), self._idle_seconds)
            except asyncio.LimitOverrunError as error:
                line += await self._read_chunk(error.consumed)
            if len(line) > MAX_HEADER_BYTES:
                raise ProtocolError(f"this is not a Wyoming event: no newline within {MAX_HEADER_BYTES} bytes")
            await reservation.reserve_total(len(line))
        return line
