"""A microphone as an iterable of chunks."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

from melwire.errors import AudioError
from melwire.extras import require_extra

logger = logging.getLogger("melwire")

CHUNKS_PER_SECOND = 20
MAX_QUEUED_CHUNKS = 60 * CHUNKS_PER_SECOND
CALLBACK_TIMEOUT_SECONDS = 5
CLOSE_TIMEOUT_SECONDS = 2


class _QueuedChunk(NamedTuple):
    dropped_before: int  # the number of chunks that did not fit in the queue
    pcm: bytes


class Microphone:
    """Mono 16-bit PCM at `rate` Hz, by default the device's own, until `stop` or `close`.

    `device` is an index or a substring of a name. If the reader stalls for over a minute, the dropped audio is logged
    and replaced by silence, so that times stay correct. Iteration raises `AudioError` if the device fails.
    """

    def __init__(self, device: int | str | None = None, rate: int | None = None) -> None:
        try:
            with require_extra("mic", "a microphone"):
                import sounddevice
        except OSError as error:
            raise AudioError("a microphone needs the PortAudio library (libportaudio2 on Debian)") from error
        self._queue: queue.SimpleQueue[_QueuedChunk | None] = queue.SimpleQueue()  # None marks the end
        self._dropped_count = 0
        self._is_stopped = False
        if device is None and sounddevice.default.device["input"] < 0:
            raise AudioError("there is no default microphone: connect one, or name a device")
        try:
            self.rate = rate or int(sounddevice.query_devices(device, "input")["default_samplerate"])
            self._stream = sounddevice.RawInputStream(
                self.rate,
                self.rate // CHUNKS_PER_SECOND,
                device,
                channels=1,
                dtype="int16",
                callback=self._enqueue_chunk,
                finished_callback=lambda: self._queue.put(None),
            )
            self._stream.start()
        except (sounddevice.PortAudioError, ValueError) as error:
            raise AudioError(f"cannot open the microphone: {str(error).splitlines()[0]}") from error

    def __iter__(self) -> Iterator[bytes]:
        while chunk := self._wait_for_chunk():
            if chunk.dropped_before:
                dropped_seconds = chunk.dropped_before / CHUNKS_PER_SECOND
                logger.warning("%.1f s of audio were dropped while nothing read the microphone", dropped_seconds)
                yield from (bytes(len(chunk.pcm)) for _ in range(chunk.dropped_before))
            yield chunk.pcm
        if not self._is_stopped:
            raise AudioError("the microphone stopped: the device was disconnected, or its driver failed")

    def stop(self) -> None:
        """End the iteration after the audio captured so far. A signal handler or another thread may call this."""
        self._is_stopped = True
        self._queue.put(None)

    def close(self) -> None:
        self.stop()
        # PortAudio joins its callback thread, which a failed driver may block indefinitely.
        closing_thread = threading.Thread(target=self._stream.close, name="melwire-microphone", daemon=True)
        closing_thread.start()
        closing_thread.join(CLOSE_TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enqueue_chunk(self, pcm: Any, _sample_count: int, _time_info: Any, status: Any) -> None:
        """The callback of the PortAudio stream."""
        if status.input_overflow:
            logger.warning("The microphone's input buffer overflowed, and some audio was lost")
        if self._queue.qsize() >= MAX_QUEUED_CHUNKS:
            self._dropped_count += 1
        else:
            self._queue.put(_QueuedChunk(self._dropped_count, bytes(pcm)))
            self._dropped_count = 0

    def _wait_for_chunk(self) -> _QueuedChunk | None:
        # In steps of a second, so that a suspended process does not use up the whole timeout.
        for _ in range(CALLBACK_TIMEOUT_SECONDS):
            with suppress(queue.Empty):
                return self._queue.get(timeout=1)
        raise AudioError(f"the microphone delivered no audio for {CALLBACK_TIMEOUT_SECONDS} s: is it connected?")
