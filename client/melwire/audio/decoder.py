"""Decodes one container's audio track, skips what is damaged, and detects truncation."""

import re
from collections.abc import Iterator
from typing import Any

import av

from melwire.audio.container import RawFormat, open_track
from melwire.audio.size_fields import TAG_SIGNATURES, check_declared_size
from melwire.audio.source import ByteRange
from melwire.audio.timeline import MIN_GAP_SECONDS, Gap, TimedFrame, insert_gaps, retime_ogg_pages
from melwire.errors import AudioError

# Sequences of frames without timestamps. The duration of a damaged span is estimated from its size.
ELEMENTARY_FORMATS = frozenset({"aac", "ac3", "dts", "eac3", "loas", "mp3"})
# Formats in which a timestamp gap can only mean lost data.
GAPLESS_FORMATS = frozenset({"flac", "ogg"})
# Formats with little overhead between packets, so that more shows where the demuxer resynchronized.
CONTIGUOUS_FORMATS = frozenset({"flv", "matroska,webm", "nut"})
# Without the CRC check, these decode damaged frames into noise and report nothing.
CHECKSUMMED_CODECS = frozenset({"ac3", "eac3", "flac", "tta", "wavpack"})

MIN_CERTAIN_PROBE_SCORE = 25  # of 100; below this, FFmpeg warns of a possible misdetection
MAX_CONSECUTIVE_DEMUX_ERRORS = 1000
MAX_EDGE_DECODE_ERRORS = 2  # a cut at an arbitrary byte breaks the first or last packets
MAX_LOSS_ESTIMATE_RATIO = 2  # of the true duration to the estimate, with a variable bit rate
MAX_FRAME_SIZE_RATIO = 1.5
MAX_TRAILING_JUNK_SECONDS = 0.5
MAX_PACKET_OVERHEAD_BYTES = 200
MAX_CODEC_DELAY_SECONDS = 0.5
DURATION_TOLERANCE_SECONDS = 0.1
DEFAULT_PACKET_SECONDS = 1.0
SYNC_WORD_BYTES = 2
TAG_SEARCH_BYTES = 256
NONZERO_BYTE = re.compile(rb"[^\0]")


class TrackDecoder:
    """`is_damaged` and `is_truncated` are final once `iter_frames` has ended. That method can be called once."""

    def __init__(self, data: ByteRange, raw_format: RawFormat | None, track_index: int | None) -> None:
        self._data, self._is_size_truncated = (data, False) if raw_format else check_declared_size(data)
        self._container, self.track = open_track(self._data, raw_format, track_index)
        self._format_name = self._container.format.name
        self.track_count = len(self._container.streams.audio)
        self.duration = self._container.duration / av.time_base if self._container.duration else None
        self.is_format_certain = self._container.probe_score >= MIN_CERTAIN_PROBE_SCORE
        self.is_damaged = False
        self.is_truncated = False
        self.frame_count = 0
        self._has_skipped_bytes = False  # which is damage if there is also a gap
        self._error_count = 0  # since the last decoded packet
        self._end_time = 0.0  # of the last packet of any track
        self._decoded_end_offset: int | None = None
        self._decoded_bytes = 0
        self._decoded_seconds = 0.0
        self._sync_word = b""
        if self.track.cctx.name in CHECKSUMMED_CODECS:
            self.track.cctx.options = {"err_detect": "crccheck+explode"}

    def close(self) -> None:
        self._container.close()

    def iter_frames(self) -> Iterator[av.AudioFrame | Gap]:
        frames = self._decode_packets()
        if self._format_name == "ogg":
            frames = retime_ogg_pages(frames, self._get_track_end_time())
        start_time = self._container.start_time
        is_only_track = self.track_count == 1 and not any(
            av.stream.Disposition.attached_pic not in track.disposition for track in self._container.streams.video
        )
        min_start_delay = MAX_CODEC_DELAY_SECONDS if is_only_track else MIN_GAP_SECONDS
        has_gap = False
        may_start_late = not is_only_track
        for item in insert_gaps(frames, None if start_time is None else start_time / av.time_base, min_start_delay):
            has_gap |= isinstance(item, Gap) and not may_start_late
            may_start_late = False
            yield item
        self.is_damaged |= has_gap and (self._has_skipped_bytes or self._format_name in GAPLESS_FORMATS)
        self._check_end()

    def _get_track_end_time(self) -> float | None:
        track = self.track
        if self._is_size_truncated or not (track.duration and track.time_base):
            return None
        # A lower bound: by codec, an Ogg track's duration counts from time zero or from its start time.
        return (min(0, track.start_time or 0) + track.duration) * float(track.time_base)

    def _demux_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the track's packets. The other tracks' are read too, since the container's duration covers them."""
        track_index = self.track.index
        has_contiguous_packets = self._format_name in CONTIGUOUS_FORMATS
        end_offset = None
        error_count = 0
        while error_count < MAX_CONSECUTIVE_DEMUX_ERRORS:
            try:
                for packet in self._container.demux():
                    error_count = 0
                    if has_contiguous_packets and (offset := packet.pos) is not None:
                        self._has_skipped_bytes |= offset - (end_offset or offset) > MAX_PACKET_OVERHEAD_BYTES
                        end_offset = max(offset, end_offset or 0) + packet.size
                    if packet.stream_index == track_index:
                        self._has_skipped_bytes |= packet.is_corrupt
                        yield packet
                    else:
                        self._update_end_time(packet)
                return
            except av.FFmpegError:
                error_count += 1
                self._error_count += error_count == 1

    def _update_end_time(self, packet: av.Packet[Any]) -> None:
        if packet.pts is not None:
            time_base = float(packet.time_base)
            duration = packet.duration * time_base if packet.duration else DEFAULT_PACKET_SECONDS
            self._end_time = max(self._end_time, packet.pts * time_base + duration)

    def _decode_packets(self) -> Iterator[TimedFrame]:
        is_elementary = self._format_name in ELEMENTARY_FORMATS
        has_constant_frame_size = self._format_name == "dts" and "HD" not in (self.track.cctx.profile or "")
        clock_offset = 0.0
        last_packet = None
        frame_bytes = 0
        for packet in self._demux_packets():
            try:
                frames = self.track.decode(packet)
            except av.FFmpegError:
                self._error_count += 1
                continue
            byte_offset = packet.pos
            if size := packet.size:  # an empty packet flushes the decoder
                if not is_elementary:
                    self.is_damaged |= self._error_count > (0 if self.frame_count else MAX_EDGE_DECODE_ERRORS)
                elif last_packet is None:
                    self._sync_word = bytes(packet)[:SYNC_WORD_BYTES]
                elif byte_offset is not None and (byte_offset != self._decoded_end_offset or size > frame_bytes):
                    # The parser puts the bytes that it skipped at the start of the next packet.
                    junk_bytes = max(0, bytes(packet).find(self._sync_word))
                    lost_seconds = self._estimate_lost_seconds(byte_offset + junk_bytes)
                    clock_offset += lost_seconds
                    self.is_damaged |= lost_seconds > 0
                    self._decoded_bytes -= junk_bytes
                if has_constant_frame_size and size > MAX_FRAME_SIZE_RATIO * frame_bytes > 0:
                    size = frame_bytes  # the DTS parser appends the bytes that it skipped
                frame_bytes = size
                self._error_count = 0
                self._decoded_bytes += size
                self._decoded_end_offset = None if byte_offset is None else byte_offset + size
                last_packet = packet
            for frame in frames:
                if not (is_elementary or (time := frame.time) is None):
                    clock_offset = time - self._decoded_seconds
                yield TimedFrame(frame, clock_offset, byte_offset)
                self._decoded_seconds += frame.samples / frame.rate
                self.frame_count += 1
        if last_packet is not None:
            self._update_end_time(last_packet)
        if is_elementary:
            self._end_time += clock_offset * MAX_LOSS_ESTIMATE_RATIO

    def _count_lost_bytes(self, end_offset: int) -> int:
        """Count the bytes from the last decoded packet to `end_offset`, unless they are a tag."""
        start_offset = self._decoded_end_offset
        if start_offset is None or end_offset <= start_offset:
            return 0
        head = self._data.read_at(start_offset, TAG_SEARCH_BYTES)
        tail = self._data.read_at(max(start_offset, end_offset - TAG_SEARCH_BYTES), TAG_SEARCH_BYTES)
        return 0 if head.startswith(TAG_SIGNATURES) or b"APETAGEX" in tail else end_offset - start_offset

    def _estimate_lost_seconds(self, end_offset: int) -> float:
        return self._count_lost_bytes(end_offset) * self._decoded_seconds / max(self._decoded_bytes, 1)

    def _is_zero_padded(self) -> bool:
        """Whether only zeros follow the last decoded packet, apart from an ID3v1 tag."""
        start_offset = self._decoded_end_offset or 0
        return all(
            offset >= self._data.size - TAG_SEARCH_BYTES for offset in self._data.find_all(NONZERO_BYTE, start_offset)
        )

    def _check_end(self) -> None:
        if self._error_count and not self.frame_count:
            raise AudioError("the audio is damaged: no part of it can be decoded")
        has_declared_duration = self._container.duration_estimation_method == "stream"
        # Some containers count their duration from time zero, and others from their start time.
        end_time = self._end_time - min(0, self._container.start_time or 0) / av.time_base
        missing_seconds = (self.duration or 0) - end_time if has_declared_duration else 0
        if self._is_size_truncated is not None:
            self.is_truncated = self._is_size_truncated
        elif self._format_name == "flac":
            # Trimming by stream copy keeps the original's duration in the header, but ends on a frame boundary.
            has_partial_frame = self._count_lost_bytes(self._data.size) > 0 or not self.frame_count
            self.is_truncated = has_partial_frame and (missing_seconds > 0.001 or self._error_count > 0)
        else:
            self.is_truncated = missing_seconds > DURATION_TOLERANCE_SECONDS or (
                has_declared_duration and self._error_count > 0 and missing_seconds > 0.001
            )
        if self._format_name in ELEMENTARY_FORMATS:
            junk_seconds = self._estimate_lost_seconds(self._data.size)
            self.is_damaged |= junk_seconds > MAX_TRAILING_JUNK_SECONDS and not self._is_zero_padded()
        else:
            self.is_damaged |= self._error_count > MAX_EDGE_DECODE_ERRORS
