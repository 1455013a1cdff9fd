import pytest

from melwire_server.backends.local.jobs import Priority
from support.simulated_backend import SimulatedBackend, create_job


@pytest.mark.parametrize(("rtfx", "expected_capacity"), [(1, 1), (20, 12), (60, 43), (300, 270)])
def test_capacity_follows_the_measured_speed(rtfx, expected_capacity):
    assert SimulatedBackend(rtfx=rtfx).admission.compute_capacity() == expected_capacity


def test_saturated_server_lowers_its_capacity_and_reclaims_slots_at_endpoints():
    admission = SimulatedBackend(rtfx=21).admission
    assert [admission.acquire_slot(index, index) for index in range(13)] == [True] * 12 + [False]
    assert admission.compute_capacity() == 7
    assert admission.acquire_slot(0, 0)
    for index in range(12):
        admission.release_slot_if_over_capacity(index)
    assert admission.count_talkers() == 7


def test_slot_times_out_unless_it_is_renewed():
    backend = SimulatedBackend(max_talkers=1)
    assert backend.admission.acquire_slot("first", "a")
    backend.clock.now = 1.9
    assert backend.admission.acquire_slot("first", "a", renew_only=True)
    backend.clock.now = 3.8
    assert not backend.admission.acquire_slot("second", "b")
    backend.clock.now = 4.0
    assert not backend.admission.acquire_slot("second", "b", renew_only=True)
    assert backend.admission.acquire_slot("second", "b")


def test_clients_share_the_slots_evenly():
    admission = SimulatedBackend(max_talkers=6).admission
    assert all(admission.acquire_slot(("a", index), "a") for index in range(6))
    assert [admission.acquire_slot(("b", index), "b") for index in range(5)] == [True] * 3 + [False] * 2
    assert sum(admission.acquire_slot(("a", index), "a") for index in range(6)) == 3


def test_long_queue_of_one_client_defers_only_that_client():
    backend = SimulatedBackend(rtfx=20)
    for _ in range(11):
        backend.scheduler.dispatcher.submit_job(create_job("a", 1), Priority.LIVE)
    assert not backend.admission.acquire_slot("first", "a")
    assert backend.admission.acquire_slot("second", "b")


def test_long_queue_of_many_clients_defers_every_new_talker():
    backend = SimulatedBackend(rtfx=20)
    for index in range(3):
        backend.scheduler.dispatcher.submit_job(create_job(index, 400), Priority.LIVE)
    assert not backend.admission.acquire_slot("talker", "a")


def test_server_is_overloaded_only_while_deferred_speech_is_queued():
    backend = SimulatedBackend(max_talkers=1)
    backend.admission.acquire_slot("first", "a")
    backend.admission.acquire_slot("second", "b")
    assert not backend.admission.is_overloaded
    backend.scheduler.dispatcher.submit_job(create_job("b", 100), Priority.FILE)
    assert backend.admission.is_overloaded
