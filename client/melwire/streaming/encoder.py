"""Encodes samples as the messages of a stream: front end, discontinuous transmission (DTX) and profile encoder."""

from enum import Enum

import numpy as np

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND, Samples
from melwire.audio.vad import Vad
from melwire.profiles import Frames, Profile
from melwire.v1 import speech_pb2 as pb

PRE_ROLL_FRAMES = 56  # sent before a talkspurt: a soft onset, and background for the server's noise floor estimate
HANGOVER_FRAMES = 100
DTX_THRESHOLD = 0.9  # level above the noise floor, in the VAD's noise margins; stationary noise reaches 0.8


class Signal(Enum):
    FLUSH = "flush"


FLUSH = Signal.FLUSH


def convert_ms_to_frames(milliseconds: float) -> int:
    return round(milliseconds * FRAMES_PER_SECOND / 1000)


class StreamEncoder:
    """With `hangover_frames`, DTX is on: only talkspurts are sent, each with that much trailing silence."""

    def __init__(self, profile: Profile, hangover_frames: int | None = None, position: int = 0) -> None:
        self.profile = profile
        self.position = position  # the index of the front end's next frame
        self._front_end = profile.create_front_end()
        # The frames just before `position` that are not yet sent: the pre-roll, or an incomplete block.
        self._pending_frames = self._front_end.push(np.zeros(0, np.int16))
        self._hangover_frames = hangover_frames
        self._vad = Vad()
        self._hangover_end_frame = position
        self._in_talkspurt = False

    def push(self, samples: Samples) -> list[pb.ClientMessage]:
        """`samples` are int16 at the profile's rate."""
        frames = self._front_end.push(samples)
        if self._hangover_frames is None:
            return self._encode_frames(frames)
        levels_above_floor = self._vad.push(self.profile.compute_band_levels(frames))[0]
        messages: list[pb.ClientMessage] = []
        first_frame = self.position
        consumed_count = 0
        # Frame by frame, so that the output does not depend on the chunk size.
        for index, level in enumerate(levels_above_floor.tolist()):
            if level > DTX_THRESHOLD:
                if not self._in_talkspurt:
                    self._extend_pre_roll(frames[consumed_count:index])
                    consumed_count = index
                    self._in_talkspurt = True
                self._hangover_end_frame = first_frame + index + self._hangover_frames
            elif self._in_talkspurt and first_frame + index >= self._hangover_end_frame:
                unsent_count = len(self._pending_frames) + index - consumed_count
                if unsent_count % self.profile.block_frames == 0:
                    messages += self._encode_frames(frames[consumed_count:index]) + self.flush()
                    consumed_count = index
        if self._in_talkspurt:
            return messages + self._encode_frames(frames[consumed_count:])
        self._extend_pre_roll(frames[consumed_count:])
        return messages

    def flush(self) -> list[pb.ClientMessage]:
        """End the talkspurt: pad the last block with copies of the last frame, and append a gap."""
        if not self._in_talkspurt:
            return []
        end_frame = self.position
        padding_count = -len(self._pending_frames) % self.profile.block_frames
        messages = self._encode_frames(np.repeat(self._pending_frames[-1:], padding_count, axis=0))
        self.position = end_frame
        self._in_talkspurt = False
        return [*messages, wire.build_gap_message(end_frame)]

    def _extend_pre_roll(self, frames: Frames) -> None:
        self._pending_frames = np.concatenate([self._pending_frames, frames])[-PRE_ROLL_FRAMES:]
        self.position += len(frames)

    def _encode_frames(self, frames: Frames) -> list[pb.ClientMessage]:
        """Encode the complete blocks among the pending frames and `frames`. The remainder stays pending."""
        first_frame = self.position - len(self._pending_frames)
        self.position += len(frames)
        if len(self._pending_frames):
            frames = np.concatenate([self._pending_frames, frames])
        encoded_count = len(frames) - len(frames) % self.profile.block_frames
        self._pending_frames = frames[encoded_count:]
        self._in_talkspurt |= len(frames) > 0
        if not encoded_count:
            return []
        return [wire.build_frames_message(first_frame, self.profile.encode(frames[:encoded_count]))]
