import numpy as np
import pytest

from melwire.profiles.base import BAND_COUNT
from melwire_server.backends.local.segmenter import SegmentBounds, Segmenter, SegmenterConfig

NOISE_DB = 20
SPEECH_DB = 70
VAD_LAG_FRAMES = 3  # after a fall of 50 dB, its smoothed level stays in the speech range for so long
POST_ROLL_FRAMES = 24


def build_levels(*runs):
    """Band levels from (frame_count, level_db) pairs."""
    levels = np.concatenate([np.full(frame_count, level_db, np.float32) for frame_count, level_db in runs])
    return np.repeat(levels[:, None], BAND_COUNT, axis=1)


def build_speech_runs(syllable_count):
    """40 frames for each syllable, of which the last 10 are silent."""
    return [(30, SPEECH_DB), (10, NOISE_DB)] * syllable_count


def create_segmenter(*, is_live=True, pause_frames=50, max_segment_frames=2800, start_frame=0, boundary_frame=0):
    config = SegmenterConfig(
        is_live=is_live, pause_frames=pause_frames, max_segment_frames=max_segment_frames, block_frames=8
    )
    return Segmenter(config, start_frame=start_frame, boundary_frame=boundary_frame)


def test_segment_has_pre_roll_and_post_roll():
    segments = create_segmenter().push(build_levels((100, NOISE_DB), (100, SPEECH_DB), (100, NOISE_DB)))
    assert segments == [SegmentBounds(start_frame=60, end_frame=227, boundary_frame=227, speech_end_frame=203)]


@pytest.mark.parametrize(
    ("options", "syllable_count", "expected_silence_frames"),
    [
        ({}, 5, 50),
        ({}, 21, 30),
        ({"pause_frames": 200}, 21, 200),
        ({"pause_frames": 200}, 38, 30),
        ({"is_live": False}, 30, 250),
        ({"is_live": False, "start_frame": 2000}, 2, 150),
        ({"is_live": False, "start_frame": 2000}, 10, 80),
        ({"is_live": False, "start_frame": 2000}, 30, 50),
        ({"is_live": False, "start_frame": 2000}, 50, 30),
    ],
)
def test_endpoint_rules_set_the_trailing_silence(options, syllable_count, expected_silence_frames):
    segmenter = create_segmenter(**options)
    assert segmenter.push(build_levels((100, NOISE_DB), *build_speech_runs(syllable_count))) == []
    while not (segments := segmenter.push(build_levels((1, NOISE_DB)))):
        pass
    assert segmenter.end_frame - 1 - segments[0].speech_end_frame == expected_silence_frames


@pytest.mark.parametrize("max_segment_frames", [2000, 2800])
def test_speech_without_a_pause_is_split_with_an_overlap_at_its_quietest_block(max_segment_frames):
    syllable_count = (max_segment_frames - 500) // 40
    runs = [(100, NOISE_DB), *build_speech_runs(syllable_count), (16, NOISE_DB), *build_speech_runs(20)]
    segmenter = create_segmenter(max_segment_frames=max_segment_frames)
    (first,) = segmenter.push(build_levels(*runs))
    second = segmenter.finish_talkspurt(segmenter.end_frame)
    assert first.boundary_frame == 104 + syllable_count * 40
    assert first.overlaps_next
    assert second.start_frame == first.boundary_frame - 200


def test_silence_is_committed_every_five_seconds():
    segments = create_segmenter().push(build_levels((1100, NOISE_DB)))
    assert segments == [SegmentBounds.from_silence(500), SegmentBounds.from_silence(1000)]


def test_echo_after_loud_speech_is_not_recognized():
    levels = build_levels((100, NOISE_DB), (50, 90), (70, NOISE_DB), (20, 45), (100, NOISE_DB))
    assert [bounds.frame_count > 0 for bounds in create_segmenter().push(levels)] == [True, False]


def test_only_a_live_fragment_soon_after_a_segment_gets_context():
    def get_context_frames(silence_frames):
        runs = [(300, NOISE_DB), (100, SPEECH_DB), (silence_frames, NOISE_DB), (50, SPEECH_DB), (100, NOISE_DB)]
        return [bounds.context_frames for bounds in create_segmenter().push(build_levels(*runs))]

    assert get_context_frames(100) == [0, 233]
    assert get_context_frames(200) == [0, 0]


def test_provisional_bounds_in_trailing_silence_equal_the_final_bounds():
    segmenter = create_segmenter()
    segmenter.push(build_levels((100, NOISE_DB), (100, SPEECH_DB)))
    assert segmenter.is_in_speech and not segmenter.is_in_trailing_silence
    segmenter.push(build_levels((VAD_LAG_FRAMES + POST_ROLL_FRAMES, NOISE_DB)))
    provisional = segmenter.provisional_bounds
    assert segmenter.is_in_trailing_silence
    (final,) = segmenter.push(build_levels((50, NOISE_DB)))
    assert (provisional.start_frame, provisional.end_frame) == (final.start_frame, final.end_frame)


def test_talkspurt_shorter_than_the_vad_warm_up_is_recognized_whole():
    segmenter = create_segmenter(start_frame=1000)
    segmenter.push(build_levels((40, SPEECH_DB)))
    assert segmenter.finish_talkspurt(1040) == SegmentBounds(start_frame=1000, end_frame=1040, boundary_frame=1040)


@pytest.mark.parametrize("chunk_frames", [1, 7, 333])
def test_segments_do_not_depend_on_chunk_size(chunk_frames):
    levels = build_levels((700, NOISE_DB), *build_speech_runs(75), (90, NOISE_DB), (50, SPEECH_DB), (900, NOISE_DB))
    segmenter = create_segmenter()
    chunks = np.split(levels, range(chunk_frames, len(levels), chunk_frames))
    assert [bounds for chunk in chunks for bounds in segmenter.push(chunk)] == create_segmenter().push(levels)
