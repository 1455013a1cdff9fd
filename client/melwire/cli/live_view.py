"""The output of `melwire listen`: finals on standard output, and below them the partial, the level and the bit rate."""

import json
import math
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import Self

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from melwire.formats.transcript import serialize_event, serialize_word
from melwire.results import Event
from melwire.streaming.status import Status

METER_CELLS = 20
METER_RANGE_DB = 60
INT16_FULL_SCALE = 1 << 15
REFRESHES_PER_SECOND = 6
BIT_RATE_WINDOW_SECONDS = 2
MIN_BIT_RATE_WINDOW_SECONDS = 0.5


def _compute_peak_dbfs(pcm: bytes) -> float:
    peak = np.abs(np.frombuffer(pcm, "<i2", len(pcm) // 2).astype(np.int32)).max(initial=1)
    return 20 * math.log10(peak / INT16_FULL_SCALE)


def _print_line(line: str) -> None:
    try:
        print(line, flush=True)
    except OSError:
        # The line stays buffered, and the interpreter's final flush would report the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _describe_connection(status: Status) -> str:
    if not status.server:
        return f"not connected, {status.buffered_bytes / 1000:.0f} kB buffered"
    return f"{status.server}, at capacity: text is deferred" if status.waiting else status.server


class LiveView:
    def __init__(self, *, as_json: bool) -> None:
        self.status = Status()
        self._as_json = as_json
        self._partial_text = ""
        self._latest_chunk = b""
        self._sent_history: deque[tuple[float, int]] = deque(maxlen=BIT_RATE_WINDOW_SECONDS * REFRESHES_PER_SECOND)
        console = Console(stderr=True)
        self.is_terminal = console.is_terminal
        self._live = Live(
            console=console,
            get_renderable=self._render_status,
            refresh_per_second=REFRESHES_PER_SECOND,
            transient=True,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),  # FORCE_COLOR makes rich accept a pipe
        )

    def __enter__(self) -> Self:
        if self.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def monitor_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass `chunks` through, and keep the latest for the level meter."""
        for chunk in chunks:
            self._latest_chunk = chunk
            yield chunk

    def print_event(self, event: Event) -> None:
        self._partial_text = "" if event.is_final else event.text
        if self._as_json:
            words = [serialize_word(word) for word in event.words]
            _print_line(json.dumps({"is_final": event.is_final, **serialize_event(event), "words": words}))
        elif event.is_final:
            _print_line(event.text)

    def _measure_kilobit_rate(self) -> float:
        self._sent_history.append((monotonic(), self.status.bytes_sent))
        start_time, start_bytes = self._sent_history[0]
        end_time, end_bytes = self._sent_history[-1]
        return (end_bytes - start_bytes) * 8 / 1000 / max(end_time - start_time, MIN_BIT_RATE_WINDOW_SECONDS)

    def _render_status(self) -> Group:
        level_db = _compute_peak_dbfs(self._latest_chunk)
        filled_cells = max(0, round(METER_CELLS * (1 + level_db / METER_RANGE_DB)))
        status_line = Text.assemble(
            ("█" * filled_cells, "green"),
            ("·" * (METER_CELLS - filled_cells), "dim"),
            f" {level_db:4.0f} dB  {self._measure_kilobit_rate():5.1f} kbit/s",
            f"  {self.status.profile}  {_describe_connection(self.status)}",
            no_wrap=True,
        )
        return Group(Text(self._partial_text, "italic"), status_line)
