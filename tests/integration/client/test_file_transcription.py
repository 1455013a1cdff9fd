"""The command, the Python API and the OpenAI route give the same result for a file."""

import json
import subprocess

import numpy as np
import pytest

import melwire
from melwire import profiles, wire
from melwire.formats import stream_file
from melwire.formats.transcript import serialize_transcript
from support.gateways import GatewayServer
from support.media import RATE, delay_signal, run_ffmpeg, write_multichannel_wav
from support.servers import run_melwire
from support.speech import RECORDINGS, SAMPLE, SAMPLE_TEXT, read_samples, write_wav
from support.stub_model import build_stub_environment, generate_tone_words

TONES = np.pad(generate_tone_words(3), RATE)


@pytest.fixture(scope="module")
def stub_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stub")
    with GatewayServer(directory, "--max-upload-hours", 0.05, env=build_stub_environment(directory)) as server:
        yield server
    assert "Traceback" not in server.log


def upload_for_words(server, path):
    response = server.upload_file(path, response_format="verbose_json", timestamp_granularities=["word"])
    return response.to_dict()["words"]


def select_times(words):
    return [(word["start"], word["end"], word.get("channel")) for word in words]


def test_split_channels_agree_on_every_route(stub_server, tmp_path):
    wav_path = write_multichannel_wav(
        tmp_path / "call.wav", np.tile(np.pad(TONES, (0, RATE * 2)), 2), delay_signal(TONES, 3)
    )
    path = run_ffmpeg(tmp_path / "call.m4a", "-i", wav_path, "-c:a alac")  # its index is at the end
    transcript = melwire.Client(stub_server.get_url("grpc"), profile="pcm").transcribe(path.read_bytes())
    expected = serialize_transcript(transcript)
    assert [word.channel for word in transcript.words] == [0, 0, 0, 1, 1, 1, 0, 0, 0]

    options = ["--server", stub_server.get_url("ws"), "--profile", "pcm", "--format", "json"]
    result = run_melwire("transcribe", "-", *options, input=path.read_bytes(), stdin=None, text=False)
    assert json.loads(result.stdout) == {"file": "-", **expected}

    assert select_times(upload_for_words(stub_server, path)) == select_times(expected["words"])
    *deltas, done = stub_server.upload_file(path, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == transcript.text


def test_encode_reads_standard_input(stub_server, tmp_path):
    with subprocess.Popen(["cat", SAMPLE], stdout=subprocess.PIPE) as pipe:
        assert run_melwire("encode", "-", tmp_path / "a.melwire", stdin=pipe.stdout).returncode == 0
    client = melwire.Client(stub_server.get_url("ws"))
    assert client.transcribe(tmp_path / "a.melwire") == client.transcribe(read_samples() / 32768, rate=RATE)


@pytest.mark.parametrize(
    ("name", "options", "last_start"),
    [
        ("a.ulaw", "-ar 8000 -f mulaw", 1.96),
        ("a.mka", "-c:a flac -af asetpts=PTS+gte(T\\,0.5)*360000/TB", 360_001.96),
        ("a.wav", "-af adelay=70s -ar 2000", 71.96),
    ],
)
def test_upload_gives_the_times_of_the_client(stub_server, tmp_path, name, options, last_start):
    path = run_ffmpeg(tmp_path / name, "-i", write_wav(tmp_path / "tones.wav", TONES), options)
    transcript = melwire.Client(stub_server.get_url("ws"), profile="pcm").transcribe(path)
    assert transcript.words[-1].start == pytest.approx(last_start, abs=0.03)
    assert select_times(upload_for_words(stub_server, path)) == select_times(serialize_transcript(transcript)["words"])


def test_upload_of_a_record_over_30_seconds_is_accepted(stub_server, tmp_path):
    profile = profiles.shipped("pcm", 8000)
    payload = np.pad(TONES[::2], (0, 32 * 8000 - len(TONES[::2]))).tobytes()
    record = stream_file.pack_message(wire.build_frames_message(0, payload))
    (tmp_path / "a.melwire").write_bytes(stream_file.pack_header(profile) + record + stream_file.pack_end(32))
    assert len(upload_for_words(stub_server, tmp_path / "a.melwire")) == 3


def test_overlapping_speakers_are_both_recognized(server, tmp_path):
    other = RECORDINGS[2]
    path = write_multichannel_wav(tmp_path / "call.wav", read_samples(), delay_signal(read_samples(other.path), 1))
    transcript = melwire.Client(server.get_url("ws")).transcribe(path)
    assert [(each.words[0].channel, each.text) for each in transcript.segments] == [(0, SAMPLE_TEXT), (1, other.text)]
