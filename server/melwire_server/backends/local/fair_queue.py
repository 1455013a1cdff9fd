"""The queue of one priority."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from melwire_server.backends.local.jobs import ClientKey, Job

QUANTUM_FRAMES = 400
# Segments shorter than their cost are the ones that need retries, and the whole batch waits for those.
MAX_SHORT_JOBS_PER_BATCH = 4


@dataclass(slots=True)
class ClientQueue:
    jobs: deque[Job] = field(default_factory=deque)
    deficit_frames: int = QUANTUM_FRAMES


class FairQueue:
    """Deficit round robin: clients get equal `Job.cost_frames`, whatever the number and length of their jobs.

    A new client joins at the end of the round, so reconnecting gains nothing. Each client's jobs keep their order.
    """

    def __init__(self) -> None:
        self.frame_count = 0
        self.cost_frames = 0
        self._client_queues: OrderedDict[ClientKey, ClientQueue] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._client_queues)

    def __contains__(self, client: ClientKey) -> bool:
        return client in self._client_queues

    def add(self, job: Job) -> None:
        self._client_queues.setdefault(job.client, ClientQueue()).jobs.append(job)
        self.frame_count += job.segment.frame_count
        self.cost_frames += job.cost_frames
        job.is_queued = True

    def remove(self, job: Job) -> None:
        jobs = self._client_queues[job.client].jobs
        jobs.remove(job)
        if not jobs:
            del self._client_queues[job.client]
        self.frame_count -= job.segment.frame_count
        self.cost_frames -= job.cost_frames
        job.is_queued = False

    def pop_batch(self, max_cost_frames: int) -> list[Job]:
        """The next job, and those after it while the batch stays within `max_cost_frames`."""
        batch: list[Job] = []
        short_job_count = 0
        while self._client_queues and short_job_count < MAX_SHORT_JOBS_PER_BATCH:
            client, queue = next(iter(self._client_queues.items()))
            job = queue.jobs[0]
            if job.cost_frames > queue.deficit_frames:
                queue.deficit_frames += QUANTUM_FRAMES
                self._client_queues.move_to_end(client)
                continue
            if batch and job.cost_frames > max_cost_frames:
                break
            queue.deficit_frames -= job.cost_frames
            max_cost_frames -= job.cost_frames
            self.remove(job)
            batch.append(job)
            short_job_count += job.segment.frame_count < job.cost_frames
        return batch

    def estimate_cost_ahead(self, client: ClientKey) -> int:
        """The cost in frames that a new job of `client` would wait for: its own jobs, and one of each other client."""
        return sum(
            sum(job.cost_frames for job in queue.jobs) if other == client else queue.jobs[0].cost_frames
            for other, queue in self._client_queues.items()
        )
