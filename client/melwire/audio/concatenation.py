"""Splits concatenated files and chained Ogg streams into parts. FFmpeg reads only the first part of most formats."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from melwire.audio.source import MAX_PATTERN_BYTES, ByteRange

MAX_PARTS = 10_000

ID3_HEADER = re.compile(rb"ID3[\x02-\x04]\0[\0\x10\x20\x40\x60\x80\xa0\xc0\xe0][\0-\x7f]{4}")
ID3_HEADER_BYTES = 10
MPEG_AUDIO_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")
OGG_FIRST_PAGE = re.compile(rb"OggS\0\x02\0{8}", re.DOTALL)
OGG_HEADER_BYTES = 27
ASF_HEADER_GUID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")

# Each format's signature, and its offset in a file. They are long enough not to occur by chance in compressed data,
# and start with a literal, which `re` finds quickly.
SIGNATURE_OFFSETS = {
    re.compile(pattern, re.DOTALL): offset
    for pattern, offset in [
        (rb"RIFF....WAVE", 0),
        (rb"RIFF....AVI LIST", 0),
        (rb"RF64....WAVE", 0),
        (rb"riff\x2e\x91\xcf\x11", 0),
        (rb"FORM....AIF[FC]", 0),
        (rb"caff\0\x01\0\0desc", 0),
        (rb"\.snd\0\0..{5}\0\0\0", 0),
        (rb"fLaC[\0\x80]\0\0\x22", 0),
        (rb"#!AMR(?:-WB)?\n[\x04\x0c\x14\x1c\x24\x2c\x34\x3c\x44\x4c\x7c]", 0),
        (rb"\x1a\x45\xdf\xa3.{1,48}?(?:matroska|webm)", 0),
        (rb"ftyp(?<=\0\0\0.ftyp)[ -~]{4}", 4),
        (rb"TTA1\x01\0.\0[\x08\x10\x18]\0", 0),
        (rb"wvpk...\0[\x02-\x10]\x04\0\0....\0{4}.{5}[\x08-\x0f\x18-\x1f]", 0),  # a file's first block
        (rb"FLV\x01.\0\0\0\x09", 0),
        (re.escape(ASF_HEADER_GUID), 0),
        (OGG_FIRST_PAGE.pattern, 0),
    ]
}


def get_ogg_page_size(data: ByteRange, offset: int) -> int:
    header = data.read_at(offset, OGG_HEADER_BYTES)
    segment_count = header[-1] if len(header) == OGG_HEADER_BYTES else 0
    return OGG_HEADER_BYTES + segment_count + sum(data.read_at(offset + OGG_HEADER_BYTES, segment_count))


def _match_signature(head: bytes) -> re.Pattern[bytes] | None:
    return next((pattern for pattern, offset in SIGNATURE_OFFSETS.items() if pattern.match(head, offset)), None)


def has_container_signature(data: ByteRange) -> bool:
    head = data.read_at(0, MAX_PATTERN_BYTES)
    return bool(ID3_HEADER.match(head) or _match_signature(head))


def _skip_id3_tags(data: ByteRange, offset: int) -> int:
    while ID3_HEADER.match(header := data.read_at(offset, ID3_HEADER_BYTES)):
        offset += ID3_HEADER_BYTES + sum(byte << 7 * index for index, byte in enumerate(reversed(header[6:])))
    return offset


def _find_part_starts(data: ByteRange) -> Iterator[int]:
    """Yield the offset of each part after the first."""
    content_start = _skip_id3_tags(data, 0)
    head = data.read_at(content_start, MAX_PATTERN_BYTES)
    signature = _match_signature(head)
    if signature == OGG_FIRST_PAGE:
        # The first pages of multiplexed streams are adjacent, and belong to one part.
        previous_end = content_start
        for offset in data.find_all(signature, content_start):
            if offset != previous_end:
                yield offset
            previous_end = offset + get_ogg_page_size(data, offset)
    elif signature:
        signature_offset = SIGNATURE_OFFSETS[signature]
        for offset in data.find_all(signature, content_start + signature_offset + 1):
            yield offset - signature_offset
    elif MPEG_AUDIO_SYNC.match(head):
        # An MP3 file starts with its tag, whose cover art would otherwise be parsed as damaged audio.
        for offset in data.find_all(ID3_HEADER, content_start):
            if offset >= content_start:
                content_start = _skip_id3_tags(data, offset)
                if MPEG_AUDIO_SYNC.match(data.read_at(content_start, 2)):
                    yield offset


def split_parts(data: ByteRange) -> list[ByteRange]:
    # Some taggers prepend ID3 to any format. FFmpeg then misreads the offsets and sizes in the container.
    content_start = _skip_id3_tags(data, 0)
    first_offset = content_start if _match_signature(data.read_at(content_start, MAX_PATTERN_BYTES)) else 0
    offsets = [first_offset, *islice(_find_part_starts(data), MAX_PARTS - 1), data.size]
    return [data.create_subrange(start, end) for start, end in pairwise(offsets)]
