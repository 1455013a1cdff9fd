"""The protocol state machine of one stream. It does no I/O: messages and the time go in, and messages come out."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Final, Protocol

from google.protobuf.message import DecodeError

from melwire import wire
from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import IdleError, LimitError, ProtocolError, StreamError, UnavailableError
from melwire.profiles import Profile
from melwire.results import Word
from melwire.v1 import speech_pb2 as pb
from melwire_server import metrics
from melwire_server.auth import Credential
from melwire_server.backends import Backend, Session, StreamInfo
from melwire_server.negotiation import MAX_FRAME, build_stream_info, negotiate_profile
from melwire_server.phrase_pool import PhrasePool

OPEN_TIMEOUT_SECONDS = 15.0
PROGRESS_INTERVAL_SECONDS = 1.0
MAX_MESSAGE_SECONDS = 30
# The transports allow more than the protocol, so that a message which is somewhat too large gets the `limit` error.
MAX_TRANSPORT_MESSAGE_BYTES = 2 * wire.MAX_MESSAGE_BYTES
MAX_UNSENT_MESSAGES = 64  # beyond this, the server stops reading from the client until the client reads
SHUTDOWN_MESSAGE = "the server is shutting down"


class ClientActivity(Enum):
    CLIENT_ACTIVE = auto()


# An audio gateway yields this when its client sent audio and the VAD produced no message. It resets the idle timer.
CLIENT_ACTIVE: Final = ClientActivity.CLIENT_ACTIVE

type StreamInput = pb.ClientMessage | ClientActivity


class State(Enum):
    NEW = auto()
    SILENCE = auto()  # before any frames, or after a gap
    SPEECH = auto()
    ENDED = auto()
    CLOSED = auto()


# (state, message type) -> next state. A pair that is not listed is a protocol error.
TRANSITIONS = {
    (State.NEW, "open"): State.SILENCE,
    (State.SILENCE, "frames"): State.SPEECH,
    (State.SILENCE, "gap"): State.SILENCE,
    (State.SILENCE, "ping"): State.SILENCE,
    (State.SILENCE, "end"): State.ENDED,
    (State.SPEECH, "frames"): State.SPEECH,
    (State.SPEECH, "gap"): State.SILENCE,
    (State.SPEECH, "ping"): State.SPEECH,
    (State.SPEECH, "end"): State.ENDED,
    (State.ENDED, "ping"): State.ENDED,
}


def parse_client_message(data: bytes) -> pb.ClientMessage:
    if len(data) > wire.MAX_MESSAGE_BYTES:
        raise LimitError(f"a message may have {wire.MAX_MESSAGE_BYTES} bytes at most, not {len(data)}")
    try:
        return pb.ClientMessage.FromString(data)
    except DecodeError as error:
        raise ProtocolError("a message is not a melwire.v1.ClientMessage") from error


class StreamHost(Protocol):
    """The part of the service that a stream uses."""

    backend: Backend
    phrase_pool: PhrasePool

    def check_admission(self, credential: Credential) -> None:
        """Raise a `StreamError` if no stream may open now with this credential."""

    def record_final(
        self, info: StreamInfo, commit: pb.Commit, on_recorded: Callable[[StreamError | None], None]
    ) -> None:
        """Store the final in `commit`, then call `on_recorded` with the error, if any. Callbacks keep their order."""


class Stream:
    """Drive it with `receive_message` and `check_timeouts`, and send what `pop_outgoing_message` returns.

    It calls `on_change` when a message may be ready to send, and when it closes. Times are monotonic seconds.
    """

    def __init__(self, host: StreamHost, credential: Credential, now: float, on_change: Callable[[], None]) -> None:
        self.state = State.NEW
        self.error: StreamError | None = None
        self.info: StreamInfo | None = None
        self.profile: Profile | None = None
        self.position = 0  # the frame after the last one received
        self._host = host
        self._credential = credential
        self._on_change = on_change
        self._session: Session | None = None
        self._outbox: deque[pb.ServerMessage] = deque()
        self._unrecorded_commits: deque[pb.ServerMessage] = deque()  # also in `_outbox`, and in the same order
        self._done_until = 0
        self._messages_read = 0
        self._last_activity_time = now
        self._last_progress_time = -math.inf
        self._is_deferred = False
        self._is_draining = False

    @property
    def is_backpressured(self) -> bool:
        """Whether to stop reading from the client for now."""
        return len(self._outbox) > MAX_UNSENT_MESSAGES or (self._session is not None and self._session.full)

    @property
    def is_finished(self) -> bool:
        return self.state is State.CLOSED and not self._outbox

    def pop_outgoing_message(self) -> pb.ServerMessage | None:
        """A commit, and every message after it, waits until its final is recorded."""
        if not self._outbox or (self._unrecorded_commits and self._outbox[0] is self._unrecorded_commits[0]):
            return None
        return self._outbox.popleft()

    def receive_message(self, message: StreamInput, now: float) -> None:
        if self.state is State.CLOSED or (message is CLIENT_ACTIVE and self.state is State.NEW):
            return
        self._last_activity_time = now
        if message is not CLIENT_ACTIVE:
            try:
                self._dispatch_message(message, now)
            except StreamError as error:
                self.fail(error)

    def _dispatch_message(self, message: pb.ClientMessage, now: float) -> None:
        message_type = message.WhichOneof("kind")
        previous_state = self.state
        if message_type is None:
            raise ProtocolError("a message is empty, or of a type that this server does not know")
        if (previous_state, message_type) not in TRANSITIONS:
            last_transition = {State.NEW: "before open", State.ENDED: "after end"}.get(previous_state, "after open")
            raise ProtocolError(f"unexpected {message_type} message {last_transition}")
        if message_type == "open":
            self._handle_open(message.open)
            return
        assert self._session
        self.state = TRANSITIONS[previous_state, message_type]
        self._messages_read += 1
        if message_type != "frames" or now >= self._last_progress_time + PROGRESS_INTERVAL_SECONDS:
            self._send_progress(now)
        if message_type == "frames":
            self._handle_frames(message.frames, must_be_contiguous=previous_state is State.SPEECH)
        elif previous_state is State.SPEECH and message_type != "ping":
            self._handle_gap(message.gap.from_frame if message_type == "gap" else self.position)
        if message_type == "end" and self._session:  # the backend may have failed the stream at the gap
            self._session.end()

    def _handle_open(self, request: pb.Open) -> None:
        backend = self._host.backend
        self._host.check_admission(self._credential or request.api_key)
        self.profile = negotiate_profile(request.offers, backend.profiles)
        info = build_stream_info(request, self.profile, backend)
        self.info = replace(info, phrases=self._host.phrase_pool.acquire_phrases(info.phrases))
        self.position = request.resume_from
        self._done_until = request.done_until
        self._audio_seconds_counter = metrics.AUDIO_SECONDS.labels(self.profile.name)
        self._payload_bytes_counter = metrics.PAYLOAD_BYTES.labels(self.profile.name)
        session = backend.open(self.info, self)
        if self.state is State.CLOSED:  # the backend failed the stream as it opened
            session.close()
            return
        self._session = session
        self.state = State.SILENCE
        self._enqueue_message(pb.ServerMessage(opened=wire.build_offer(self.profile)))

    def _handle_frames(self, frames: pb.Frames, *, must_be_contiguous: bool) -> None:
        assert self._session and self.profile
        first_frame = frames.first_frame
        payload = frames.payload
        frame_count = self.profile.count_frames(payload)
        if frame_count > MAX_MESSAGE_SECONDS * FRAMES_PER_SECOND:
            raise LimitError(f"a message may hold {MAX_MESSAGE_SECONDS} s of audio at most")
        if not self.position <= first_frame <= (self.position if must_be_contiguous else MAX_FRAME):
            raise ProtocolError(f"first_frame is {first_frame}, but the stream is at {self.position}")
        self.position = first_frame + frame_count
        self._audio_seconds_counter.inc(frame_count / FRAMES_PER_SECOND)
        self._payload_bytes_counter.inc(len(payload))
        self._session.frames(first_frame, self.profile.convert_for_backend(payload))

    def _handle_gap(self, from_frame: int) -> None:
        assert self._session and self.profile
        if not self.position - self.profile.block_frames < from_frame <= self.position:
            raise ProtocolError(f"a gap starts at {from_frame}, outside the last block, which ends at {self.position}")
        self.position = from_frame
        self._session.gap(from_frame)

    def check_timeouts(self, now: float) -> None:
        """Call about once a second. This also sends `Progress` while the backend applies backpressure."""
        idle_seconds = self._host.backend.settings.idle_seconds
        has_uncommitted_frames = self.state is not State.SPEECH and self._done_until < self.position
        if self.state is State.NEW and now > self._last_activity_time + OPEN_TIMEOUT_SECONDS:
            self.fail(IdleError(f"the stream was not opened within {OPEN_TIMEOUT_SECONDS:.0f} s"))
        elif self._session and (self._session.full or has_uncommitted_frames) and not self._outbox:
            self._last_activity_time = now  # the client is waiting for the server
            if self._session.full:
                self._send_progress(now, holding=True)
        elif self._unrecorded_commits and self._outbox[0] is self._unrecorded_commits[0]:
            self._last_activity_time = now  # the client is waiting for the sink, which has its own timeout
        elif now > self._last_activity_time + idle_seconds:
            self.fail(IdleError(f"the client was idle for {idle_seconds:g} s"))

    def start_draining(self) -> None:
        """End a live stream with `unavailable`: now if all is committed, else after its next commit. Files finish."""
        self._is_draining = True
        if self.state is State.NEW or (self.state is State.SILENCE and self._done_until >= self.position):
            self._fail_if_draining()

    def _fail_if_draining(self) -> None:
        if self._is_draining and self.state is not State.ENDED and (self.info is None or self.info.live):
            self.fail(UnavailableError(SHUTDOWN_MESSAGE))

    def _send_progress(self, now: float, *, holding: bool = False) -> None:
        self._last_progress_time = now
        progress = pb.Progress(messages_read=self._messages_read, holding=holding, waiting=self._is_deferred)
        self._enqueue_message(pb.ServerMessage(progress=progress))

    def _enqueue_message(self, message: pb.ServerMessage) -> None:
        if self.state is not State.CLOSED:
            self._outbox.append(message)
            self._on_change()

    def _handle_recorded_final(self, error: StreamError | None) -> None:
        if not self._unrecorded_commits:
            return  # an earlier final failed, and this commit was discarded with it
        commit = self._unrecorded_commits.popleft()
        if error:
            # Discard the commit and all that follows it, even `Done`, so that the client sends those frames again.
            self._unrecorded_commits.clear()
            while self._outbox.pop() is not commit:
                pass
            self._close_with_error(error)
        self._on_change()

    def _close_with_error(self, error: StreamError) -> None:
        # A traceback would keep the offending message alive, in a reference cycle, until a full garbage collection.
        error.__cause__ = None
        error.__context__ = None
        self.error = error.with_traceback(None)
        self._outbox.append(pb.ServerMessage(error=pb.Error(code=error.code, message=str(error))))
        self.close()

    def close(self) -> None:
        if self.info and self.state is not State.CLOSED:
            self._host.phrase_pool.release_phrases(self.info.phrases)
            self.info = replace(self.info, phrases=())
        self.state = State.CLOSED
        if session := self._session:
            self._session = None
            session.close()
        self._on_change()

    # The remaining methods implement `backends.Results`.

    def partial(self, text: str, start_frame: int, end_frame: int) -> None:
        if self._outbox and self._outbox[-1].HasField("partial"):
            self._outbox.pop()  # a slow reader gets only the newest partial
        partial = pb.Partial(text=text, start_frame=start_frame, frames=end_frame - start_frame)
        self._enqueue_message(pb.ServerMessage(partial=partial))

    def commit(
        self,
        done_until: int,
        resume_from: int,
        words: Sequence[Word] = (),
        warnings: Sequence[str] = (),
        deferred: bool = False,
    ) -> None:
        if self.state is State.CLOSED or self.info is None:
            return
        self._done_until = max(self._done_until, done_until)
        commit = pb.Commit(
            done_until=self._done_until,
            resume_from=resume_from,
            words=wire.serialize_words(words),
            warnings=warnings,
            deferred=deferred,
        )
        message = pb.ServerMessage(commit=commit)
        self._enqueue_message(message)
        if commit.words:
            self._unrecorded_commits.append(message)
            self._host.record_final(self.info, commit, self._handle_recorded_final)
        self._fail_if_draining()

    def waiting(self, waiting: bool) -> None:
        if waiting != self._is_deferred:
            self._is_deferred = waiting
            self._send_progress(self._last_activity_time)

    def done(self) -> None:
        self._enqueue_message(pb.ServerMessage(done=pb.Done()))
        self.close()

    def fail(self, error: StreamError) -> None:
        if self.state is not State.CLOSED:
            self._close_with_error(error)
