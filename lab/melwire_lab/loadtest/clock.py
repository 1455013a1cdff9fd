"""One absolute clock for all the devices, which also measures how far this process lags behind it."""

import asyncio
from collections import defaultdict
from time import monotonic

from melwire.arrays import FRAMES_PER_SECOND


class Clock:
    """Counts frames. One timer wakes every task that waits for a frame, which costs far less than a timer each."""

    def __init__(self) -> None:
        self.lag_seconds: list[float] = []  # for each frame, from its scheduled time until its event was set
        self._start_time = monotonic()
        self._events_by_frame: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    def start(self) -> None:
        self._start_time = monotonic()

    @property
    def seconds(self) -> float:
        return monotonic() - self._start_time

    async def wait_until_frame(self, frame: int) -> None:
        if frame >= len(self.lag_seconds):
            await self._events_by_frame[frame].wait()

    async def run(self) -> None:
        while True:
            frame = len(self.lag_seconds)
            if (lag := self.seconds - frame / FRAMES_PER_SECOND) < 0:
                await asyncio.sleep(-lag)
                continue
            self.lag_seconds.append(lag)
            if event := self._events_by_frame.pop(frame, None):
                event.set()
