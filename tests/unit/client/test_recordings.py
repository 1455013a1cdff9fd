import shutil
from contextlib import closing

import numpy as np
import pytest

from melwire import profiles
from melwire.audio.input_options import InputOptions
from melwire.cli.files import encode_file, write_features
from melwire.cli.inputs import find_inputs
from melwire.errors import AudioError
from melwire.frontend import mfcc
from melwire.recordings import open_recording
from support.media import RATE, delay_signal, stack_channels, write_multichannel_wav
from support.speech import RECORDINGS, SAMPLE, generate_noise, read_samples, write_wav

SPEAKERS = read_samples(), delay_signal(read_samples(RECORDINGS[0].path), 4)


def read_payloads(source, options=None):
    """Return the payload of each channel, and the recording."""
    with closing(open_recording(source, options)) as recording:
        (profile,) = recording.list_offers(lambda rate: [profiles.choose_profile("es201108", rate)])
        payloads = {
            channel: b"".join(message.frames.payload for message in recording.iter_messages(profile, channel))
            for channel in recording.channels
        }
    return payloads, recording


@pytest.fixture
def call_path(tmp_path):
    return write_multichannel_wav(tmp_path / "call.wav", *SPEAKERS)


def test_encode_stores_each_speaker_as_a_stream(call_path, tmp_path):
    encode_file(call_path, tmp_path / "call.melwire")
    content = (tmp_path / "call.melwire").read_bytes()
    expected, _ = read_payloads(call_path)
    assert list(expected) == [0, 1] and read_payloads(content)[0] == expected
    assert read_payloads(content, InputOptions(channels=1))[0] == {None: expected[1]}
    assert read_payloads(content[: content.rindex(b"MELWIRE")])[1].warnings == ("cut_short",)
    encode_file(call_path, tmp_path / "mix.melwire", channels="mix")
    assert (content[:8], (tmp_path / "mix.melwire").read_bytes()[:8]) == (b"MELWIRE\x02", b"MELWIRE\x01")


def test_mono_formats_get_the_mix_and_a_file_per_speaker(call_path, tmp_path):
    write_features(call_path, tmp_path / "a.npy")
    encode_file(call_path, tmp_path / "a.pcap")
    assert {path.name for path in tmp_path.glob("a.*")} == {
        f"a{infix}.{suffix}" for infix in ("", ".channel0", ".channel1") for suffix in ("npy", "pcap")
    }
    for channel, samples in enumerate(stack_channels(*SPEAKERS).T):
        assert np.array_equal(np.load(tmp_path / f"a.channel{channel}.npy"), mfcc(samples.astype(np.int16), RATE))


def test_concatenated_stream_files_are_read_in_sequence(tmp_path):
    encode_file(SAMPLE, tmp_path / "a.melwire")
    encode_file(SAMPLE, tmp_path / "b.melwire", "mel-1200")
    content = (tmp_path / "a.melwire").read_bytes()
    payloads, recording = read_payloads(content * 2)
    assert payloads[None] == read_payloads(content)[0][None] * 2 and not recording.warnings
    assert recording.seconds == pytest.approx(2 * len(read_samples()) / RATE, abs=0.01)
    with pytest.raises(AudioError, match="differ in their profiles"):
        read_payloads(content + (tmp_path / "b.melwire").read_bytes())


def test_low_sample_rate_gives_messages_that_servers_accept(tmp_path):
    profile = profiles.shipped("pcm", 8000)
    with closing(open_recording(write_wav(tmp_path / "a.wav", generate_noise(10), 2000))) as recording:
        frame_counts = [profile.count_frames(message.frames.payload) for message in recording.iter_messages(profile)]
    assert sum(frame_counts) == 8000 and max(frame_counts) <= 1000


def test_directory_yields_recordings_with_any_suffix(tmp_path):
    for name in ("a.m4b", "b.ts", "c", "d.bak", ".hidden.wav"):
        shutil.copy(SAMPLE, tmp_path / name)
    encode_file(SAMPLE, tmp_path / "e.melwire")
    (tmp_path / "e.melwire").rename(tmp_path / "e.bin")
    (tmp_path / "f.ulaw").write_bytes(b"\xff" * 800)
    (tmp_path / "module.ts").write_text("export const rate = 16000;\n" * 50)
    (tmp_path / "random.dat").write_bytes(np.random.default_rng(0).bytes(50_000))
    (tmp_path / "empty").touch()
    assert [path.name for path, _ in find_inputs([tmp_path])] == ["a.m4b", "b.ts", "c", "d.bak", "e.bin", "f.ulaw"]
