import gc
import tracemalloc

import pytest

from melwire.errors import BusyError
from support.simulated_backend import SessionDriver, SimulatedBackend, build_utterance, encode_audio

HARD_LIMIT_BYTES = 4 << 20
OPEN_SEGMENT_PAYLOAD = encode_audio(build_utterance(20), "pcm")  # 330 KB, decoded or not


@pytest.fixture
def measure_heap_bytes():
    """Without the cycle collector, which a server may not run for a long time."""
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


def open_segments(backend, device_ids):
    drivers = [SessionDriver(backend, "pcm", device_id=device_id) for device_id in device_ids]
    for driver in drivers:
        driver.send_payload(OPEN_SEGMENT_PAYLOAD)
    return drivers


def test_frames_before_a_distant_done_until_are_not_kept():
    backend = SimulatedBackend()
    driver = SessionDriver(backend, "pcm", done_until=10**12)
    for _ in range(10):
        driver.send_payload(OPEN_SEGMENT_PAYLOAD)
        assert backend.memory_budget.used_bytes < 20_000
    driver.send_gap()
    assert [(commit.done_until, commit.words) for commit in driver.commits] == [(10**12, ())]


def test_heap_stays_within_the_hard_limit_and_is_freed(measure_heap_bytes):
    backend = SimulatedBackend(hard_limit_bytes=HARD_LIMIT_BYTES, keeps_segments=False)
    open_segments(backend, ["warm-up"])[0].session.close()
    initial_bytes = measure_heap_bytes()
    drivers = []
    for index in range(30):
        drivers += open_segments(backend, [str(index)])
        if index % 2 and not drivers[-1].error:
            drivers[-1].send_gap()
        assert measure_heap_bytes() - initial_bytes < 1.05 * HARD_LIMIT_BYTES
    assert {type(driver.error) for driver in drivers} == {BusyError, type(None)}
    for driver in drivers:
        driver.session.close()
    assert measure_heap_bytes() - initial_bytes < 0.05 * HARD_LIMIT_BYTES


def test_client_that_holds_the_most_is_evicted():
    backend = SimulatedBackend(hard_limit_bytes=HARD_LIMIT_BYTES)
    (other,) = open_segments(backend, ["other"])
    other.send_payload(OPEN_SEGMENT_PAYLOAD)
    drivers = open_segments(backend, ["greedy"] * 20)
    assert other.error is None
    assert sum(driver.error is None for driver in drivers) == 10


def test_stalled_streams_are_evicted_before_a_larger_active_one():
    backend = SimulatedBackend(hard_limit_bytes=HARD_LIMIT_BYTES)
    stalled = open_segments(backend, map(str, range(11)))
    backend.clock.now += 10
    for driver in stalled:
        driver.send_payload(bytes(driver.profile.block_bytes))  # a trickle does not hide the stall
    (active,) = open_segments(backend, ["active"])
    active.send_payload(OPEN_SEGMENT_PAYLOAD)
    assert active.error is None
    assert any(driver.error for driver in stalled)


def test_soft_limit_holds_only_clients_with_queued_work():
    backend = SimulatedBackend(hard_limit_bytes=HARD_LIMIT_BYTES)
    queued, sibling, *others = open_segments(backend, "aabcdefgh")
    queued.send_gap()
    assert backend.memory_budget.is_over_soft_limit
    assert queued.session.full and sibling.session.full
    assert not any(driver.session.full for driver in others)
    backend.run_until_idle()
    assert not queued.session.full and not sibling.session.full
