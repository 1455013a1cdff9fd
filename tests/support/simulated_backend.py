"""The real sessions, admission, dispatcher and worker of the local backend, with no thread and on a simulated clock.

The worker runs in the caller's thread. While its model "computes", the clock advances and `on_tick` runs, in which
simulated clients send messages. So preemption happens as on a server, and every run is reproducible.
"""

from dataclasses import dataclass

import numpy as np

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND
from melwire_server.backends import Backend, StreamInfo
from melwire_server.backends.local.admission import AdmissionController
from melwire_server.backends.local.dispatcher import Dispatcher
from melwire_server.backends.local.jobs import Job, Priority
from melwire_server.backends.local.memory_budget import MIN_HARD_LIMIT_BYTES, MemoryBudget
from melwire_server.backends.local.rate_limiter import RateLimiterPool
from melwire_server.backends.local.session import LocalSession, SessionResources
from melwire_server.backends.local.worker import Worker
from melwire_server.models.base import Segment
from melwire_server.settings import Settings
from support.stub_model import StubModel, generate_tone_words

TICK_SECONDS = 0.05
MIN_SEGMENT_COST_FRAMES = 100  # as with the real model, a very short segment is not free


class SimulatedClock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


class SimulatedScheduler:
    """Has the attributes of `Scheduler` that sessions and admission read."""

    worker_count = 1

    def __init__(self, rtfx):
        self.rtfx = rtfx
        self.dispatcher = Dispatcher(self.worker_count)

    def get_queued_seconds(self, priority):
        return self.dispatcher.get_queued_frames(priority) / FRAMES_PER_SECOND


class SimulatedModel(StubModel):
    """`segments` lists what it recognized to the end, if `keeps_segments`."""

    def __init__(self, backend, *, keeps_segments):
        super().__init__()
        self.segments = []
        self._backend = backend
        self._keeps_segments = keeps_segments

    def recognize_batch(self, segments, worker):
        cost_frames = sum(max(segment.frame_count, MIN_SEGMENT_COST_FRAMES) for segment in segments)
        remaining_seconds = cost_frames / FRAMES_PER_SECOND / self._backend.scheduler.rtfx
        while remaining_seconds > 0:
            self._backend.advance_clock(min(remaining_seconds, TICK_SECONDS))
            remaining_seconds -= TICK_SECONDS
            worker.check_preemption()
        if self._keeps_segments:
            self.segments += segments
        return [self.recognize_segment(segment) for segment in segments]


class SimulatedBackend(Backend):
    """It needs no `start`. `options` are fields of `Settings`."""

    def __init__(self, *, rtfx=20, hard_limit_bytes=MIN_HARD_LIMIT_BYTES, keeps_segments=True, **options):
        super().__init__(Settings.model_construct(**options))
        self.clock = SimulatedClock()
        self.on_tick = lambda: None
        self.model = SimulatedModel(self, keeps_segments=keeps_segments)
        self.profiles = self.model.profiles
        self.scheduler = SimulatedScheduler(rtfx)
        self.admission = AdmissionController(self.scheduler, self.settings.max_talkers, self.clock)
        self.memory_budget = MemoryBudget(hard_limit_bytes)
        self._resources = SessionResources(
            model=self.model,
            scheduler=self.scheduler,
            admission=self.admission,
            rate_limiters=RateLimiterPool(),
            memory_budget=self.memory_budget,
            partial_interval_frames=30,
            clock=self.clock,
        )
        self._worker = Worker(
            model=self.model,
            dispatcher=self.scheduler.dispatcher,
            executor=None,
            on_results=self._deliver_results,
            clock=self.clock,
        )
        self._next_tick_time = 0.0

    def open(self, stream, results):
        return LocalSession(stream, results, self._resources)

    def list_queued_priorities(self):
        return [priority for priority in Priority if self.scheduler.get_queued_seconds(priority)]

    def advance_clock(self, seconds):
        self.clock.now += seconds
        if self.clock.now >= self._next_tick_time:
            self._next_tick_time = self.clock.now + TICK_SECONDS * 0.999
            self.on_tick()

    def run_step(self):
        """Run one batch, or wait for one tick if none is queued."""
        if self.list_queued_priorities():
            self._worker.run_batch(self.scheduler.dispatcher.wait_for_batch(self._worker))
        else:
            self.advance_clock(TICK_SECONDS)

    def run_until_idle(self):
        while self.list_queued_priorities():
            self.run_step()

    def _deliver_results(self, batch, results, busy_seconds):
        for job, result in zip(batch, results, strict=True):
            if not job.is_cancelled:
                job.on_result(result)


@dataclass(frozen=True, kw_only=True)
class RecordedCommit:
    done_until: int
    resume_from: int
    words: tuple
    deferred: bool


class SessionDriver:
    """Feeds one session, and records its `Results`. `options` are fields of `StreamInfo`."""

    def __init__(self, backend, profile_name="es201108", **options):
        self.profile = profiles.shipped(profile_name, 16000)
        self.position = options.get("resume_from", 0)
        self.commits = []
        self.partials = []
        self.is_waiting = False
        self.is_done = False
        self.error = None
        self.session = backend.open(StreamInfo(self.profile, **options), self)

    @property
    def words(self):
        return [word.word for commit in self.commits for word in commit.words]

    def send_payload(self, payload):
        self.session.frames(self.position, payload)
        self.position += self.profile.count_frames(payload)

    def send_gap(self):
        self.session.gap(self.position)

    def partial(self, text, start_frame, end_frame):
        self.partials.append(text)

    def commit(self, done_until, resume_from, words=(), warnings=(), deferred=False):
        commit = RecordedCommit(done_until=done_until, resume_from=resume_from, words=tuple(words), deferred=deferred)
        self.commits.append(commit)

    def waiting(self, waiting):
        self.is_waiting = waiting

    def done(self):
        self.is_done = True

    def fail(self, error):
        self.error = error
        self.session.close()


def encode_audio(audio, profile_name="es201108"):
    """The payload of the whole blocks of the int16 `audio`, which is at 16 kHz."""
    profile = profiles.shipped(profile_name, 16000)
    frames = profile.create_front_end().push(audio)
    return profile.encode(frames[: len(frames) - len(frames) % profile.block_frames])


def build_utterance(word_count, *, leading_seconds=0.64, trailing_seconds=0.0):
    """Tone words between two silences, as int16 at 16 kHz."""
    padding = (round(leading_seconds * 16000), round(trailing_seconds * 16000))
    return np.pad(generate_tone_words(word_count), padding)


def create_job(client, frame_count, on_result=lambda result: None):
    frames = np.zeros((frame_count, 14), np.float32)
    segment = Segment(profile=profiles.shipped("es201108", 16000), start_frame=0, frames=frames)
    return Job(segment=segment, client=client, on_result=on_result)
