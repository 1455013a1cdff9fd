"""One simulated device: it sends speech on schedule, and measures latency from the schedule, not from the send time."""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass, field

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import StreamError
from melwire.streaming.encoder import convert_ms_to_frames
from melwire.streaming.resumable_stream import ResumableStream
from melwire.streaming.settings import ClientSettings, StreamSettings
from melwire.v1 import speech_pb2 as pb
from melwire_lab.loadtest import plan as planning
from melwire_lab.loadtest.clips import Clip
from melwire_lab.loadtest.clock import Clock
from melwire_lab.loadtest.fault_injector import FaultInjector
from melwire_lab.loadtest.plan import Plan, Utterance


@dataclass(frozen=True, slots=True)
class Latency:
    """`seconds` from the time `origin_seconds` of the run. `deferral` is why the speech was not admitted, if so."""

    origin_seconds: float
    seconds: float
    deferral: str = ""


@dataclass
class LatencyLog:
    """The latencies of all the devices of a run, in order of arrival."""

    finals: list[Latency] = field(default_factory=list)
    first_partials: list[Latency] = field(default_factory=list)
    partial_gaps: list[Latency] = field(default_factory=list)  # from a partial until the next, or the final
    unanswered: list[Latency] = field(default_factory=list)  # until their streams failed, so these are lower bounds


class TextTimeoutError(StreamError):
    """The text was still not complete when the load test stopped waiting."""

    code = "timeout"


class Device:
    def __init__(
        self,
        device_index: int,
        plan: Plan,
        clips: Sequence[Clip],
        client: ClientSettings,
        settings: StreamSettings,
        clock: Clock,
        log: LatencyLog,
    ) -> None:
        self.injector = FaultInjector()
        self.error: StreamError | None = None
        self.utterances: list[Utterance] = []
        self.hypotheses: defaultdict[int, list[str]] = defaultdict(list)  # by index in `utterances`
        self.done_until = 0
        self._device_index = device_index
        self._plan = plan
        self._clips = clips
        self._settings = settings
        self._clock = clock
        self._log = log
        self._join_frame = plan.get_join_frame(device_index)
        self._last_partial_seconds: float | None = None  # of the open utterance
        device_settings = copy(client)
        first_server_index = device_index % len(client.endpoints)  # round-robin; the others are for fail-over
        device_settings.endpoints = [
            self.injector.wrap_endpoint(server)
            for server in client.endpoints[first_server_index:] + client.endpoints[:first_server_index]
        ]
        device_settings.device_id = f"{client.device_id}-{device_index}"
        self._stream = ResumableStream(device_settings, settings, [clips[0].profile])
        self.status = self._stream.status

    @property
    def speaking(self) -> bool:
        frame = planning.to_frames(self._clock.seconds) - self._join_frame
        return bool(self.utterances) and frame < self.utterances[-1].end and not self.error

    async def run(self) -> None:
        plan = self._plan
        await self._clock.wait_until_frame(self._join_frame)
        disconnect_task = asyncio.create_task(self._inject_disconnects())
        try:
            async with asyncio.timeout(plan.ramp + plan.seconds + plan.wait - self._clock.seconds):
                async with aclosing(self._stream.run(self._send_speech)) as events:
                    async for message in events:
                        self._record_message(message)
        except TimeoutError:
            self._record_failure(
                TextTimeoutError(f"text was still missing {plan.wait:g} s after the end of the speech")
            )
        except StreamError as error:
            self._record_failure(error)
        finally:
            disconnect_task.cancel()

    async def _send_speech(self) -> None:
        clock = self._clock
        message_frames = convert_ms_to_frames(self._settings.message_ms)
        for utterance in planning.generate_utterances(self._plan, self._clips, self._device_index):
            await clock.wait_until_frame(self._join_frame + utterance.start)
            self.utterances.append(utterance)
            for due_frame, message in utterance.iter_messages(message_frames):
                await clock.wait_until_frame(self._join_frame + due_frame)
                await self._stream.put_message(message)
        await clock.wait_until_frame(self._join_frame + planning.to_frames(self._plan.seconds))

    async def _inject_disconnects(self) -> None:
        for frame in planning.schedule_disconnects(self._plan, self._device_index):
            await self._clock.wait_until_frame(frame)
            self.injector.drop_connection()

    def _measure_latency(self, frame: int, deferral: str = "") -> Latency:
        origin_seconds = (self._join_frame + frame) / FRAMES_PER_SECOND
        return Latency(origin_seconds, self._clock.seconds - origin_seconds, deferral)

    def _record_message(self, message: pb.ServerMessage) -> None:
        if message.HasField("partial"):
            if message.partial.text:
                self._record_text_update(message.partial.start_frame)
            return
        commit = message.commit
        if words := commit.words:
            deferral = ("server_full" if self.injector.was_deferred else "backlog") if commit.deferred else ""
            self.injector.was_deferred &= commit.deferred
            self._log.finals.append(self._measure_latency(words[-1].start_frame + words[-1].frames, deferral))
            if self._settings.partials:  # or a server that sends no partials would show no latency
                self._record_text_update(words[0].start_frame)
            for word in words:
                middle_frame = word.start_frame + word.frames // 2
                index = bisect_right(
                    self.utterances, middle_frame, key=lambda utterance: utterance.start - utterance.pre_roll
                )
                self.hypotheses[max(0, index - 1)].append(word.text)
        self.done_until = commit.done_until
        self._last_partial_seconds = None

    def _record_text_update(self, first_word_frame: int) -> None:
        now = self._clock.seconds
        last_seconds = self._last_partial_seconds
        if last_seconds is None:
            self._log.first_partials.append(self._measure_latency(first_word_frame))
        else:
            self._log.partial_gaps.append(Latency(last_seconds, now - last_seconds))
        self._last_partial_seconds = now

    def _record_failure(self, error: StreamError) -> None:
        self.error = error
        unanswered = (
            self._measure_latency(utterance.end) for utterance in self.utterances if utterance.end > self.done_until
        )
        self._log.unanswered += [latency for latency in unanswered if latency.seconds > 0]
