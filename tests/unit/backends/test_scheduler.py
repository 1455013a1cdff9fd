"""The real threads, with a model that runs each batch until the test lets it finish."""

import asyncio
import threading
from contextlib import asynccontextmanager
from functools import partial

from melwire_server.backends.local.jobs import Priority
from melwire_server.backends.local.scheduler import Scheduler
from melwire_server.models.base import SegmentResult
from support.simulated_backend import create_job
from support.stub_model import StubModel

TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.001
SEGMENT_FRAMES = 400


class BlockingModel(StubModel):
    """Segments are known by the names in `names`. Those in `blocked` keep running, and those in `failing` raise."""

    def __init__(self):
        super().__init__()
        self.names = {}
        self.blocked = set()
        self.failing = set()
        self.threads = {}
        self.offloading = set()
        self.offload_futures = {}

    def recognize_batch(self, segments, worker):
        names = {self.names[segment] for segment in segments}
        self.threads |= dict.fromkeys(names, threading.current_thread())
        while names & self.blocked:
            for name in names & self.offloading:
                if future := worker.submit_to_idle_worker(threading.current_thread):
                    self.offload_futures[name] = future
            threading.Event().wait(POLL_SECONDS)
            worker.check_preemption()
        if names & self.failing:
            raise RuntimeError("injected failure")
        return [SegmentResult() for _ in segments]


class SchedulerDriver:
    def __init__(self, worker_count):
        self.model = BlockingModel()
        self.scheduler = Scheduler(self.model, worker_count)
        self.results = {}  # by name, in the order of delivery

    def submit_job(self, name, priority):
        job = create_job(name, SEGMENT_FRAMES, partial(self.results.__setitem__, name))
        self.model.names[job.segment] = name
        self.scheduler.dispatcher.submit_job(job, priority)
        return job

    async def start_blocked(self, name, priority):
        self.model.blocked.add(name)
        job = self.submit_job(name, priority)
        await wait_until(lambda: name in self.model.threads)
        return job

    async def wait_for_results(self, count):
        await wait_until(lambda: len(self.results) >= count)
        return list(self.results)


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(POLL_SECONDS)


@asynccontextmanager
async def run_scheduler(worker_count):
    driver = SchedulerDriver(worker_count)
    try:
        yield driver
    finally:
        driver.scheduler.stop()


def test_two_workers_run_two_jobs_at_once():
    async def run_test():
        async with run_scheduler(2) as driver:
            await driver.start_blocked("first", Priority.FILE)
            await driver.start_blocked("second", Priority.FILE)
            assert driver.model.threads["first"] is not driver.model.threads["second"]
            driver.model.blocked.remove("second")
            assert await driver.wait_for_results(1) == ["second"]

    asyncio.run(run_test())


def test_urgent_jobs_preempt_two_busy_workers():
    async def run_test():
        async with run_scheduler(2) as driver:
            await driver.start_blocked("file", Priority.FILE)
            await driver.start_blocked("other file", Priority.FILE)
            driver.submit_job("queued file", Priority.FILE)
            driver.submit_job("final", Priority.LIVE)
            assert await driver.wait_for_results(1) == ["final"]
            assert "queued file" not in driver.model.threads
            driver.model.blocked.clear()
            assert len(await driver.wait_for_results(4)) == 4

    asyncio.run(run_test())


def test_first_partial_preempts_a_later_one():
    async def run_test():
        async with run_scheduler(1) as driver:
            await driver.start_blocked("running", Priority.PARTIAL)
            driver.submit_job("queued", Priority.PARTIAL)
            driver.submit_job("first", Priority.OPENING)
            await driver.wait_for_results(1)
            driver.model.blocked.clear()
            assert await driver.wait_for_results(3) == ["first", "running", "queued"]

    asyncio.run(run_test())


def test_promoted_job_leaves_its_queue():
    async def run_test():
        async with run_scheduler(1) as driver:
            await driver.start_blocked("running", Priority.FILE)
            job = driver.submit_job("promoted", Priority.FILE)
            assert driver.scheduler.get_queued_seconds(Priority.FILE) == 4
            driver.scheduler.dispatcher.set_priority(job, Priority.LIVE)
            assert await driver.wait_for_results(1) == ["promoted"]
            assert driver.scheduler.get_queued_seconds(Priority.FILE) == 0

    asyncio.run(run_test())


def test_cancelled_jobs_are_abandoned_whether_running_or_queued():
    async def run_test():
        async with run_scheduler(1) as driver:
            running = await driver.start_blocked("running", Priority.FILE)
            driver.scheduler.dispatcher.cancel_job(driver.submit_job("queued", Priority.FILE))
            driver.submit_job("kept", Priority.FILE)
            driver.scheduler.dispatcher.cancel_job(running)
            assert await driver.wait_for_results(1) == ["kept"]
            assert "queued" not in driver.model.threads

    asyncio.run(run_test())


def test_failing_segment_spares_the_rest_of_its_batch(caplog):
    async def run_test():
        async with run_scheduler(1) as driver:
            await driver.start_blocked("running", Priority.FILE)
            driver.model.failing.add("failing")
            driver.submit_job("failing", Priority.FILE)
            driver.submit_job("healthy", Priority.FILE)
            driver.model.blocked.clear()
            await driver.wait_for_results(3)
            assert driver.results == {"running": SegmentResult(), "failing": None, "healthy": SegmentResult()}

    asyncio.run(run_test())
    assert caplog.text.count("Recognition of a segment failed") == 1


def test_worker_with_a_file_yields_its_core_to_a_final():
    async def run_test():
        async with run_scheduler(2) as driver:
            await driver.start_blocked("file", Priority.FILE)
            driver.model.offloading.add("final")
            await driver.start_blocked("final", Priority.LIVE)
            await wait_until(lambda: "final" in driver.model.offload_futures)
            offload_thread = driver.model.offload_futures["final"].result(TIMEOUT_SECONDS)
            assert offload_thread not in driver.model.threads.values()

    asyncio.run(run_test())


def test_endless_final_does_not_starve_a_file_on_the_other_worker(monkeypatch):
    monkeypatch.setattr("melwire_server.backends.local.priority_policy.FINAL_BURST_SECONDS_PER_WORKER", 0.01)

    async def run_test():
        async with run_scheduler(2) as driver:
            await driver.start_blocked("final", Priority.EARLY)
            driver.submit_job("file", Priority.FILE)
            assert await driver.wait_for_results(1) == ["file"]

    asyncio.run(run_test())
