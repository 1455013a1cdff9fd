import math

from melwire.streaming.keepalive import KeepaliveMonitor
from melwire.v1 import speech_pb2 as pb


def create_monitor_with_ping(round_trip_seconds):
    monitor = KeepaliveMonitor(0, round_trip_seconds)
    monitor.record_send(monitor.get_ping_time(is_active=True))
    return monitor


def test_the_timeout_is_under_five_seconds_and_grows_with_the_round_trip_time():
    assert create_monitor_with_ping(0.002).deadline < 5 < create_monitor_with_ping(1.5).deadline


def test_messages_grow_on_a_slow_link():
    assert [round(KeepaliveMonitor(0, seconds).choose_message_ms(100)) for seconds in (0.002, 1.5, 9)] == [
        100,
        600,
        1000,
    ]


def test_only_an_acknowledgement_or_backpressure_extends_the_deadline():
    monitor = create_monitor_with_ping(0.002)
    monitor.record_progress(4, pb.Progress(messages_read=0))
    assert monitor.deadline < 5
    monitor.record_progress(4, pb.Progress(messages_read=0, holding=True))
    assert monitor.deadline > 7
    monitor.record_progress(5, pb.Progress(messages_read=1))
    assert monitor.deadline == math.inf
    assert monitor.round_trip_seconds == 0.002  # the time under backpressure is not a sample


def test_the_round_trip_time_is_smoothed_and_excess_acknowledgements_are_ignored():
    monitor = KeepaliveMonitor(0, 1)
    monitor.record_send(10)
    monitor.record_progress(13, pb.Progress(messages_read=99))
    assert (monitor.round_trip_seconds, monitor.acknowledged_count) == (2, 1)


def test_an_idle_connection_pings_every_twenty_seconds():
    assert KeepaliveMonitor(5, 0).get_ping_time(is_active=False) == 25
