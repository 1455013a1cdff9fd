"""Splits a client's large WebSocket frames into fragments, as RFC 6455 section 5.4 allows an intermediary to.

The websockets library buffers each frame whole, and a Vosk client may send a 16 MiB recording as one frame.
"""

import struct
from collections.abc import Iterator

MAX_FRAGMENT_BYTES = 16 << 10  # a multiple of MASK_KEY_BYTES, so every fragment can reuse the frame's masking key
MASK_KEY_BYTES = 4
BASE_HEADER_BYTES = 2
FIN_BIT = 0x80
MASK_BIT = 0x80
CONTROL_BIT = 0x08
CONTINUATION_OPCODE = 0
LENGTH_CODE_16_BIT = 126
EXTENDED_LENGTH_BYTES = {LENGTH_CODE_16_BIT: 2, 127: 8}


class FrameFragmenter:
    """A frame that is invalid or exceeds `max_frame_bytes` is passed on unchanged, for the library to reject."""

    def __init__(self, max_frame_bytes: int) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._buffer = bytearray()
        self._remaining_bytes = 0  # of the current frame's payload
        self._is_splitting = False
        self._first_byte = 0  # of the next fragment: the flags and the opcode
        self._mask_key = b""

    def push(self, data: bytes) -> bytes:
        self._buffer += data
        return b"".join(self._iter_output())

    def _iter_output(self) -> Iterator[bytes]:
        while self._buffer:
            if not self._remaining_bytes:
                if (header := self._read_header()) is None:
                    return
                yield header
            elif not self._is_splitting:
                yield self._read_payload(min(self._remaining_bytes, len(self._buffer)))
            elif len(self._buffer) >= (size := min(self._remaining_bytes, MAX_FRAGMENT_BYTES)):
                yield self._build_fragment_header(size) + self._read_payload(size)
            else:
                return

    def _consume_bytes(self, count: int) -> bytes:
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def _read_payload(self, count: int) -> bytes:
        self._remaining_bytes -= count
        return self._consume_bytes(count)

    def _read_header(self) -> bytes | None:
        """Return the bytes to pass on, or None if the header is incomplete."""
        if len(self._buffer) < BASE_HEADER_BYTES:
            return None
        is_masked = bool(self._buffer[1] & MASK_BIT)
        length_code = self._buffer[1] & ~MASK_BIT
        length_end = BASE_HEADER_BYTES + EXTENDED_LENGTH_BYTES.get(length_code, 0)
        header_bytes = length_end + MASK_KEY_BYTES * is_masked
        if len(self._buffer) < header_bytes:
            return None
        header = self._consume_bytes(header_bytes)
        extended_length = header[BASE_HEADER_BYTES:length_end]
        self._remaining_bytes = int.from_bytes(extended_length) if extended_length else length_code
        self._first_byte = header[0]
        self._mask_key = header[length_end:]
        is_data = is_masked and not header[0] & CONTROL_BIT
        self._is_splitting = is_data and MAX_FRAGMENT_BYTES < self._remaining_bytes <= self._max_frame_bytes
        return b"" if self._is_splitting else header

    def _build_fragment_header(self, size: int) -> bytes:
        first_byte = self._first_byte if size == self._remaining_bytes else self._first_byte & ~FIN_BIT
        self._first_byte = self._first_byte & FIN_BIT | CONTINUATION_OPCODE
        if size < LENGTH_CODE_16_BIT:
            return struct.pack("!BB", first_byte, MASK_BIT | size) + self._mask_key
        return struct.pack("!BBH", first_byte, MASK_BIT | LENGTH_CODE_16_BIT, size) + self._mask_key
