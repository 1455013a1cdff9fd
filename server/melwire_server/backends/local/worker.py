"""A thread that runs batches through the model."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from time import monotonic

from melwire_server import metrics
from melwire_server.backends.local.dispatcher import BatchCancelledError, Dispatcher
from melwire_server.backends.local.jobs import Job
from melwire_server.models.base import Model, SegmentResult

log = logging.getLogger(__name__)

# Takes a batch, one result for each job (None if the model raised), and the core time in seconds.
type BatchCallback = Callable[[list[Job], Sequence[SegmentResult | None], float], None]


class Worker(threading.Thread):
    """`executor` runs work on the cores of idle workers. `on_results` is called in this thread."""

    def __init__(
        self,
        *,
        model: Model,
        dispatcher: Dispatcher,
        executor: Executor,
        on_results: BatchCallback,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        super().__init__(name="melwire-worker", daemon=True)
        self.dispatcher = dispatcher
        self.executor = executor
        self.clock = clock
        self._model = model
        self._on_results = on_results

    def run(self) -> None:
        while batch := self.dispatcher.wait_for_batch(self):
            self.run_batch(batch)
            del batch  # an idle worker must not keep its frames

    def run_batch(self, batch: list[Job]) -> None:
        context = BatchContext(self, batch)
        results: Sequence[SegmentResult | None]
        try:
            results = self._model.recognize_batch([job.segment for job in batch], context)
        except BatchCancelledError:
            return
        except Exception:
            if len(batch) > 1:  # one stream's fault must not fail the others
                for job in batch:
                    self.run_batch([job])
                return
            log.exception("Recognition of a segment failed")
            results = [None]
        context.record_elapsed_time()
        self._on_results(batch, results, context.busy_seconds)


class BatchContext:
    """The `WorkerContext` of one batch. `busy_seconds` is its time on all cores, without the time it was preempted."""

    def __init__(self, worker: Worker, batch: list[Job]) -> None:
        self.busy_seconds = 0.0
        self._worker = worker
        self._dispatcher = worker.dispatcher
        self._clock = worker.clock
        self._batch = batch
        self._initial_priority = batch[0].priority
        self._resume_time = self._clock()
        self._offloaded_seconds: list[float] = []  # appended by the executor's threads, until they are recorded

    def check_preemption(self) -> None:
        self.record_elapsed_time()
        while preempting := self._dispatcher.take_preempting_batch(self._worker, self._batch, self._initial_priority):
            self._worker.run_batch(preempting)
        self._resume_time = self._clock()

    def submit_to_idle_worker[T](self, work: Callable[[], T]) -> Future[T] | None:
        if not self._dispatcher.reserve_idle_core():
            return None
        start_time = self._clock()

        def run_work() -> T:
            try:
                return work()
            finally:
                self._offloaded_seconds.append(self._clock() - start_time)
                self._dispatcher.release_idle_core()

        return self._worker.executor.submit(run_work)

    def record_elapsed_time(self) -> None:
        seconds = self._clock() - self._resume_time
        while self._offloaded_seconds:
            seconds += self._offloaded_seconds.pop()
        priority = min(job.priority for job in self._batch)
        self.busy_seconds += seconds
        metrics.BUSY_SECONDS.labels(priority.label).inc(seconds)
        self._dispatcher.record_time(priority, seconds)
