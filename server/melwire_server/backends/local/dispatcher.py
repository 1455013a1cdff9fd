"""The state that the event loop and the workers share: the queues, and what each worker is running."""

import threading
from collections.abc import Hashable

from melwire_server.backends.local.fair_queue import FairQueue
from melwire_server.backends.local.jobs import LIVE_FINAL_PRIORITIES, ClientKey, Job, Priority
from melwire_server.backends.local.priority_policy import PriorityPolicy

# The segments of a batch wait for each other, and past a few seconds of audio a larger batch saves little.
MAX_FILE_BATCH_FRAMES = 2000
MAX_LIVE_BATCH_FRAMES = 400


class BatchCancelledError(Exception):
    """Unwinds the model when all of a batch's jobs are cancelled, or the scheduler stops."""


def _get_batch_priority(batch: list[Job]) -> Priority | None:
    """None if all its jobs are cancelled."""
    return min((job.priority for job in batch if not job.is_cancelled), default=None)


class Dispatcher:
    """Hands batches to workers. Every method is thread-safe."""

    def __init__(self, worker_count: int) -> None:
        self._queues = {priority: FairQueue() for priority in Priority}
        self._policy = PriorityPolicy(worker_count)
        self._state_changed = threading.Condition()
        self._current_batches: dict[Hashable, list[Job]] = {}  # by worker
        self._outermost_batches: dict[Hashable, list[Job]] = {}  # the current one, or the first that was preempted
        self._idle_worker_count = 0
        self._reserved_core_count = 0  # cores of idle workers that run a part of another worker's batch
        self._is_stopped = False

    def get_queued_frames(self, priority: Priority) -> int:
        return self._queues[priority].frame_count

    def has_queued_job(self, priority: Priority, client: ClientKey) -> bool:
        return client in self._queues[priority]

    def estimate_cost_ahead(self, priority: Priority, client: ClientKey) -> int:
        with self._state_changed:
            return self._queues[priority].estimate_cost_ahead(client)

    def submit_job(self, job: Job, priority: Priority) -> None:
        with self._state_changed:
            job.priority = priority
            self._queues[priority].add(job)
            self._state_changed.notify_all()

    def set_priority(self, job: Job, priority: Priority) -> None:
        with self._state_changed:
            if job.is_queued and job.priority is not priority:
                self._queues[job.priority].remove(job)
                self._queues[priority].add(job)
            job.priority = priority
            self._state_changed.notify_all()

    def cancel_job(self, job: Job) -> None:
        with self._state_changed:
            job.is_cancelled = True
            if job.is_queued:
                self._queues[job.priority].remove(job)
            self._state_changed.notify_all()

    def stop(self) -> None:
        with self._state_changed:
            self._is_stopped = True
            self._state_changed.notify_all()

    def wait_for_batch(self, worker: Hashable) -> list[Job]:
        """Block until the idle `worker` has a batch to run. It is empty once the dispatcher has stopped."""
        with self._state_changed:
            self._outermost_batches.pop(worker, None)
            self._wait_until_runnable(worker, [])
            if self._is_stopped or not (priority := self._select_priority()):
                return []
            self._outermost_batches[worker] = self._pop_batch(priority)
            return self._outermost_batches[worker]

    def take_preempting_batch(self, worker: Hashable, batch: list[Job], initial_priority: Priority) -> list[Job]:
        """The jobs, if any, that `worker` must run before it continues `batch`. This may block.

        They outrank `initial_priority` too, so that each priority nests at most once on a worker's stack.
        """
        with self._state_changed:
            self._wait_until_runnable(worker, batch)
            if self._is_stopped or not (batch_priority := _get_batch_priority(batch)):
                raise BatchCancelledError
            if self._idle_worker_count:
                return []
            priority = self._select_priority(min(initial_priority, batch_priority))
            return self._pop_batch(priority) if priority else []

    def record_time(self, priority: Priority, seconds: float) -> None:
        with self._state_changed:
            was_starved = self._policy.is_background_starved
            self._policy.record_time(priority, seconds, has_background_work=self._has_background_work())
            if self._policy.is_background_starved and not was_starved:
                self._state_changed.notify_all()

    def reserve_idle_core(self) -> bool:
        """Whether a core was free. If so, call `release_idle_core` after its use."""
        with self._state_changed:
            if self._reserved_core_count >= self._idle_worker_count:
                return False
            self._reserved_core_count += 1
            return True

    def release_idle_core(self) -> None:
        with self._state_changed:
            self._reserved_core_count -= 1

    def _list_queued_priorities(self) -> list[Priority]:
        return [priority for priority, queue in self._queues.items() if queue]

    def _has_background_work(self) -> bool:
        priorities = [*self._list_queued_priorities(), *map(_get_batch_priority, self._outermost_batches.values())]
        return any(priority and priority not in LIVE_FINAL_PRIORITIES for priority in priorities)

    def _select_priority(self, running: Priority | None = None) -> Priority | None:
        return self._policy.select_priority(self._list_queued_priorities(), running)

    def _pop_batch(self, priority: Priority) -> list[Job]:
        queue = self._queues[priority]
        max_frames = MAX_FILE_BATCH_FRAMES if priority is Priority.FILE else MAX_LIVE_BATCH_FRAMES
        even_share_frames = queue.cost_frames // (self._idle_worker_count + 1)  # leaves jobs for the idle workers
        batch = queue.pop_batch(min(max_frames, even_share_frames))
        self._policy.record_dispatch(priority, (job.client for job in batch))
        return batch

    def _wait_until_runnable(self, worker: Hashable, batch: list[Job]) -> None:
        is_other_batch = self._current_batches.get(worker) is not batch
        self._current_batches[worker] = batch
        self._idle_worker_count += 1
        if is_other_batch or not self._is_runnable(batch):
            self._state_changed.notify_all()  # another worker may have become runnable
        self._state_changed.wait_for(lambda: self._is_runnable(batch))
        self._idle_worker_count -= 1

    def _is_runnable(self, batch: list[Job]) -> bool:
        """A worker stays idle while it has no work, or while a more urgent final can use its core."""
        batch_priority = _get_batch_priority(batch)
        if self._is_stopped or (batch and not batch_priority):
            return True
        next_priority = min(filter(None, (batch_priority, self._select_priority())), default=None)
        if not next_priority:
            return False
        if self._policy.is_background_starved:
            return True
        running = filter(None, map(_get_batch_priority, self._current_batches.values()))
        urgent_final_count = sum(other in LIVE_FINAL_PRIORITIES and other < next_priority for other in running)
        return self._idle_worker_count > urgent_final_count
