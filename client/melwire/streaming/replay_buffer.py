"""The encoded speech that no commit has released yet, and how much of it the current connection has sent."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Self

from melwire import wire
from melwire.profiles import Profile
from melwire.v1 import speech_pb2 as pb


@dataclass(kw_only=True)
class Talkspurt:
    """Consecutive frames. `end_frame` is set once a gap has ended them."""

    first_frame: int
    payload: bytearray = field(default_factory=bytearray)
    end_frame: int | None = None
    sent_bytes: int = 0


class ReplayBuffer:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.size_bytes = 0
        self.done_until = 0
        self.resume_from = 0
        self._sent_bytes = 0
        self._sent: deque[Talkspurt] = deque()
        self._unsent: deque[Talkspurt] = deque()  # the first may be partly sent

    @property
    def in_flight_frames(self) -> int:
        """Sent since the last `rewind`, and not released by a commit."""
        return self._count_frames(self._sent_bytes)

    @property
    def has_unsent_frames(self) -> bool:
        return self._sent_bytes < self.size_bytes

    def append_message(self, message: pb.ClientMessage) -> None:
        """`message` holds frames or a gap."""
        in_talkspurt = bool(self._unsent) and self._unsent[-1].end_frame is None
        if message.HasField("frames"):
            if not in_talkspurt:
                self._unsent.append(Talkspurt(first_frame=message.frames.first_frame))
            payload = message.frames.payload
            self._unsent[-1].payload += payload
            self.size_bytes += len(payload)
        elif in_talkspurt:
            self._unsent[-1].end_frame = message.gap.from_frame

    def take_message(self, *, min_frames: int = 0, max_frames: int) -> pb.ClientMessage | None:
        """The next message to send, if any. Fewer than `min_frames` are held back, unless a gap follows them."""
        if not self._unsent:
            return None
        talkspurt = self._unsent[0]
        offset = talkspurt.sent_bytes
        unsent_bytes = len(talkspurt.payload) - offset
        if talkspurt.end_frame is None:
            if unsent_bytes < self.profile.count_bytes(min_frames):
                return None
        elif not unsent_bytes:
            self._sent.append(self._unsent.popleft())
            return wire.build_gap_message(talkspurt.end_frame)
        payload = bytes(talkspurt.payload[offset : offset + self.profile.count_bytes(max_frames)])
        if not payload:
            return None
        talkspurt.sent_bytes += len(payload)
        self._sent_bytes += len(payload)
        return wire.build_frames_message(talkspurt.first_frame + self._count_frames(offset), payload)

    def apply_commit(self, done_until: int, resume_from: int) -> bool:
        """Release the frames before `resume_from`. Return whether either position advanced."""
        has_advanced = done_until > self.done_until or resume_from > self.resume_from
        self.done_until = done_until
        self.resume_from = resume_from
        for talkspurts in (self._sent, self._unsent):
            while talkspurts and talkspurts[0].end_frame is not None and talkspurts[0].end_frame <= resume_from:
                talkspurt = talkspurts.popleft()
                self._release_bytes(talkspurt, len(talkspurt.payload))
            if talkspurts:
                talkspurt = talkspurts[0]
                committed_bytes = self.profile.count_bytes(max(0, resume_from - talkspurt.first_frame))
                self._release_bytes(talkspurt, min(committed_bytes, len(talkspurt.payload)))
                break
        return has_advanced

    def rewind(self) -> None:
        """Mark all frames as unsent, for a new connection."""
        self._unsent = self._sent + self._unsent
        self._sent = deque()
        self._sent_bytes = 0
        for talkspurt in self._unsent:
            talkspurt.sent_bytes = 0

    def copy(self) -> Self:
        """An independent, rewound copy."""
        duplicate = type(self)(self.profile)
        duplicate.size_bytes = self.size_bytes
        duplicate.done_until = self.done_until
        duplicate.resume_from = self.resume_from
        duplicate._unsent.extend(
            replace(talkspurt, payload=talkspurt.payload.copy(), sent_bytes=0)
            for talkspurt in self._sent + self._unsent
        )
        return duplicate

    def _release_bytes(self, talkspurt: Talkspurt, byte_count: int) -> None:
        sent_bytes = min(byte_count, talkspurt.sent_bytes)
        del talkspurt.payload[:byte_count]
        talkspurt.first_frame += self._count_frames(byte_count)
        talkspurt.sent_bytes -= sent_bytes
        self._sent_bytes -= sent_bytes
        self.size_bytes -= byte_count

    def _count_frames(self, byte_count: int) -> int:
        return byte_count // self.profile.block_bytes * self.profile.block_frames
