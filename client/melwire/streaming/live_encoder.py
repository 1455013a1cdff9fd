"""Encodes a caller's chunks of live audio as messages."""

import numpy as np

from melwire.arrays import FRAMES_PER_SECOND
from melwire.audio.resampler import Chunk, Resampler
from melwire.profiles import Profile
from melwire.streaming.encoder import FLUSH, HANGOVER_FRAMES, Signal, StreamEncoder, convert_ms_to_frames
from melwire.streaming.settings import StreamSettings
from melwire.v1 import speech_pb2 as pb

HANGOVER_MARGIN_MS = 200  # beyond `pause_ms`, so that the server detects the endpoint before DTX ends the talkspurt
MAX_ENCODE_SECONDS = 5  # a longer chunk is split


class LiveEncoder:
    """Resamples chunks of any size from `rate` Hz, accumulates at least `message_ms` of them, and encodes that."""

    def __init__(self, profile: Profile, rate: int, settings: StreamSettings, position: int = 0) -> None:
        hangover_frames = max(HANGOVER_FRAMES, convert_ms_to_frames(settings.pause_ms + HANGOVER_MARGIN_MS))
        self.input_seconds = 0.0  # the audio pushed so far
        self._encoder = StreamEncoder(profile, hangover_frames if settings.gate else None, position)
        self._resampler = Resampler(rate, profile.rate)
        self._min_samples = convert_ms_to_frames(settings.message_ms) * profile.rate // FRAMES_PER_SECOND
        self._max_samples = MAX_ENCODE_SECONDS * profile.rate
        self._pending_pcm = bytearray()

    def push(self, chunk: Chunk | Signal) -> list[pb.ClientMessage]:
        samples = self._resampler.drain_samples() if chunk is FLUSH else self._resampler.push(chunk)
        self.input_seconds += len(samples) / self._encoder.profile.rate
        self._pending_pcm += samples.tobytes()
        if chunk is not FLUSH and len(self._pending_pcm) < self._min_samples * samples.itemsize:
            return []
        samples = np.frombuffer(self._pending_pcm, samples.dtype)
        self._pending_pcm = bytearray()
        messages = []
        for offset in range(0, len(samples), self._max_samples):
            messages += self._encoder.push(samples[offset : offset + self._max_samples])
        return messages + self._encoder.flush() if chunk is FLUSH else messages
