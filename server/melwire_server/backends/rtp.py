"""A backend with no model: it forwards each stream to an upstream recognizer as RFC 3557, and relays the results."""

import asyncio
import logging
import math
from collections import deque

from melwire import profiles, wire
from melwire.concurrency import cancel_and_wait
from melwire.errors import StreamError, UnauthorisedError, UnavailableError, UsageError
from melwire.profiles import rfc3557
from melwire.profiles.es201108 import Es201108Profile
from melwire.streaming.monitored_connection import MonitoredConnection
from melwire.transports.endpoint import Endpoint
from melwire.v1 import speech_pb2 as pb
from melwire_server.backends import Backend, Results, Session, StreamInfo
from melwire_server.settings import Settings

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 10.0
PROBE_INTERVAL_SECONDS = 0.5
# For one stream. Past either limit, the server stops reading from the client until the queue is empty.
MAX_QUEUED_BYTES = 1 << 15
MAX_QUEUED_MESSAGES = 512


def _convert_upstream_error(error: StreamError) -> StreamError:
    """The error to report to the client."""
    if isinstance(error, UnauthorisedError):  # the client's own key is not at fault
        return StreamError("the upstream recognizer refused this server's key: see --upstream-key")
    error_type = UnavailableError if error.is_retryable else type(error)
    return error_type(f"the upstream recognizer: {error}")


class RtpBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not settings.upstream.startswith(("rtp://", "rtp+https://")):
            raise UsageError("--backend rtp needs --upstream rtp://HOST:PORT, the HTTP port of a server run with --rtp")
        self.upstream = Endpoint.from_url(
            settings.upstream, settings.upstream_key, allow_plaintext=settings.allow_plaintext
        )
        self._upstream_error: StreamError | None = None
        self._probe_task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        custom_profiles = profiles.load_tables(self.settings.tables)
        self.profiles = [
            *(profile for profile in custom_profiles if isinstance(profile, Es201108Profile)),
            *(profiles.shipped("es201108", rate) for rate in Es201108Profile.rates),
        ]

    def open(self, stream: StreamInfo, results: Results) -> Session:
        # Older clients count an acknowledgement as progress, and would never back off if their streams were accepted.
        if self._upstream_error:
            raise _convert_upstream_error(self._upstream_error)
        return ForwardingSession(self, stream, results)

    async def stop(self) -> None:
        if self._probe_task:
            await cancel_and_wait(self._probe_task)

    def record_outage(self, error: StreamError, offer: pb.Offer) -> None:
        """Refuse streams until the upstream accepts a probe with `offer`."""
        if not self._upstream_error:
            logger.warning("The upstream is unavailable", extra={"upstream": str(self.upstream), "cause": str(error)})
            self._upstream_error = error
            self._probe_task = asyncio.create_task(self._probe_upstream(pb.Open(offers=[offer])))

    async def _probe_upstream(self, open_message: pb.Open) -> None:
        while self._upstream_error:
            await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            connection = MonitoredConnection(self.upstream)
            try:
                await connection.open(open_message, CONNECT_TIMEOUT_SECONDS)
                self._upstream_error = None
            except StreamError as error:
                self._upstream_error = error if error.is_retryable else None
            finally:
                await connection.close()
        logger.info("The upstream is available again")


class ForwardingSession(Session):
    """Positions pass unchanged, so the upstream's commits are valid for the client, and no state is needed to resume.

    It is also the `MessageHandler` of its upstream connection.
    """

    def __init__(self, backend: RtpBackend, stream: StreamInfo, results: Results) -> None:
        self._backend = backend
        self._results = results
        self._profile = stream.profile
        self._open_message = pb.Open(
            offers=[wire.build_offer(stream.profile)],
            **{name: value for name, value in vars(stream).items() if name in pb.Open.DESCRIPTOR.fields_by_name},
        )
        self._done_until = stream.done_until
        self._resume_from = stream.resume_from
        self._position = 0
        self._queue: deque[pb.ClientMessage] = deque()
        self._queued_bytes = 0
        self._is_full = False
        self._send_wakeup = asyncio.Event()
        self._task = asyncio.create_task(self._run_connection())

    def frames(self, first_frame: int, payload: bytes) -> None:
        # From a client, null and corrupt frame pairs are ordinary frames. Over RTP they would shift the positions.
        if rfc3557.find_null_pairs(payload).any() or not rfc3557.unpack_pairs(payload)[1].all():
            payload = self._profile.encode(self._profile.decode(payload))
        self._position = first_frame + self._profile.count_frames(payload)
        self._enqueue_message(wire.build_frames_message(first_frame, payload))

    def gap(self, frame: int) -> None:
        self._position = frame
        self._enqueue_message(wire.build_gap_message(frame))

    def end(self) -> None:
        self._enqueue_message(pb.ClientMessage(end=pb.End()))

    def close(self) -> None:
        if self._task is not asyncio.current_task():
            self._task.cancel()

    @property
    def full(self) -> bool:
        return self._is_full

    def take_message(self, now: float) -> pb.ClientMessage | None:
        if not self._queue:
            return None
        message = self._queue.popleft()
        self._queued_bytes -= len(message.frames.payload)
        if self._is_full and not self._queue:
            self._is_full = False
            # This commit does not advance. It makes the server resume reading immediately.
            self._results.commit(self._done_until, self._resume_from)
        return message

    def handle_message(self, message: pb.ServerMessage, now: float) -> None:
        if message.HasField("progress"):
            self._results.waiting(message.progress.waiting)
        elif message.HasField("partial"):
            partial = message.partial
            self._results.partial(partial.text, partial.start_frame, partial.start_frame + partial.frames)
        elif message.HasField("commit"):
            commit = message.commit
            self._done_until = commit.done_until
            self._resume_from = commit.resume_from
            words = final.words if (final := wire.parse_final(commit)) else ()
            self._results.commit(commit.done_until, commit.resume_from, words, commit.warnings, commit.deferred)

    def get_ping_time(self) -> float:
        return self._connection.keepalive.get_ping_time(is_active=self._done_until < self._position)

    def get_poll_time(self) -> float:
        return math.inf

    def _enqueue_message(self, message: pb.ClientMessage) -> None:
        self._queue.append(message)
        self._queued_bytes += len(message.frames.payload)
        self._is_full |= self._queued_bytes > MAX_QUEUED_BYTES or len(self._queue) > MAX_QUEUED_MESSAGES
        self._send_wakeup.set()

    async def _run_connection(self) -> None:
        self._connection = MonitoredConnection(self._backend.upstream)
        try:
            await self._open_connection()
            await self._connection.run(self, self._send_wakeup)
            self._results.done()
        except StreamError as error:
            self._results.fail(_convert_upstream_error(error))
        except Exception:
            logger.exception("Forwarding failed")
            self._results.fail(StreamError("forwarding failed; the server's log has the cause"))
        finally:
            await self._connection.close()

    async def _open_connection(self) -> None:
        try:
            await self._connection.open(self._open_message, CONNECT_TIMEOUT_SECONDS)
        except StreamError as error:
            if error.is_retryable:
                self._backend.record_outage(error, self._open_message.offers[0])
            raise
