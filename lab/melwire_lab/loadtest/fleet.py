"""One run: all the devices on one event loop, sampled every second."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import process_time

from melwire.limits import raise_file_limit
from melwire.streaming.settings import ClientSettings, StreamSettings
from melwire_lab.loadtest.clips import Clip
from melwire_lab.loadtest.clock import Clock
from melwire_lab.loadtest.device import Device, LatencyLog
from melwire_lab.loadtest.plan import Plan, to_frames


@dataclass(frozen=True)
class TimelineSample:
    seconds: float
    connected: int
    speaking: int
    waiting: int  # deferred by the server
    failed: int
    bytes_sent: int
    cpu_seconds: float  # of this process, since the run began


class Fleet:
    def __init__(self, plan: Plan, clips: Sequence[Clip], client: ClientSettings, settings: StreamSettings) -> None:
        self.plan = plan
        self.clips = clips
        self.client = client
        self.settings = settings
        self.clock = Clock()
        self.log = LatencyLog()
        self.devices = [
            Device(index, plan, clips, client, settings, self.clock, self.log) for index in range(plan.streams)
        ]
        self.timeline: list[TimelineSample] = []
        self.interrupted = False

    def run(self, on_tick: Callable[[Fleet], None] = lambda _: None) -> None:
        """`on_tick` is called every second. Ctrl-C ends the run, and keeps what was measured."""
        raise_file_limit()
        try:
            asyncio.run(self._run_devices(on_tick))
        except KeyboardInterrupt:
            self.interrupted = True

    async def _run_devices(self, on_tick: Callable[[Fleet], None]) -> None:
        for server in self.client.endpoints:
            await server.create_connection().close()  # imports the transport, which would make the first device late
        self._start_cpu_seconds = process_time()
        self.clock.start()
        try:
            async with asyncio.TaskGroup() as group:
                background_tasks = [
                    group.create_task(self.clock.run()),
                    group.create_task(self._run_tick_loop(on_tick)),
                ]
                await asyncio.wait([group.create_task(device.run()) for device in self.devices])
                for task in background_tasks:
                    task.cancel()
        finally:
            self._record_sample()

    async def _run_tick_loop(self, on_tick: Callable[[Fleet], None]) -> None:
        while True:
            self._record_sample()
            on_tick(self)
            await self.clock.wait_until_frame(to_frames(int(self.clock.seconds) + 1))

    def _record_sample(self) -> None:
        devices = self.devices
        self.timeline.append(
            TimelineSample(
                seconds=round(self.clock.seconds, 3),
                connected=sum(bool(device.status.server) for device in devices),
                speaking=sum(device.speaking for device in devices),
                waiting=sum(device.status.waiting for device in devices),
                failed=sum(bool(device.error) for device in devices),
                bytes_sent=sum(device.status.bytes_sent for device in devices),
                cpu_seconds=round(process_time() - self._start_cpu_seconds, 3),
            )
        )
