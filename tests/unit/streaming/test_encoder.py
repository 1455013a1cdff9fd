import numpy as np
import pytest

from melwire import profiles, wire
from melwire.streaming.encoder import PRE_ROLL_FRAMES, StreamEncoder
from support.speech import generate_noise

# Noise bursts from frame 300 to 350 and from 750 to 800, in quiet stationary noise.
AUDIO = np.concatenate(
    [generate_noise(seconds, level) for seconds, level in ((3, 8), (0.5, 3000), (4, 8), (0.5, 3000), (3, 8))]
)


def encode_talkspurts(profile, chunks, hangover):
    """Return the first frame, the gap's frame and the payload of each talkspurt."""
    encoder = StreamEncoder(profile, hangover)
    talkspurts = []
    frames = []
    for message in [message for chunk in chunks for message in encoder.push(chunk)] + encoder.flush():
        if message.HasField("frames"):
            frames.append(message.frames)
        else:
            payload = b"".join(part.payload for part in frames)
            talkspurts.append((frames[0].first_frame, message.gap.from_frame, payload))
            frames = []
    assert not frames
    return talkspurts


@pytest.fixture(params=["es201108", "mel-1200"])
def profile(request):
    return profiles.shipped(request.param, 16000)


def test_dtx_sends_each_burst_with_its_pre_roll_and_hangover(profile):
    talkspurts = encode_talkspurts(profile, [AUDIO], 100)
    assert [first for first, _, _ in talkspurts] == pytest.approx([300 - PRE_ROLL_FRAMES, 750 - PRE_ROLL_FRAMES], abs=4)
    assert [end for _, end, _ in talkspurts] == pytest.approx([458, 908], abs=8)
    assert all(profile.count_frames(payload) == end - first for first, end, payload in talkspurts)


def test_dtx_sends_nothing_of_stationary_noise(profile):
    assert encode_talkspurts(profile, [generate_noise(5, 200)], 100) == []


@pytest.mark.parametrize("hangover", [None, 100])
def test_the_output_does_not_depend_on_the_chunk_size(profile, hangover):
    chunks = np.split(AUDIO, np.sort(np.random.default_rng(0).integers(0, len(AUDIO), 60)))
    assert encode_talkspurts(profile, chunks, hangover) == encode_talkspurts(profile, [AUDIO], hangover)


def test_a_flush_pads_the_last_block_and_keeps_the_position():
    profile = profiles.shipped("mel-1200", 16000)
    encoder = StreamEncoder(profile, position=1000)
    encoder.push(AUDIO[:2000])
    end_frame = encoder.position
    padded_block, gap = encoder.flush()
    assert 1008 < end_frame < 1016
    assert (padded_block.frames.first_frame, len(padded_block.frames.payload)) == (1008, profile.block_bytes)
    assert gap == wire.build_gap_message(end_frame)
    assert encoder.flush() == []
    assert encoder.push(AUDIO[2000:4000])[0].frames.first_frame == end_frame
