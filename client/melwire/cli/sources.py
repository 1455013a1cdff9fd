"""The audio sources of `melwire listen`: standard input and a microphone."""

import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Protocol

from melwire.audio.microphone import Microphone
from melwire.audio.raw_pcm import PcmFormat, RawPcmDecoder

DEFAULT_STDIN_RATE = 16000
READ_BYTES = 1 << 16
POLL_SECONDS = 0.2
HEADER_TIMEOUT_SECONDS = 2.0


class AudioSource(Protocol):
    """Mono 16-bit PCM at `rate` Hz."""

    rate: int

    def __iter__(self) -> Iterator[bytes]: ...

    def stop(self) -> None:
        """End the iteration. A signal handler may call this."""


class StdinSource:
    """Raw PCM at `declared_rate` Hz, or a WAV stream, whose header overrides that. Other formats raise `AudioError`."""

    def __init__(self, declared_rate: int) -> None:
        self._is_finished = False
        self._prefix = b""
        declared_format = PcmFormat(declared_rate)
        self.rate = self._detect_rate(declared_format)
        self._decoder = RawPcmDecoder(declared_format, self.rate)

    def __iter__(self) -> Iterator[bytes]:
        yield self._decoder.push(self._prefix).tobytes()
        while not self._is_finished:
            if data := self._read_available_bytes():
                yield self._decoder.push(data).tobytes()
        yield self._decoder.drain_samples().tobytes()

    def stop(self) -> None:
        self._is_finished = True

    def _detect_rate(self, declared_format: PcmFormat) -> int:
        """The rate selects the profile, so it is needed before connecting. A later header's audio is resampled."""
        probe = RawPcmDecoder(declared_format, declared_format.rate)
        deadline = monotonic() + HEADER_TIMEOUT_SECONDS
        while not self._is_finished and monotonic() < deadline:
            data = self._read_available_bytes()
            self._prefix += data
            if len(probe.push(data)):
                break
        return probe.input_format.rate

    def _read_available_bytes(self) -> bytes:
        """Empty after `POLL_SECONDS` without input, or at the end of the input."""
        if not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            return b""
        if not (data := os.read(sys.stdin.fileno(), READ_BYTES)):
            self._is_finished = True
        return data


def _is_stdin_redirected() -> bool:
    """A terminal and /dev/null, which services get, are character devices. Pipes and files carry audio."""
    return sys.stdin is not None and not stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode)


@contextmanager
def open_source(device: str | None, rate: int | None) -> Iterator[AudioSource]:
    """The arguments are the values of --device and --rate."""
    if device == "-" or (device is None and _is_stdin_redirected()):
        yield StdinSource(rate or DEFAULT_STDIN_RATE)
        return
    device_name = None if device == "default" else device
    with Microphone(int(device) if device and device.isdecimal() else device_name, rate) as microphone:
        yield microphone
