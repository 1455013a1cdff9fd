"""Decides what one connection of a resumable stream sends, and applies what it receives. No I/O, no clock."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field

from melwire.errors import BusyError
from melwire.streaming.encoder import convert_ms_to_frames
from melwire.streaming.keepalive import KeepaliveMonitor
from melwire.streaming.replay_buffer import ReplayBuffer
from melwire.streaming.retry import RetryPolicy
from melwire.streaming.send_window import SendWindow
from melwire.streaming.settings import MAX_MESSAGE_MS, StreamSettings
from melwire.streaming.status import Status
from melwire.v1 import speech_pb2 as pb

MAX_MESSAGE_FRAMES = convert_ms_to_frames(MAX_MESSAGE_MS)


class IdleDisconnect(Exception):
    """Ends a connection that had nothing to send for `hang_up_after` seconds."""


class FailoverError(BusyError):
    """Ends a connection to a server at capacity, in order to try the next one."""


@dataclass(kw_only=True)
class StreamState:
    """The state that outlives a connection."""

    settings: StreamSettings
    status: Status
    buffer: ReplayBuffer
    retry: RetryPolicy
    window: SendWindow = field(default_factory=SendWindow)
    results: deque[pb.ServerMessage] = field(default_factory=deque)  # partials and commits that the caller has not read
    input_ended: bool = False
    send_wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    result_available: asyncio.Event = field(default_factory=asyncio.Event)
    buffer_released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_capturing(self) -> bool:
        return self.settings.live and not self.input_ended


class ReplayHandler:
    """The `MessageHandler` of a connection that has just opened. It sends the replay buffer from its start."""

    def __init__(self, state: StreamState, keepalive: KeepaliveMonitor, now: float) -> None:
        self.has_progress = False  # whether a commit has advanced
        self.first_send_time = math.inf  # of any frames
        self._state = state
        self._keepalive = keepalive
        self._end_sent = False
        self._is_last_attempt = False
        self._last_active_time = now
        self._deferred_since = math.inf
        self._window_ping_number: int | None = None  # of the ping that follows a full window
        state.buffer.rewind()
        state.window.start_connection()

    def take_message(self, now: float) -> pb.ClientMessage | None:
        state = self._state
        if self._is_active:
            self._last_active_time = now
        if now >= state.window.growth_time:
            state.window.increase_limit()
            self._window_ping_number = None
        free_frames = state.window.limit_frames - state.buffer.in_flight_frames
        self._is_last_attempt = now >= self._get_give_up_time()
        if self._is_last_attempt:
            free_frames = math.inf  # waiting for the window would prolong the stream past `give_up_after`
        max_frames = int(min(max(0, free_frames), MAX_MESSAGE_FRAMES))
        if message := state.buffer.take_message(min_frames=self._choose_min_frames(now), max_frames=max_frames):
            self._window_ping_number = None
            if message.HasField("frames"):
                self.first_send_time = min(self.first_send_time, now)
                state.window.record_send(message.frames.first_frame, now)
            return message
        if state.buffer.has_unsent_frames:
            if max_frames < state.buffer.profile.block_frames and self._window_ping_number is None:
                # The server acknowledges frames only once a second, but a ping immediately.
                self._window_ping_number = self._keepalive.sent_count + 1
                return pb.ClientMessage(ping=pb.Ping())
        elif state.input_ended and not self._end_sent:
            self._end_sent = True
            return pb.ClientMessage(end=pb.End())
        elif now >= self._get_disconnect_time():
            raise IdleDisconnect
        return None

    def get_ping_time(self) -> float:
        return self._keepalive.get_ping_time(
            is_active=self._is_active, min_interval_seconds=self._state.window.min_ping_interval_seconds
        )

    def get_poll_time(self) -> float:
        give_up_time = math.inf if self._is_last_attempt else self._get_give_up_time()
        return min(self._state.window.growth_time, self._get_disconnect_time(), give_up_time)

    def handle_message(self, message: pb.ServerMessage, now: float) -> None:
        if message.HasField("progress"):
            self._handle_progress(message.progress, now)
        elif message.HasField("commit"):
            self._handle_commit(message.commit, now)
            self._publish_result(message)
        elif message.HasField("partial"):
            self._publish_result(message)

    @property
    def _is_active(self) -> bool:
        return bool(self._state.buffer.size_bytes or self._state.input_ended)

    def _get_give_up_time(self) -> float:
        return self._state.retry.get_give_up_time(is_capturing=self._state.is_capturing)

    def _get_disconnect_time(self) -> float:
        idle_seconds = self._state.settings.hang_up_after
        return math.inf if idle_seconds is None or self._is_active else self._last_active_time + idle_seconds

    def _choose_min_frames(self, now: float) -> int:
        """The encoder already emits `message_ms` at a time, so only a slow link or a full server coalesces messages."""
        state = self._state
        requested_ms = state.settings.message_ms
        message_ms = MAX_MESSAGE_MS if state.status.waiting else self._keepalive.choose_message_ms(requested_ms)
        if message_ms <= requested_ms or state.input_ended or now >= self.get_ping_time():
            return 0
        return convert_ms_to_frames(message_ms)

    def _handle_progress(self, progress: pb.Progress, now: float) -> None:
        state = self._state
        ping_number = self._window_ping_number
        is_window_delivered = ping_number is not None and self._keepalive.acknowledged_count >= ping_number
        if is_window_delivered and state.window.growth_time == math.inf:
            state.window.record_delivery(now)
            state.send_wakeup.set()
        state.status.waiting = progress.waiting
        self._deferred_since = min(self._deferred_since, now) if progress.waiting else math.inf
        if now > self._deferred_since + state.retry.failover_seconds:
            raise FailoverError(f"{state.retry.endpoint} is at capacity")

    def _handle_commit(self, commit: pb.Commit, now: float) -> None:
        state = self._state
        in_flight_frames = state.buffer.in_flight_frames
        if not state.buffer.apply_commit(commit.done_until, commit.resume_from):
            return
        released_frames = in_flight_frames - state.buffer.in_flight_frames
        state.window.record_commit(done_until=commit.done_until, released_frames=released_frames, now=now)
        state.retry.record_progress()
        self.has_progress = True
        self._window_ping_number = None
        self._last_active_time = now
        self._deferred_since = math.inf
        state.status.buffered_bytes = state.buffer.size_bytes
        state.buffer_released.set()
        state.send_wakeup.set()

    def _publish_result(self, message: pb.ServerMessage) -> None:
        results = self._state.results
        if results and results[-1].HasField("partial"):
            results.pop()  # superseded before the caller read it
        results.append(message)
        self._state.result_available.set()
