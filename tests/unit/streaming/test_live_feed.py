"""Stall detection, over a simulated link. All times are virtual."""

import asyncio

import pytest

from melwire.streaming.live_encoder import LiveEncoder
from melwire.streaming.live_feed import LiveFeed
from melwire.streaming.settings import StreamSettings
from support.simulated_link import PROFILE, SimulatedLink, create_stream
from support.speech import generate_noise
from support.virtual_time import run_in_virtual_time


def list_gap_times(schedule, link=None):
    """`schedule` has the seconds of audio in each chunk, and the delay after it. The last gap ends the stream."""
    gap_times = []

    async def generate_chunks():
        for audio_seconds, delay_seconds in schedule:
            yield generate_noise(audio_seconds, 3000)
            await asyncio.sleep(delay_seconds)

    def record_gap(message):
        if message.HasField("gap"):
            gap_times.append(asyncio.get_running_loop().time())

    async def run_stream():
        stream = create_stream(link or SimulatedLink(), wait_for_server=True)
        feed = LiveFeed(LiveEncoder(PROFILE, 16000, StreamSettings(gate=False)), stream, record_gap)
        async for _ in stream.run(lambda: feed.run(generate_chunks())):
            pass

    run_in_virtual_time(run_stream())
    return gap_times


@pytest.mark.parametrize("stall", [[(0, 60)], [(0, 0.5)] * 120], ids=["blocking", "empty chunks"])
def test_a_stalled_source_is_flushed_once(stall):
    assert list_gap_times([(0.1, 0.1)] * 30 + stall + [(1, 0)]) == pytest.approx([5.2, 63], abs=0.1)


def test_a_backlog_delays_the_flush_by_ten_seconds_at_most():
    assert list_gap_times([(1, 0)] * 30 + [(0, 60)]) == pytest.approx([12.2], abs=0.1)


@pytest.mark.parametrize(
    "schedule",
    [[(5, 5)] * 3, [(20, 21)] * 2, ([(1, 0)] * 7 + [(1, 8.5)]) * 2, ([(0.1, 1.8)] + [(0.1, 0)] * 17) * 3],
    ids=["large chunks", "very large chunks", "bursts", "jitter"],
)
def test_an_irregular_source_is_not_flushed(schedule):
    assert list_gap_times(schedule) == pytest.approx([sum(delay for _, delay in schedule)], abs=0.1)


def test_a_stall_during_an_outage_is_not_flushed():
    link = SimulatedLink(get_capacity_bytes=lambda: 0 if asyncio.get_running_loop().time() < 31 else 1e9)
    assert list_gap_times([(1, 30), (1, 0)], link) == pytest.approx([30], abs=0.1)
