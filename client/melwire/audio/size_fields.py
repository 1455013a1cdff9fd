"""Compares the size that a header declares with the size of the file.

FFmpeg stops at a stale size, which hides audio, and does not report a size that exceeds the file.
"""

import re
import struct
from dataclasses import dataclass, replace

from melwire.audio.concatenation import ASF_HEADER_GUID, get_ogg_page_size
from melwire.audio.source import ByteRange

MAX_CHUNKS = 1000
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
# A writer that cannot seek declares a size at or above this, by the width of the field in bytes.
MIN_PLACEHOLDER_SIZES = {4: 0x7F000000, 8: 1 << 62}
MAX_OGG_PAGE_BYTES = 65307
ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_FILE_SIZE_OFFSET = 40  # in the file properties object
RF64_DATA_SIZE_OFFSET = 28
AVI_INDEX = re.compile(rb"(?:(?:\d\d..|rec ).{12})++", re.DOTALL)
MAX_AVI_INDEX_BYTES = 1 << 24


@dataclass(frozen=True, kw_only=True)
class ChunkLayout:
    """A file that is a sequence of chunks, each with an identifier, a size and a body."""

    first_chunk_offset: int
    size_format: str
    id_bytes: int = 4
    alignment_bytes: int = 2
    size_includes_header: bool = False
    audio_chunk_id: bytes = b"data"

    @property
    def header_bytes(self) -> int:
        return self.id_bytes + struct.calcsize(self.size_format)

    def read_chunk_header(self, data: ByteRange, offset: int) -> tuple[bytes, int] | None:
        """Return the chunk's identifier and the size of its body."""
        header = data.read_at(offset, self.header_bytes)
        if len(header) < self.header_bytes:
            return None
        (size,) = struct.unpack_from(self.size_format, header, self.id_bytes)
        return header[:4], max(0, size - self.header_bytes * self.size_includes_header)


CHUNK_LAYOUTS = {
    b"RIFF": ChunkLayout(first_chunk_offset=12, size_format="<I"),
    b"RF64": ChunkLayout(first_chunk_offset=12, size_format="<I"),
    b"RIFX": ChunkLayout(first_chunk_offset=12, size_format=">I"),
    b"FORM": ChunkLayout(first_chunk_offset=12, size_format=">I", audio_chunk_id=b"SSND"),
    b"caff": ChunkLayout(first_chunk_offset=8, size_format=">Q", alignment_bytes=1),
    b"riff": ChunkLayout(
        first_chunk_offset=40, size_format="<Q", id_bytes=16, alignment_bytes=8, size_includes_header=True
    ),
}


def _is_placeholder(size: int, size_format: str) -> bool:
    return size >= MIN_PLACEHOLDER_SIZES[struct.calcsize(size_format)]


def _pack_size(size: int, size_format: str) -> bytes:
    return struct.pack(size_format, min(size, 256 ** struct.calcsize(size_format) - 1))


def _is_metadata(data: ByteRange, offset: int, layout: ChunkLayout) -> bool:
    """Whether the bytes at `offset` are a chunk or a tag, as opposed to more audio."""
    if not (header := layout.read_chunk_header(data, offset)) or data.read_at(offset, 16).startswith(TAG_SIGNATURES):
        return True
    chunk_id, size = header
    return all(32 <= byte < 127 for byte in chunk_id) and offset + size <= data.size


def _find_chunk(data: ByteRange, layout: ChunkLayout, chunk_id: bytes) -> tuple[int, int] | None:
    """Return the offset of a top-level chunk, and the declared size of its body."""
    offset = layout.first_chunk_offset
    for _ in range(MAX_CHUNKS):
        if not (header := layout.read_chunk_header(data, offset)):
            break
        current_id, size = header
        if current_id == chunk_id:
            return offset, size
        offset += layout.header_bytes + size + -size % layout.alignment_bytes
    return None


def has_intact_avi_index(data: ByteRange) -> bool:
    """Whether `data` is an AVI file that ends with a complete, well-formed index."""
    layout = CHUNK_LAYOUTS[b"RIFF"]
    if data.read_at(8, 4) != b"AVI " or not (chunk := _find_chunk(data, layout, b"idx1")):
        return False
    offset, size = chunk
    body_offset = offset + layout.header_bytes
    is_complete = body_offset + size == data.size and size <= MAX_AVI_INDEX_BYTES
    return is_complete and bool(AVI_INDEX.fullmatch(data.read_at(body_offset, size)))


def _check_audio_chunk(data: ByteRange, layout: ChunkLayout) -> tuple[ByteRange, bool | None]:
    if not (chunk := _find_chunk(data, layout, layout.audio_chunk_id)):
        return data, None
    offset, size = chunk
    body_offset = offset + layout.header_bytes
    field_offset = offset + layout.id_bytes
    size_format = layout.size_format
    if data.read_at(0, 4) == b"RF64":
        field_offset = RF64_DATA_SIZE_OFFSET
        size_format = "<Q"
        size = int.from_bytes(data.read_at(field_offset, 8), "little")
    end = body_offset + size
    if end > data.size:
        if not _is_placeholder(size, size_format):
            return data, True
    elif any(_is_metadata(data, end + padding, layout) for padding in (0, -size % layout.alignment_bytes)):
        return data, False
    actual_size = data.size - (offset if layout.size_includes_header else body_offset)
    patches = {field_offset: _pack_size(actual_size, size_format)}
    if data.read_at(0, 4) == b"FORM":  # the AIFF demuxer reads no chunk beyond the size of this outer one
        patches[layout.id_bytes] = _pack_size(data.size - layout.header_bytes, size_format)
    return replace(data, patches=patches), False


def check_declared_size(data: ByteRange) -> tuple[ByteRange, bool | None]:
    """Return `data` with any wrong size corrected, and whether it is truncated: None if it declares no size."""
    head = data.read_at(0, 4096)
    if head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        (size,) = struct.unpack_from("<I", head, 4)
        return data, size + 8 > data.size and not _is_placeholder(size, "<I")
    if layout := CHUNK_LAYOUTS.get(head[:4]):
        return _check_audio_chunk(data, layout)
    if head.startswith(b".snd") and len(head) >= 12:
        body_offset, size = struct.unpack_from(">II", head, 4)
        return data, body_offset + size > data.size and not _is_placeholder(size, ">I")
    if head.startswith(ASF_HEADER_GUID) and (offset := head.find(ASF_FILE_PROPERTIES_GUID)) > 0:
        return data, int.from_bytes(data.read_at(offset + ASF_FILE_SIZE_OFFSET, 8), "little") > data.size
    if head.startswith(b"OggS"):
        tail_offset = max(0, data.size - MAX_OGG_PAGE_BYTES)
        page_offset = tail_offset + data.read_at(tail_offset, MAX_OGG_PAGE_BYTES).rfind(b"OggS\0")
        return data, page_offset >= tail_offset and page_offset + get_ogg_page_size(data, page_offset) > data.size
    return data, None
