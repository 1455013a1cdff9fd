"""The default backend: a model on this machine's cores.

A session buffers a stream's frames, its segmenter finds the segments, and the scheduler runs them through the model.
"""

import asyncio
import threading
from concurrent.futures import Future

from melwire.arrays import FRAMES_PER_SECOND
from melwire.audio.vad import Vad
from melwire_server.backends import Backend, Results, Session, StreamInfo
from melwire_server.backends.local.admission import AdmissionController
from melwire_server.backends.local.memory_budget import MemoryBudget, compute_hard_limit_bytes
from melwire_server.backends.local.rate_limiter import RateLimiterPool
from melwire_server.backends.local.scheduler import Scheduler
from melwire_server.backends.local.session import LocalSession, SessionResources
from melwire_server.models import load_model
from melwire_server.models.base import Model

WARM_UP_BLOCK_COUNT = 4


class LocalBackend(Backend):
    _resources: SessionResources | None = None

    def load_model(self) -> Model:
        """Runs in a thread, and may block for as long as a download takes."""
        return load_model(self.settings.model, self.settings.cache_dir, self.settings.tables)

    async def start(self) -> None:
        model_future = Future[Model]()

        def prepare_model() -> None:
            model_future.set_running_or_notify_cancel()
            try:
                model = self.load_model()
                _warm_up_kernels(model)
                model_future.set_result(model)
            except Exception as error:
                model_future.set_exception(error)

        # Not `asyncio.to_thread`: only a daemon thread lets the process exit during a long download.
        threading.Thread(target=prepare_model, daemon=True).start()
        model = await asyncio.wrap_future(model_future)
        self.profiles = model.profiles
        self.languages = model.languages
        scheduler = Scheduler(model, self.settings.workers)
        self._resources = SessionResources(
            model=model,
            scheduler=scheduler,
            admission=AdmissionController(scheduler, self.settings.max_talkers),
            rate_limiters=RateLimiterPool(),
            memory_budget=MemoryBudget(compute_hard_limit_bytes(self.settings.workers)),
            partial_interval_frames=self.settings.partial_ms * FRAMES_PER_SECOND // 1000,
        )

    def open(self, stream: StreamInfo, results: Results) -> Session:
        assert self._resources
        return LocalSession(stream, results, self._resources)

    async def stop(self) -> None:
        if self._resources:
            await asyncio.to_thread(self._resources.scheduler.stop)


def _warm_up_kernels(model: Model) -> None:
    """Load or compile the kernels that sessions call on the event loop, so that no stream waits for numba."""
    for profile in model.profiles:
        frames = profile.decode(bytes(WARM_UP_BLOCK_COUNT * profile.block_bytes))
        Vad().push(profile.compute_band_levels(frames))
