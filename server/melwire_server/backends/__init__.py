"""The interface between the server and a recognition backend. All calls, both ways, are made on the event loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Protocol

from melwire.errors import StreamError, UsageError
from melwire.profiles import Profile
from melwire.results import Word
from melwire_server import defaults
from melwire_server.settings import Settings

ENTRY_POINT_GROUP = "melwire.backends"


@dataclass(frozen=True)
class StreamInfo:
    """`profile.decode` turns the session's payloads into frames. No text may be reported before `done_until`."""

    profile: Profile
    device_id: str = ""
    stream_id: str = ""
    done_until: int = 0
    resume_from: int = 0
    live: bool = False
    partials: bool = False
    pause_ms: int = defaults.PAUSE_MS
    phrases: tuple[str, ...] = ()
    language: str = ""


class Results(Protocol):
    """A session's callbacks. Positions are in frames, and word times in seconds, from the start of the stream."""

    def partial(self, text: str, start_frame: int, end_frame: int) -> None: ...

    def commit(
        self,
        done_until: int,
        resume_from: int,
        words: Sequence[Word] = (),
        warnings: Sequence[str] = (),
        deferred: bool = False,
    ) -> None:
        """`resume_from` is the start of a block, or a gap."""

    def waiting(self, waiting: bool) -> None:
        """Report whether this stream's live speech is deferred, so that its text will be late."""

    def done(self) -> None:
        """Call after `Session.end` and the last commit."""

    def fail(self, error: StreamError) -> None: ...


class Session(ABC):
    """A backend's state for one stream. No method may block."""

    @abstractmethod
    def frames(self, first_frame: int, payload: bytes) -> None:
        """`payload` holds whole blocks. For es201108 it is an RFC 3557 payload."""

    @abstractmethod
    def gap(self, frame: int) -> None:
        """Speech stops at `frame`, and any frames past it were padding. Commit up to it."""

    @abstractmethod
    def end(self) -> None:
        """Follows a gap, unless no frames came. Call `Results.done` when all is committed."""

    @abstractmethod
    def close(self) -> None:
        """Release the session's resources, whether or not the stream finished."""

    @property
    def full(self) -> bool:
        """While true, the server stops reading from the client. It is polled after each commit, and each second."""
        return False


class Backend(ABC):
    profiles: Sequence[Profile] = ()  # those that it accepts, once started; es201108 implies es201108-float
    languages: Sequence[str] = ()  # the language hints that it accepts; empty for any

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    async def start(self) -> None:  # noqa: B027
        """Load what the backend needs. The server answers health checks while this runs."""

    @abstractmethod
    def open(self, stream: StreamInfo, results: Results) -> Session: ...

    async def stop(self) -> None:  # noqa: B027
        """Called after every session is closed."""


def load_backend(settings: Settings) -> Backend:
    backends = entry_points(group=ENTRY_POINT_GROUP)
    if settings.backend not in backends.names:
        raise UsageError(f"unknown backend {settings.backend!r}: choose from {', '.join(sorted(backends.names))}")
    backend: Backend = backends[settings.backend].load()(settings)
    return backend
