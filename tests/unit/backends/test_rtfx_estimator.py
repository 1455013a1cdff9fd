import pytest

from melwire_server.backends.local.rtfx_estimator import RtfxEstimator
from support.simulated_backend import create_job


def test_estimate_converges_to_the_measured_speed():
    estimator = RtfxEstimator(initial_rtfx=25)
    assert estimator.rtfx == 25
    for _ in range(100):
        estimator.record_batch([create_job("a", 2000)], busy_seconds=2)
    assert estimator.rtfx == pytest.approx(10, rel=0.001)


@pytest.mark.parametrize("frame_counts", [[150], [40] * 20])
def test_small_batches_and_tiny_segments_are_ignored(frame_counts):
    estimator = RtfxEstimator(initial_rtfx=25)
    estimator.record_batch([create_job("a", frame_count) for frame_count in frame_counts], busy_seconds=5)
    assert estimator.rtfx == 25
