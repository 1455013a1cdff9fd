"""One stream in the local backend: submits its segments for recognition, and commits their words in order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic

from melwire.arrays import FRAMES_PER_SECOND
from melwire.errors import BusyError, StreamError
from melwire.results import Word
from melwire_server.backends import Results, Session, StreamInfo
from melwire_server.backends.local.admission import AdmissionController
from melwire_server.backends.local.jobs import ClientKey, Job, Priority
from melwire_server.backends.local.memory_budget import MemoryBudget
from melwire_server.backends.local.overlap import find_overlap_split
from melwire_server.backends.local.partial_policy import is_partial_due, select_partial_priority
from melwire_server.backends.local.rate_limiter import RateLimiterPool, SilenceThrottle
from melwire_server.backends.local.resume_point import find_overlap_boundary
from melwire_server.backends.local.scheduler import Scheduler
from melwire_server.backends.local.segmenter import SegmentBounds, Segmenter, SegmenterConfig
from melwire_server.backends.local.talker import Talker
from melwire_server.backends.local.talkspurt import Talkspurt
from melwire_server.models.base import Model, SegmentResult, TimedWord

MAX_PENDING_FRAMES_PER_WORKER = 6000
MAX_PENDING_SEGMENTS = 256
TASK_OVERHEAD_BYTES = 1536  # the Python objects of a task, its job and its segment


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionResources:
    """What all the sessions of a backend share."""

    model: Model
    scheduler: Scheduler
    admission: AdmissionController
    rate_limiters: RateLimiterPool
    memory_budget: MemoryBudget
    partial_interval_frames: int
    clock: Callable[[], float] = monotonic


@dataclass(eq=False, slots=True, kw_only=True)
class SegmentTask:
    """A segment until its commit or its partial is sent. Silence has a `result` and no `job`."""

    bounds: SegmentBounds
    job: Job | None = None
    result: SegmentResult | None = None
    resume_frame: int = 0
    ends_talkspurt: bool = False
    is_deferred: bool = False

    @property
    def allocated_bytes(self) -> int:
        if self.job is None:
            return TASK_OVERHEAD_BYTES
        context = self.job.segment.context
        return TASK_OVERHEAD_BYTES + self.job.segment.frames.nbytes + (0 if context is None else context.nbytes)

    def is_final_for(self, bounds: SegmentBounds) -> bool:
        has_same_frames = (self.bounds.start_frame, self.bounds.end_frame) == (bounds.start_frame, bounds.end_frame)
        return has_same_frames and self.job is not None and not self.job.segment.is_partial


class LocalSession(Session):
    def __init__(self, stream: StreamInfo, results: Results, resources: SessionResources) -> None:
        self._stream = stream
        self._results = results
        self._resources = resources
        self._dispatcher = resources.scheduler.dispatcher
        self._admission = resources.admission
        self.client: ClientKey = stream.device_id or object()
        self._talker = Talker(
            client=self.client,
            admission=resources.admission,
            rate_limiters=resources.rate_limiters,
            clock=resources.clock,
            report_waiting=results.waiting,
        )
        self._silence_throttle = SilenceThrottle()
        self._talkspurt: Talkspurt | None = None
        self._pending_tasks: deque[SegmentTask] = deque()  # finals, in the order of their commits
        self._pending_frame_count = 0
        self._pending_bytes = 0
        self._provisional_task: SegmentTask | None = None  # a partial or a speculative final of the open segment
        self._partial_text = ""
        self._boundary_frame = stream.done_until  # the end of the last submitted final
        self._done_until = stream.done_until  # the end of the last commit
        self._has_ended = False

    @property
    def full(self) -> bool:
        if self._silence_throttle.is_exceeded(self._resources.clock()):
            return True
        if self._resources.memory_budget.is_over_soft_limit:  # one pending segment for each live stream or file client
            shares_queue = not self._stream.live and self._dispatcher.has_queued_job(Priority.FILE, self.client)
            return shares_queue or self._pending_frame_count > 0
        max_pending_frames = MAX_PENDING_FRAMES_PER_WORKER * self._resources.scheduler.worker_count
        return self._pending_frame_count > max_pending_frames or len(self._pending_tasks) > MAX_PENDING_SEGMENTS

    @property
    def is_stalled(self) -> bool:
        if self._talkspurt is None or self._pending_tasks:
            return False
        return self._resources.clock() > self._talkspurt.stall_deadline

    @property
    def has_running_job(self) -> bool:
        job = self._pending_tasks[0].job if self._pending_tasks else None
        return job is not None and not job.is_queued

    def frames(self, first_frame: int, payload: bytes) -> None:
        talkspurt = self._talkspurt = self._talkspurt or self._create_talkspurt(first_frame)
        segments = talkspurt.push(payload, self._resources.clock()) if payload else []
        frame_count = self._stream.profile.count_frames(payload)
        if self._stream.live:
            self._talker.charge_frames(frame_count)
        for bounds in segments:
            self._submit_final(talkspurt, bounds, ends_talkspurt=False)
        if self._stream.live and payload and talkspurt.segmenter.is_in_speech:
            self._update_admission(has_final=False)
        talkspurt.discard_unneeded_frames()
        if segments:
            self._admission.release_slot_if_over_capacity(self._talker)
            self._commit_finished_tasks()
        if not self._pending_frame_count and not talkspurt.segmenter.is_in_speech:
            self._silence_throttle.record_frames(frame_count, self._resources.clock())
        self._schedule_provisional_task()
        self._update_memory_usage()

    def gap(self, frame: int) -> None:
        assert self._talkspurt
        self._submit_final(self._talkspurt, self._talkspurt.segmenter.finish_talkspurt(frame), ends_talkspurt=True)
        self._talkspurt = None
        self._talker.release_slot()
        self._commit_finished_tasks()
        self._update_memory_usage()

    def end(self) -> None:
        self._has_ended = True
        self._commit_finished_tasks()

    def close(self) -> None:
        self._talkspurt = None
        self._has_ended = False  # a commit may close the session, and `done` must not follow that
        self._talker.close()
        self._cancel_provisional_task()
        while self._pending_tasks:
            self._pop_pending_task()
        self._resources.memory_budget.set_usage(self, 0)

    def evict_stream(self) -> None:
        limit_mib = self._resources.memory_budget.hard_limit_bytes >> 20
        self._results.fail(BusyError(f"the server has reached its limit of {limit_mib} MiB of buffered audio"))
        self.close()

    def _update_memory_usage(self) -> None:
        """This may evict any session, this one included."""
        byte_count = self._pending_bytes
        byte_count += self._talkspurt.allocated_bytes if self._talkspurt else 0
        byte_count += self._provisional_task.allocated_bytes if self._provisional_task else 0
        self._resources.memory_budget.set_usage(self, byte_count)
        self._resources.memory_budget.enforce_hard_limit()

    def _create_talkspurt(self, start_frame: int) -> Talkspurt:
        config = SegmenterConfig(
            is_live=self._stream.live,
            pause_frames=self._stream.pause_ms * FRAMES_PER_SECOND // 1000,
            max_segment_frames=self._resources.model.max_segment_frames,
            block_frames=self._stream.profile.block_frames,
        )
        overlap_boundary = None
        if start_frame == self._stream.resume_from:
            overlap_boundary = find_overlap_boundary(done_until=self._stream.done_until, resume_from=start_frame)
        segmenter = Segmenter(
            config,
            start_frame=start_frame,
            boundary_frame=overlap_boundary or self._boundary_frame,
            follows_overlap=overlap_boundary is not None,
        )
        return Talkspurt(self._stream, segmenter, self._resources.clock())

    def _update_admission(self, *, has_final: bool) -> None:
        has_deferred_final = any(task.is_deferred for task in self._pending_tasks)
        self._talker.update_admission(has_final=has_final, has_deferred_final=has_deferred_final)

    def _submit_task(
        self, talkspurt: Talkspurt, bounds: SegmentBounds, priority: Priority, *, is_partial: bool
    ) -> SegmentTask:
        if bounds.frame_count <= 0:
            return SegmentTask(bounds=bounds, result=SegmentResult())
        task = SegmentTask(bounds=bounds)
        segment = talkspurt.build_segment(bounds, is_partial=is_partial)
        task.job = Job(segment=segment, client=self.client, on_result=partial(self._handle_result, task))
        self._dispatcher.submit_job(task.job, priority)
        return task

    def _submit_final(self, talkspurt: Talkspurt, bounds: SegmentBounds, *, ends_talkspurt: bool) -> None:
        if self._stream.live and bounds.frame_count > 0:
            self._talker.charge_final(
                bounds.boundary_frame - max(self._boundary_frame, talkspurt.segmenter.start_frame)
            )
            self._update_admission(has_final=True)
        priority = Priority.LIVE if self._talker.is_admitted else Priority.FILE
        task = self._provisional_task
        if task and task.job and task.is_final_for(bounds):  # the speculative final holds
            self._provisional_task = None
            task.bounds = bounds
            self._dispatcher.set_priority(task.job, priority)
        else:
            self._cancel_provisional_task()
            task = self._submit_task(talkspurt, bounds, priority, is_partial=False)
        self._boundary_frame = max(self._boundary_frame, bounds.boundary_frame)
        task.ends_talkspurt = ends_talkspurt
        task.resume_frame = bounds.boundary_frame if ends_talkspurt else talkspurt.compute_resume_frame(bounds)
        self._pending_tasks.append(task)
        self._pending_bytes += task.allocated_bytes
        if task.job:
            task.is_deferred = self._stream.live and not self._talker.is_admitted
            self._pending_frame_count += task.job.segment.frame_count

    def _pop_pending_task(self) -> SegmentTask:
        task = self._pending_tasks.popleft()
        self._pending_bytes -= task.allocated_bytes
        if task.job:
            self._pending_frame_count -= task.job.segment.frame_count
        self._release_job(task)
        return task

    def _release_job(self, task: SegmentTask) -> None:
        if task.job and task.result is None:
            self._dispatcher.cancel_job(task.job)
        task.job = None  # its callback refers to `task`, and that cycle would keep the frames until a collection

    def _cancel_provisional_task(self) -> None:
        if self._provisional_task:
            self._release_job(self._provisional_task)
        self._provisional_task = None

    def _schedule_provisional_task(self) -> None:
        """Decode the open segment: at intervals for a partial, and for its final as soon as trailing silence begins."""
        talkspurt = self._talkspurt
        if talkspurt is None or not self._talker.is_admitted:
            return
        bounds = talkspurt.segmenter.provisional_bounds
        if bounds is None or (self._provisional_task and self._provisional_task.is_final_for(bounds)):
            return
        if talkspurt.segmenter.is_in_trailing_silence:
            self._cancel_provisional_task()
            self._provisional_task = self._submit_task(talkspurt, bounds, Priority.EARLY, is_partial=False)
        elif self._stream.partials and not self._pending_tasks and not self._admission.is_overloaded:
            self._schedule_partial(talkspurt, bounds)
        else:
            self._cancel_provisional_task()

    def _schedule_partial(self, talkspurt: Talkspurt, bounds: SegmentBounds) -> None:
        assert talkspurt.segmenter.open_segment
        previous_task = self._provisional_task
        priority = select_partial_priority(bounds, has_partial_text=bool(self._partial_text))
        if previous_task and previous_task.job and previous_task.result is None:
            self._dispatcher.set_priority(
                previous_task.job, priority
            )  # demotes a speculative final that speech followed
        elif is_partial_due(
            bounds,
            previous_task.bounds if previous_task else None,
            priority=priority,
            onset_frame=talkspurt.segmenter.open_segment.onset_frame,
            min_interval_frames=self._resources.partial_interval_frames,
        ):
            self._cancel_provisional_task()
            self._provisional_task = self._submit_task(talkspurt, bounds, priority, is_partial=True)

    def _handle_result(self, task: SegmentTask, result: SegmentResult | None) -> None:
        if result is None:
            self._results.fail(StreamError("recognition failed; the server's log has the cause"))
            return
        task.result = result
        if task is not self._provisional_task:
            self._commit_finished_tasks()
        elif self._stream.partials and not self._pending_tasks:
            self._send_partial(result.words, task.bounds.end_frame)
        self._update_memory_usage()

    def _send_partial(self, words: Sequence[TimedWord], end_frame: int) -> None:
        words = self._select_uncommitted_words(words)
        words = self._resources.model.filter_words(words, speech_end_frame=end_frame, ends_talkspurt=False)
        text = " ".join(word.text for word in words)
        if text and text != self._partial_text:
            self._partial_text = text
            self._results.partial(text, words[0].start_frame, end_frame)
        elif not self._partial_text:
            self._schedule_provisional_task()

    def _select_uncommitted_words(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        return [word for word in words if word.middle_frame >= self._done_until]

    def _commit_finished_tasks(self) -> None:
        while self._pending_tasks and (result := self._pending_tasks[0].result):
            self._commit_task(self._pop_pending_task(), result)
        if not self._pending_tasks:
            if not (self._talkspurt and self._talkspurt.segmenter.is_in_speech):
                self._talker.set_waiting(False)
            if self._has_ended:
                self._results.done()

    def _commit_task(self, task: SegmentTask, result: SegmentResult) -> None:
        words = self._select_uncommitted_words(result.words)
        commit_frame = task.bounds.boundary_frame
        if task.bounds.overlaps_next:
            commit_frame = find_overlap_split(words, commit_frame)
            words = [word for word in words if word.middle_frame < commit_frame]
        elif task.bounds.speech_end_frame is not None:
            words = self._resources.model.filter_words(
                words, speech_end_frame=task.bounds.speech_end_frame, ends_talkspurt=task.ends_talkspurt
            )
        self._done_until = max(self._done_until, commit_frame)
        self._partial_text = ""
        if self._talkspurt:  # it may have been held until now
            self._talkspurt.reset_stall_deadline(self._resources.clock())
        timed_words = [_convert_to_seconds(word) for word in words]
        self._results.commit(self._done_until, task.resume_frame, timed_words, result.warnings, task.is_deferred)


def _convert_to_seconds(word: TimedWord) -> Word:
    return Word(word.text, word.start_frame / FRAMES_PER_SECOND, word.end_frame / FRAMES_PER_SECOND, word.confidence)
