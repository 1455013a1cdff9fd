"""Measures the model's speed as RTFx: seconds of audio for each second on one core."""

from melwire.arrays import FRAMES_PER_SECOND
from melwire_server.backends.local.jobs import Job

PRIOR_FRAMES = 1000  # the weight of the initial estimate
AVERAGING_FRAMES = 20_000
MIN_SAMPLE_FRAMES = 200  # a smaller batch is bound by reading the weights, which a busy server is not
MAX_SAMPLE_COST_RATIO = 1.25  # a batch of very short segments would lower the estimate, and so everyone's admission


class RtfxEstimator:
    """An exponential moving average over about `AVERAGING_FRAMES`."""

    def __init__(self, initial_rtfx: float) -> None:
        self._frame_count = float(PRIOR_FRAMES)
        self._busy_seconds = PRIOR_FRAMES / FRAMES_PER_SECOND / initial_rtfx

    @property
    def rtfx(self) -> float:
        return self._frame_count / FRAMES_PER_SECOND / self._busy_seconds

    def record_batch(self, batch: list[Job], busy_seconds: float) -> None:
        frame_count = sum(job.segment.frame_count for job in batch)
        cost_frames = sum(job.cost_frames for job in batch)
        if frame_count >= MIN_SAMPLE_FRAMES and cost_frames <= MAX_SAMPLE_COST_RATIO * frame_count:
            decay = AVERAGING_FRAMES / (AVERAGING_FRAMES + frame_count)
            self._frame_count = self._frame_count * decay + frame_count
            self._busy_seconds = self._busy_seconds * decay + busy_seconds
