import pytest

from melwire import profiles, wire
from melwire.streaming.replay_buffer import ReplayBuffer

PROFILE = profiles.shipped("mel-1200", 16000)  # blocks of 8 frames in 12 bytes


def build_frames(first_frame, end_frame):
    """Each block's bytes hold its position, so that a shifted payload is detected."""
    payload = b"".join(bytes([frame % 256]) * 12 for frame in range(first_frame, end_frame, 8))
    return wire.build_frames_message(first_frame, payload)


def take_messages(buffer, **limits):
    return list(iter(lambda: buffer.take_message(**{"max_frames": 1000, **limits}), None))


@pytest.fixture
def buffer():
    """A talkspurt that ends at frame 30, and an open one."""
    buffer = ReplayBuffer(PROFILE)
    for message in (build_frames(0, 16), build_frames(16, 32), wire.build_gap_message(30), build_frames(100, 116)):
        buffer.append_message(message)
    return buffer


def test_messages_are_split_at_max_frames(buffer):
    expected = [build_frames(0, 24), build_frames(24, 32), wire.build_gap_message(30), build_frames(100, 116)]
    assert take_messages(buffer, max_frames=30) == expected
    assert (buffer.in_flight_frames, buffer.has_unsent_frames) == (48, False)


def test_fewer_than_min_frames_are_held_back_unless_a_gap_follows(buffer):
    assert take_messages(buffer, min_frames=40) == [build_frames(0, 32), wire.build_gap_message(30)]


def test_a_full_window_passes_a_gap_but_no_frames(buffer):
    assert take_messages(buffer, max_frames=0) == []
    buffer.take_message(max_frames=32)
    assert take_messages(buffer, max_frames=0) == [wire.build_gap_message(30)]


def test_a_rewind_replays_from_resume_from(buffer):
    take_messages(buffer)
    assert buffer.apply_commit(20, 8)
    assert (buffer.size_bytes, buffer.in_flight_frames) == (60, 40)
    buffer.rewind()
    assert buffer.in_flight_frames == 0
    assert take_messages(buffer) == [build_frames(8, 32), wire.build_gap_message(30), build_frames(100, 116)]


def test_a_commit_at_a_gap_releases_the_padding(buffer):
    buffer.apply_commit(30, 30)
    assert take_messages(buffer) == [build_frames(100, 116)]


def test_a_repeated_commit_does_not_advance(buffer):
    assert [buffer.apply_commit(*positions) for positions in ((30, 8), (30, 8), (30, 30))] == [True, False, True]


def test_a_copy_is_rewound_and_independent(buffer):
    expected = take_messages(buffer)
    duplicate = buffer.copy()
    buffer.apply_commit(116, 108)
    assert take_messages(duplicate) == expected
