"""Encodes chunks of raw PCM as stream messages."""

from collections.abc import Iterator

from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder
from melwire.profiles import Profile
from melwire.streaming.encoder import FLUSH
from melwire.streaming.live_encoder import LiveEncoder
from melwire.streaming.settings import StreamSettings
from melwire_server.stream import CLIENT_ACTIVE, StreamInput

MAX_SLICE_BYTES = 1 << 15  # encoded between two iterations of the event loop


class PcmStreamEncoder:
    def __init__(self, profile: Profile, declared_format: PcmFormat, settings: StreamSettings) -> None:
        self.decoder = RawPcmDecoder(declared_format, profile.rate)
        self._encoder = LiveEncoder(profile, profile.rate, settings)

    def push(self, chunk: bytes) -> Iterator[StreamInput]:
        offset = 0
        while offset < len(chunk):
            # At most 1 s, since upsampling expands a slice up to 32 times and backpressure keeps it in memory.
            pcm_format = self.decoder.input_format
            end = offset + min(MAX_SLICE_BYTES, pcm_format.rate * pcm_format.block_bytes)
            messages = self._encoder.push(self.decoder.push(chunk[offset:end]))
            offset = end
            if messages:
                yield from messages
            else:
                yield CLIENT_ACTIVE  # DTX produces no message during silence, but the client is not idle

    def flush(self) -> list[StreamInput]:
        return [*self._encoder.push(self.decoder.drain_samples()), *self._encoder.push(FLUSH)]
