import pytest

from melwire.audio.timeline import Gap, TimedFrame, insert_gaps


@pytest.mark.parametrize(
    ("clock_offsets", "expected_gaps"),
    [
        pytest.param([0, 0.05, -0.05] * 40, {}, id="jitter"),
        pytest.param([4] * 100, {0: 4}, id="late start"),
        pytest.param([0] * 10 + [2] * 10 + [5] * 100, {10: 2, 20: 3}, id="two gaps"),
        pytest.param([0] * 10 + [9000] * 3 + [0] * 100, {}, id="corrupt timestamp ahead"),
        pytest.param([0] * 10 + [-9000] * 3 + [0] * 100, {}, id="corrupt timestamp behind"),
        pytest.param([0] * 10 + [-60] * 100 + [-58] * 5, {110: 2}, id="clock reset"),
        pytest.param([0] * 10 + [1e15] * 100, {}, id="implausible jump"),
    ],
)
def test_gaps_follow_the_clock_and_no_frame_is_dropped(clock_offsets, expected_gaps):
    timed_frames = [TimedFrame(index, offset, None) for index, offset in enumerate(clock_offsets)]
    expected = list(range(len(clock_offsets)))
    for index, seconds in reversed(expected_gaps.items()):
        expected.insert(index, Gap(seconds))
    assert list(insert_gaps(timed_frames, 0, 0.1)) == expected
