"""One stream over any number of consecutive connections. Each final is delivered exactly once."""

import asyncio
import logging
import math
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.concurrency import cancel_and_wait
from melwire.errors import ProtocolError, StreamError, UsageError
from melwire.profiles import Profile
from melwire.streaming.keepalive import KeepaliveMonitor
from melwire.streaming.monitored_connection import HandshakeTimeoutError, KeepaliveTimeoutError, MonitoredConnection
from melwire.streaming.replay_buffer import ReplayBuffer
from melwire.streaming.replay_handler import FailoverError, IdleDisconnect, ReplayHandler, StreamState
from melwire.streaming.retry import RetryPolicy
from melwire.streaming.settings import ClientSettings, StreamSettings
from melwire.streaming.status import Status
from melwire.v1 import speech_pb2 as pb

logger = logging.getLogger("melwire")

MIN_BUFFER_FRAMES = 45 * FRAMES_PER_SECOND  # a server commits nothing until it has a whole segment
FILE_BUFFER_FRAMES = 300 * FRAMES_PER_SECOND
MIN_HEALTHY_SECONDS = 1.0  # how long a connection must stay up to count as healthy


class ResumableStream:
    """`run(feed)` yields the server's partials and commits, while `feed` supplies the speech through `put_message`."""

    def __init__(
        self,
        client: ClientSettings,
        settings: StreamSettings,
        offers: Sequence[Profile],
        status: Status | None = None,
        stream_id: str = "",
    ) -> None:
        for profile in offers:
            min_bytes = profile.count_bytes(MIN_BUFFER_FRAMES)
            if settings.live and settings.buffer_bytes < min_bytes:
                raise UsageError(f"buffer_bytes must be at least {min_bytes} for {profile.name}")
        self.status = status or Status()
        self.stream_id = stream_id or uuid.uuid4().hex[:16]
        self._client = client
        self._offers = list(offers)
        self._profile_selected = asyncio.Event()
        self._keepalive: KeepaliveMonitor | None = None  # while connected
        self._retry = RetryPolicy(
            client.endpoints,
            give_up_after=client.give_up_after,
            wait_for_server=settings.wait_for_server or settings.spool is not None,
        )
        self._state = StreamState(
            settings=settings, status=self.status, buffer=ReplayBuffer(offers[0]), retry=self._retry
        )
        if len(offers) == 1:
            self._select_profile(offers[0])

    @property
    def last_alive_time(self) -> float:
        """The event loop's time at the last acknowledgement, or minus infinity without a healthy connection."""
        if self._keepalive is None or self._keepalive.last_alive_time < self._keepalive.open_time + MIN_HEALTHY_SECONDS:
            return -math.inf
        return self._keepalive.last_alive_time

    async def wait_for_profile(self) -> Profile:
        """The profile to encode with. Among several offers, the first server that responds selects it."""
        await self._profile_selected.wait()
        return self._offers[0]

    def restore_buffer(self, buffer: ReplayBuffer) -> None:
        """Before `run`: continue the stream of an earlier process. The only offer must be the profile of `buffer`."""
        self._state.buffer = buffer
        self.status.buffered_bytes = buffer.size_bytes

    async def put_message(self, message: pb.ClientMessage) -> None:
        """Append frames or a gap. This waits while the replay buffer is full, so nothing is dropped."""
        state = self._state
        buffer = state.buffer
        is_live = state.settings.live
        capacity_bytes = state.settings.buffer_bytes if is_live else buffer.profile.count_bytes(FILE_BUFFER_FRAMES)
        payload_bytes = len(message.frames.payload)
        while payload_bytes and buffer.size_bytes and buffer.size_bytes + payload_bytes > capacity_bytes:
            if is_live and not self.status.buffer_full:
                logger.warning("The buffer is full at %d bytes: capture waits for a commit", buffer.size_bytes)
            self.status.buffer_full = True
            state.buffer_released.clear()
            await state.buffer_released.wait()
        self.status.buffer_full &= buffer.size_bytes > capacity_bytes // 2  # hysteresis, for one warning an outage
        buffer.append_message(message)
        self.status.payload_bytes += payload_bytes
        self.status.buffered_bytes = buffer.size_bytes
        state.send_wakeup.set()

    async def run(self, feed: Callable[[], Awaitable[None]]) -> AsyncGenerator[pb.ServerMessage]:
        """If `feed` fails, the speech that it supplied is still transcribed, and then its error is raised."""
        state = self._state

        def end_input(_: object) -> None:
            state.input_ended = True
            state.send_wakeup.set()

        feed_task = asyncio.ensure_future(feed())
        feed_task.add_done_callback(end_input)
        connection_task = asyncio.create_task(self._run_reconnect_loop())
        connection_task.add_done_callback(lambda _: state.result_available.set())
        try:
            while state.results or not connection_task.done():
                if state.results:
                    yield state.results.popleft()
                else:
                    state.result_available.clear()
                    await state.result_available.wait()
            if feed_task.done():
                feed_task.result()  # a failure of the source comes first: it is why the stream could give up
            connection_task.result()
            await feed_task
        finally:
            await cancel_and_wait(feed_task, connection_task)

    def _select_profile(self, profile: Profile) -> None:
        if not self._profile_selected.is_set():
            self._offers = [profile]
            self._state.buffer = ReplayBuffer(profile)
            self.status.profile = profile.name
            self._profile_selected.set()

    def _is_complete(self) -> bool:
        """Whether all speech is committed. A new connection would then only exchange `End` and `Done`."""
        return self._retry.expects_server and self._state.input_ended and not self._state.buffer.size_bytes

    async def _wait_until(self, predicate: Callable[[], bool]) -> None:
        while not predicate():
            self._state.send_wakeup.clear()
            await self._state.send_wakeup.wait()

    async def _run_reconnect_loop(self) -> None:
        state = self._state
        loop = asyncio.get_running_loop()
        self._retry.start_timer(loop.time())
        while True:
            try:
                return await self._run_connection()
            except IdleDisconnect:
                await self._wait_until(lambda: bool(state.buffer.size_bytes or state.input_ended))
            except FailoverError as error:
                logger.info("Failing over: %s", error)
                self._retry.record_failover()
            except StreamError as error:
                if error.is_retryable and self._is_complete():
                    return None
                delay_seconds = self._retry.schedule_retry(error, loop.time(), is_capturing=state.is_capturing)
                logger.info("Reconnecting in %.1f s: %s", delay_seconds, error)
                if not error.is_retryable:
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wait_until(self._is_complete), delay_seconds)
            if self._is_complete():
                return None

    async def _run_connection(self) -> None:
        """Return once the server has sent `Done`."""
        connection = MonitoredConnection(self._retry.endpoint, self.status)
        try:
            await self._open_connection(connection)
            self._retry.record_open(is_capturing=self._state.is_capturing)
            self._keepalive = connection.keepalive
            self.status.server = str(connection.endpoint)
            await self._exchange_messages(connection)
        finally:
            self._retry.expects_server |= connection.has_response
            self._keepalive = None
            self.status.server = ""
            self.status.waiting = False
            await connection.close()

    async def _open_connection(self, connection: MonitoredConnection) -> None:
        state = self._state
        open_message = pb.Open(
            offers=map(wire.build_offer, self._offers),
            device_id=self._client.device_id,
            stream_id=self.stream_id,
            done_until=state.buffer.done_until,
            resume_from=state.buffer.resume_from,
            live=state.settings.live,
            partials=state.settings.partials,
            pause_ms=state.settings.pause_ms,
            phrases=self._client.phrases,
            language=self._client.language,
        )
        try:
            offer = await connection.open(
                open_message, self._retry.connect_timeout_seconds, self._retry.timeout_multiplier
            )
        except HandshakeTimeoutError:
            self._retry.record_timeout(was_established=False)
            raise
        profile = next((profile for profile in self._offers if wire.build_offer(profile) == offer), None)
        if profile is None:
            raise ProtocolError(f"{connection.endpoint} selected a profile that was not offered")
        self._select_profile(profile)

    async def _exchange_messages(self, connection: MonitoredConnection) -> None:
        state = self._state
        open_time = connection.keepalive.open_time
        handler = ReplayHandler(state, connection.keepalive, open_time)
        if state.window.has_limited_commit:
            self._retry.pause_timer(open_time)  # the window's commit timeouts would use up `give_up_after`
        try:
            await connection.run(handler, state.send_wakeup)
        except StreamError as error:
            self.status.breaks[error.code] += 1
            if isinstance(error, KeepaliveTimeoutError):
                self._retry.record_timeout(was_established=connection.keepalive.acknowledged_count > 1)
            if handler.has_progress or isinstance(error, FailoverError):
                raise
            idle_until = min(handler.first_send_time, asyncio.get_running_loop().time())
            if idle_until - open_time >= MIN_HEALTHY_SECONDS and not state.input_ended:
                self._retry.record_progress()  # it had nothing to commit
            if state.buffer.in_flight_frames:
                state.window.record_failure(is_server_error=connection.has_server_error)
            raise
        finally:
            self._retry.round_trip_seconds = connection.keepalive.round_trip_seconds
