"""The schedule of each device's utterances. It depends on the seed alone, never on the server."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import UsageError
from melwire.streaming.encoder import HANGOVER_FRAMES, PRE_ROLL_FRAMES
from melwire.v1 import speech_pb2 as pb
from melwire_lab.loadtest.clips import Clip


@dataclass(frozen=True)
class Plan:
    """Times are seconds. Each device runs for `seconds` from its join time; `_at` counts from the run's start."""

    streams: int
    seconds: float
    ramp: float = 0
    pause: float = 1
    seed: int = 0
    drops_per_minute: float = 0
    drop_all_at: float | None = None
    all_speak_at: float | None = None
    wait: float = 60

    def __post_init__(self) -> None:
        for option, second in (("--drop-all-at", self.drop_all_at), ("--all-speak-at", self.all_speak_at)):
            if second is not None and second >= self.ramp + self.seconds:
                raise UsageError(f"{option} must come before the run ends, at {self.ramp + self.seconds:g} s")

    def get_join_frame(self, device_index: int) -> int:
        return to_frames(self.ramp * device_index / self.streams)


def to_frames(seconds: float) -> int:
    return round(seconds * FRAMES_PER_SECOND)


def compute_mean_seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.frames for clip in clips) / len(clips) / FRAMES_PER_SECOND


@dataclass(frozen=True)
class Utterance:
    """One playback of a clip, in frames of its device's stream. `pre_roll` and `hangover` are background frames."""

    clip: Clip
    start: int
    end: int
    pre_roll: int
    hangover: int
    ends_talkspurt: bool

    @property
    def is_complete(self) -> bool:
        """False if the end of the run truncated it."""
        return self.end - self.start == self.clip.frames

    def iter_messages(self, message_frames: int) -> Iterator[tuple[int, pb.ClientMessage]]:
        """Each with the frame at which it is due: when the last of its audio has been spoken."""
        clip = self.clip
        count_bytes = self.clip.profile.count_bytes
        payload = b"".join(
            [
                clip.background[: count_bytes(self.pre_roll)],
                clip.speech[: count_bytes(self.end - self.start)],
                clip.background,
            ]
        )
        first = self.start - self.pre_roll
        stop = self.end + self.hangover
        sent_frames = 0
        block_frames = clip.profile.block_frames
        for due_frame in (*range(self.start + message_frames, stop, message_frames), stop):
            if (ready_frames := (due_frame - first) // block_frames * block_frames) > sent_frames:
                yield (
                    due_frame,
                    wire.build_frames_message(
                        first + sent_frames, payload[count_bytes(sent_frames) : count_bytes(ready_frames)]
                    ),
                )
                sent_frames = ready_frames
        if self.ends_talkspurt:
            yield stop, wire.build_gap_message(stop)


def generate_utterances(plan: Plan, clips: Sequence[Clip], device_index: int) -> Iterator[Utterance]:
    random = Random(f"{plan.seed} speech {device_index}")
    block_frames = clips[0].profile.block_frames
    surge_frame = (
        math.inf if plan.all_speak_at is None else to_frames(plan.all_speak_at) - plan.get_join_frame(device_index)
    )

    def round_to_blocks(frames: float) -> int:
        return int(frames // block_frames * block_frames)

    def find_next_start(frame: int, pause_factor: float) -> int:
        resume_frame = frame + to_frames(plan.pause * pause_factor)
        return round_to_blocks(surge_frame if frame <= surge_frame < resume_frame else resume_frame)

    end_frame = round_to_blocks(to_frames(plan.seconds))
    start = find_next_start(0, random.random())
    pre_roll = round_to_blocks(min(start, PRE_ROLL_FRAMES))
    while start < end_frame:
        clip = random.choice(clips)
        end = min(start + clip.frames, end_frame)
        next_start = find_next_start(end, random.uniform(0.5, 1.5))
        ends_talkspurt = next_start >= end_frame or next_start - end > HANGOVER_FRAMES + PRE_ROLL_FRAMES
        yield Utterance(
            clip,
            start,
            end,
            pre_roll,
            round_to_blocks(HANGOVER_FRAMES) if ends_talkspurt else next_start - end,
            ends_talkspurt,
        )
        start = next_start
        pre_roll = round_to_blocks(PRE_ROLL_FRAMES) if ends_talkspurt else 0


def schedule_disconnects(plan: Plan, device_index: int) -> list[int]:
    """The frames of the run at which the device loses its connection."""
    random = Random(f"{plan.seed} drops {device_index}")
    rate = plan.drops_per_minute / 60
    elapsed = 0.0
    times = [] if plan.drop_all_at is None else [to_frames(plan.drop_all_at)]
    while rate and (elapsed := elapsed + random.expovariate(rate)) < plan.seconds:
        times.append(plan.get_join_frame(device_index) + to_frames(elapsed))
    return sorted(times)
