"""`ResumableStream` and its send window over a simulated link. All times are virtual."""

import asyncio
import itertools
import math
import random

import pytest

from melwire.errors import AudioError, UnavailableError
from support.simulated_link import SimulatedLink, create_stream, transcribe_speech
from support.virtual_time import run_in_virtual_time


@pytest.fixture(autouse=True)
def seed_jitter():
    random.seed(0)


def draw_capacity_bytes():
    return random.uniform(12_000, 40_000)


@pytest.mark.parametrize("is_paced", [False, True])
@pytest.mark.parametrize(
    "link_options",
    [
        {"get_capacity_bytes": draw_capacity_bytes},
        {"get_capacity_bytes": draw_capacity_bytes, "segment_frames": 2800, "latency_seconds": 5},
        {"get_capacity_bytes": lambda: 12_000, "latency_seconds": 15},
        {"get_capacity_bytes": lambda: 7_500},  # a segment with its context and its commit takes 6,300
        {"get_capacity_bytes": lambda: 23_000, "segment_frames": 2800},
        {"lifetime_seconds": 3, "segment_frames": 2800, "latency_seconds": 2},
    ],
)
def test_a_link_that_can_carry_one_segment_delivers_each_final_once(link_options, is_paced):
    link = SimulatedLink(**link_options)
    finals = run_in_virtual_time(transcribe_speech(create_stream(link), 100, is_paced=is_paced))
    assert [done_until for done_until, _ in finals] == [
        *range(link.segment_frames, 10_000, link.segment_frames),
        10_000,
    ]
    assert len(link.open_times) < 40


@pytest.mark.parametrize(
    ("link_options", "cause"),
    [
        ({"get_capacity_bytes": lambda: 3_000}, "closed the connection"),
        ({"get_capacity_bytes": lambda: 3_000, "repeats_commit": True}, "closed the connection"),
        ({"is_sink_failing": True}, "cannot write to its sink"),
    ],
)
def test_connections_without_progress_back_off_and_end_at_give_up_after(link_options, cause):
    link = SimulatedLink(**link_options)
    with pytest.raises(UnavailableError, match=f"no speech was committed for 6[01] s: .*{cause}"):
        run_in_virtual_time(transcribe_speech(create_stream(link, give_up_after=60), 100))
    assert len(link.open_times) < 20


@pytest.mark.parametrize("seed", range(10))
def test_a_link_that_barely_carries_a_segment_finishes_with_the_default_timeout(seed):
    random.seed(seed)
    link = SimulatedLink(get_capacity_bytes=lambda: 6_600, latency_seconds=5)
    finals = run_in_virtual_time(transcribe_speech(create_stream(link), 90))
    assert [done_until for done_until, _ in finals] == list(range(600, 9_001, 600))


@pytest.mark.parametrize("later_capacity_bytes", [0, 3_000])
def test_a_link_that_stops_carrying_segments_still_gives_up(later_capacity_bytes):
    capacities = itertools.chain([12_000] * 6, itertools.repeat(later_capacity_bytes))
    link = SimulatedLink(get_capacity_bytes=lambda: next(capacities))
    with pytest.raises(UnavailableError, match="no speech was committed"):
        run_in_virtual_time(transcribe_speech(create_stream(link), 100))
    assert len(link.open_times) < 35


def test_live_capture_outlasts_a_failing_sink_and_loses_nothing():
    link = SimulatedLink(is_sink_failing=True)

    async def transcribe_through_outage():
        asyncio.get_running_loop().call_later(200, setattr, link, "is_sink_failing", False)
        return await transcribe_speech(create_stream(link, give_up_after=10), 240, is_paced=True)

    finals = run_in_virtual_time(transcribe_through_outage())
    assert [done_until for done_until, _ in finals] == list(range(600, 24_001, 600))
    assert finals[0][1] < 216
    assert len(link.open_times) < 40


def test_a_good_link_takes_a_backlog_in_one_round():
    finals = run_in_virtual_time(transcribe_speech(create_stream(SimulatedLink(latency_seconds=1)), 240))
    assert finals[-1][1] < 1.1


def test_the_window_is_removed_once_the_link_recovers():
    capacities = itertools.chain([12_000] * 3, itertools.repeat(math.inf))
    link = SimulatedLink(get_capacity_bytes=lambda: next(capacities), latency_seconds=1)
    finals = run_in_virtual_time(transcribe_speech(create_stream(link), 900))
    assert finals[-1][1] < 10  # at 18 s a round, it would take 50


def test_a_server_that_is_slower_than_give_up_after_is_not_abandoned():
    finals = run_in_virtual_time(
        transcribe_speech(create_stream(SimulatedLink(latency_seconds=50), give_up_after=5), 6)
    )
    assert [done_until for done_until, _ in finals] == [600]


def test_a_silent_stream_reconnects_without_backoff():
    link = SimulatedLink(lifetime_seconds=5)

    async def run_silent_stream():
        async for _ in create_stream(link).run(lambda: asyncio.sleep(100)):
            pass

    run_in_virtual_time(run_silent_stream())
    assert max(later - earlier for earlier, later in itertools.pairwise(link.open_times)) < 5.3


def test_a_stream_with_nothing_to_commit_ends_without_a_server():
    async def run_silent_stream():
        stream = create_stream(SimulatedLink(get_capacity_bytes=lambda: 0), wait_for_server=True)
        assert [result async for result in stream.run(lambda: asyncio.sleep(100))] == []
        return asyncio.get_running_loop().time()

    assert run_in_virtual_time(run_silent_stream()) == pytest.approx(100, abs=0.1)


def test_a_failure_of_the_source_is_not_reported_as_the_links():
    stream = create_stream(SimulatedLink(get_capacity_bytes=lambda: 0))

    async def fail_source():
        raise AudioError("unplugged")

    with pytest.raises(AudioError, match="unplugged"):
        run_in_virtual_time(anext(stream.run(fail_source)))
