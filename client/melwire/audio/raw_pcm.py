"""Decodes a byte stream of raw PCM: any sample width, rate and channel count, with or without WAV headers."""

import math
import re
import struct
from dataclasses import dataclass

import numpy as np

from melwire.arrays import Floats, Samples
from melwire.audio.resampler import Resampler, check_rate
from melwire.audio.signatures import SIGNATURE_BYTES, detect_container, parse_frame_header
from melwire.errors import AudioError

MAX_CHANNELS = 64
INT16_FULL_SCALE = 1 << 15

WAV_SIGNATURE = re.compile(rb"(RIFF|RF64)....WAVE", re.DOTALL)
WAV_TRAILING_CHUNK = re.compile(rb"\0?(?=LIST|id3 |ID3 |cue |smpl|JUNK|PAD |bext|iXML|_PMX)")
WAV_CHUNK_HEADER = struct.Struct("<4sI")  # id, size in bytes
WAV_FORMAT = struct.Struct("<HHIIHH")  # format tag, channels, rate, bytes per second, block size, bits per sample
WAV_EXTENSIBLE_FORMAT_BYTES = 40
WAV_SUBFORMAT_TAG = slice(24, 26)
WAVE_FORMAT_PCM = 1
WAVE_FORMAT_IEEE_FLOAT = 3
WAVE_FORMAT_EXTENSIBLE = 0xFFFE
WAV_CODEC_NAMES = {2: "ADPCM", 6: "A-law", 7: "mu-law", 0x11: "ADPCM", 0x31: "GSM", 0x55: "MP3"}


@dataclass(frozen=True)
class PcmFormat:
    """Interleaved little-endian samples of `width` bytes, at `rate` Hz. As in WAV, 8-bit samples are unsigned."""

    rate: int
    width: int = 2
    channels: int = 1
    is_float: bool = False

    def __post_init__(self) -> None:
        check_rate(self.rate)
        if self.width not in ((4, 8) if self.is_float else (1, 2, 3, 4)):
            raise AudioError(f"samples of {self.width} bytes are not supported")
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise AudioError(f"audio must have from 1 to {MAX_CHANNELS} channels, not {self.channels}")

    @property
    def block_bytes(self) -> int:
        """The size of one sample of every channel."""
        return self.width * self.channels

    def convert_to_mono(self, data: bytes) -> Floats:
        """Convert a multiple of `block_bytes` to float32 of shape (samples,), at the scale of int16."""
        if self.is_float:
            values = np.nan_to_num(np.frombuffer(data, f"<f{self.width}")).clip(-1, 1) * INT16_FULL_SCALE
        elif self.width == 1:
            values = (np.frombuffer(data, np.uint8) - 128.0) * (1 << 8)
        else:
            int32_bytes = np.zeros((len(data) // self.width, 4), np.uint8)
            int32_bytes[:, -self.width :] = np.frombuffer(data, np.uint8).reshape(-1, self.width)
            values = int32_bytes.view("<i4").ravel() / (1 << 16)
        return np.asarray(values.reshape(-1, self.channels).mean(axis=1), np.float32)


def _parse_wav_format(body: bytes) -> PcmFormat:
    if len(body) < WAV_FORMAT.size:
        raise AudioError("the WAV header is damaged")
    format_tag, channels, rate, _, _, bit_depth = WAV_FORMAT.unpack_from(body)
    if format_tag == WAVE_FORMAT_EXTENSIBLE:
        format_tag = int.from_bytes(body[WAV_SUBFORMAT_TAG], "little")
    if format_tag not in (WAVE_FORMAT_PCM, WAVE_FORMAT_IEEE_FLOAT):
        codec_name = WAV_CODEC_NAMES.get(format_tag, "compressed audio")
        raise AudioError(f"this WAV file holds {codec_name}: send plain PCM")
    return PcmFormat(rate, math.ceil(bit_depth / 8), channels, is_float=format_tag == WAVE_FORMAT_IEEE_FLOAT)


def _build_format_error(name: str) -> AudioError:
    return AudioError(f"this is {name}, not raw PCM: decode it first, or transcribe it as a file")


class RawPcmDecoder:
    """Converts bytes to mono int16 at `rate` Hz. The output does not depend on the chunk boundaries."""

    def __init__(self, declared_format: PcmFormat, rate: int) -> None:
        self.input_format = declared_format
        self._declared_format = declared_format
        self._output_format = PcmFormat(rate)
        self._resampler = Resampler(declared_format.rate, rate)
        self._buffer = bytearray()
        self._output: list[Samples] = []
        # A state consumes what it can from `_buffer`, and returns False if it needs more bytes.
        self._state = self._read_signature
        self._remaining_bytes: float = 0  # of the samples, or of the WAV chunk that is being skipped
        self._follows_wav_data = False

    def declare_format(self, declared_format: PcmFormat) -> None:
        """Set the format of the following bytes. A WAV header overrides it until a different one is declared."""
        if declared_format != self._declared_format:
            self._declared_format = declared_format
            self._set_format(declared_format)

    def push(self, chunk: bytes) -> Samples:
        self._buffer += chunk
        while self._state():
            pass
        samples = np.concatenate([np.zeros(0, np.int16), *self._output])
        self._output.clear()
        return samples

    def drain_samples(self) -> Samples:
        """Return the remaining samples of a recording. Another may follow, with its own header."""
        if self._state == self._read_chunk_header:
            raise AudioError("the WAV header is cut short")
        if self._state == self._read_signature and not self._follows_wav_data:
            self._start_samples(math.inf)
        samples = np.concatenate([self.push(b""), self._resampler.drain_samples()])
        self._state = self._read_signature
        self._follows_wav_data = False
        self._buffer.clear()
        return samples

    def _set_format(self, new_format: PcmFormat) -> None:
        if new_format != self.input_format:
            self._output.append(self._resampler.drain_samples())
            self.input_format = new_format
            self._resampler = Resampler(new_format.rate, self._output_format.rate)

    def _consume_bytes(self, max_count: float) -> bytes:
        data = bytes(self._buffer[: int(min(max_count, len(self._buffer)))])
        del self._buffer[: len(data)]
        return data

    def _start_samples(self, byte_count: float) -> None:
        self._state = self._read_samples
        self._remaining_bytes = byte_count

    def _start_skipping_chunk(self) -> None:
        _, size = WAV_CHUNK_HEADER.unpack(self._consume_bytes(WAV_CHUNK_HEADER.size))
        self._state = self._skip_chunk
        self._remaining_bytes = size + size % 2

    def _read_signature(self) -> bool:
        signature = bytes(self._buffer[:SIGNATURE_BYTES])
        if len(signature) < SIGNATURE_BYTES:
            return False
        if WAV_SIGNATURE.match(signature):
            self._consume_bytes(SIGNATURE_BYTES)
            self._state = self._read_chunk_header
            self._follows_wav_data = False
        elif self._follows_wav_data and (padding := WAV_TRAILING_CHUNK.match(signature)):
            self._consume_bytes(padding.end())
            self._start_skipping_chunk()
        # Streaming recorders write an arbitrary data size, so the bytes after a data chunk may be more samples.
        elif self._follows_wav_data or self._confirm_pcm(signature):
            self._start_samples(math.inf)
        else:
            return False
        return True

    def _confirm_pcm(self, signature: bytes) -> bool:
        """Raise `AudioError` for a compressed format. Return False if more bytes are needed to decide."""
        if container := detect_container(signature):
            raise _build_format_error(container)
        # A sample can equal a sync word, so a second sync word is required at the end of the frame.
        codec_name, frame_bytes = parse_frame_header(signature)
        sync_word = signature[:2]
        if frame_bytes >= SIGNATURE_BYTES and self._buffer.startswith(sync_word, frame_bytes):
            raise _build_format_error(codec_name)
        return len(self._buffer) >= frame_bytes + len(sync_word)

    def _read_chunk_header(self) -> bool:
        if len(self._buffer) < WAV_CHUNK_HEADER.size:
            return False
        chunk_id, size = WAV_CHUNK_HEADER.unpack_from(self._buffer)
        if chunk_id == b"data":
            self._consume_bytes(WAV_CHUNK_HEADER.size)
            self._start_samples(size)
            self._follows_wav_data = True
            return True
        if not chunk_id.isascii() or not chunk_id.decode().isprintable():
            raise AudioError("the WAV header is damaged")
        if chunk_id == b"fmt ":
            end = WAV_CHUNK_HEADER.size + min(size, WAV_EXTENSIBLE_FORMAT_BYTES)
            if len(self._buffer) < end:
                return False
            self._set_format(_parse_wav_format(bytes(self._buffer[WAV_CHUNK_HEADER.size : end])))
        self._start_skipping_chunk()
        return True

    def _skip_chunk(self) -> bool:
        self._remaining_bytes -= len(self._consume_bytes(self._remaining_bytes))
        if self._remaining_bytes:
            return False
        self._state = self._read_signature if self._follows_wav_data else self._read_chunk_header
        return True

    def _read_samples(self) -> bool:
        block_bytes = self.input_format.block_bytes
        data = self._consume_bytes(min(len(self._buffer), self._remaining_bytes) // block_bytes * block_bytes)
        if self.input_format == self._output_format:  # the usual case needs no conversion
            self._output.append(np.frombuffer(data, "<i2"))
        else:
            self._output.append(self._resampler.push_floats(self.input_format.convert_to_mono(data)))
        self._remaining_bytes -= len(data)
        if self._remaining_bytes >= block_bytes:
            return False
        self._state = self._read_signature
        return True
