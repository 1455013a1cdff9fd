"""Shares the cores among the streams: one worker thread for each core, each taking batches from any stream.

Every few milliseconds a worker checks for preemption: it runs more urgent jobs first, and abandons cancelled ones. So
partials and files can fill the cores without delaying a final. An idle worker's core runs a part of another worker's
batch, and a worker stays idle if that speeds up a final.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

from melwire.arrays import FRAMES_PER_SECOND
from melwire_server import metrics
from melwire_server.backends.local.dispatcher import Dispatcher
from melwire_server.backends.local.jobs import Job, Priority
from melwire_server.backends.local.rtfx_estimator import RtfxEstimator
from melwire_server.backends.local.worker import Worker
from melwire_server.models.base import Model, SegmentResult


class Scheduler:
    """Owns the workers. Create it on the event loop, where it delivers the results of jobs given to `dispatcher`."""

    def __init__(self, model: Model, worker_count: int) -> None:
        self.worker_count = worker_count
        self.dispatcher = Dispatcher(worker_count)
        self._loop = asyncio.get_running_loop()
        self._rtfx_estimator = RtfxEstimator(model.initial_rtfx)
        self._executor = ThreadPoolExecutor(worker_count, "melwire-offload")
        self._workers = [
            Worker(model=model, dispatcher=self.dispatcher, executor=self._executor, on_results=self._post_results)
            for _ in range(worker_count)
        ]
        for worker in self._workers:
            worker.start()
        metrics.WORKERS.set(worker_count)
        for priority in Priority:
            metrics.QUEUE_SECONDS.labels(priority.label).set_function(partial(self.get_queued_seconds, priority))

    @property
    def rtfx(self) -> float:
        """Seconds of audio that all the workers together recognize in a second, as recently measured."""
        return self.worker_count * self._rtfx_estimator.rtfx

    def get_queued_seconds(self, priority: Priority) -> float:
        return self.dispatcher.get_queued_frames(priority) / FRAMES_PER_SECOND

    def stop(self) -> None:
        """Abandon all jobs, and block until the threads have ended."""
        self.dispatcher.stop()
        for worker in self._workers:
            worker.join()
        self._executor.shutdown()

    def _post_results(self, batch: list[Job], results: Sequence[SegmentResult | None], busy_seconds: float) -> None:
        self._loop.call_soon_threadsafe(self._deliver_results, batch, results, busy_seconds)

    def _deliver_results(self, batch: list[Job], results: Sequence[SegmentResult | None], busy_seconds: float) -> None:
        now = monotonic()
        self._rtfx_estimator.record_batch(batch, busy_seconds)
        for job, result in zip(batch, results, strict=True):
            metrics.DECODE_DELAY.labels(job.priority.label).observe(now - job.submit_time)
            if not job.is_cancelled:
                job.on_result(result)
