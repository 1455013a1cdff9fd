"""The options that say which audio of a file to read."""

from collections.abc import Callable
from dataclasses import dataclass

from melwire.errors import UsageError

CHANNEL_MODES = ("auto", "mix", "split")


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    channels: str | int = "auto"  # a mode, or the index of one channel
    track: int | None = None  # an index among the audio tracks
    rate: int | None = None  # of an array or of raw PCM bytes, in Hz
    filename: str = ""  # whose suffix identifies headerless audio
    # Called with the seconds of audio decoded so far. It raises an exception to stop the decoding.
    check_duration: Callable[[float], None] = lambda _: None

    def __post_init__(self) -> None:
        if isinstance(self.channels, str) and self.channels.isdecimal():
            object.__setattr__(self, "channels", int(self.channels))
        if self.channels not in CHANNEL_MODES and not _is_index(self.channels):
            raise UsageError(f"channels must be auto, mix, split or a channel index from 0, not {self.channels!r}")
        if self.track is not None and not _is_index(self.track):
            raise UsageError(f"track must be an index from 0, not {self.track!r}")


def _is_index(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0
