"""`melwire listen`, against the stub model."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest

import melwire
from support import fake_sounddevice
from support.servers import MELWIRE, run_melwire
from support.speech import RECORDINGS, SAMPLE, read_samples, write_wav


@pytest.fixture
def listen_arguments(stub_server):
    return ["listen", "--server", stub_server.get_url("ws")]


def get_expected_output(server, audio, rate=16000, **options):
    """What `listen` prints for this audio."""
    events = melwire.Client(server.get_url("ws")).stream([audio], rate, partials=False, **options)
    return "".join(f"{event.text}\n" for event in events)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_a_wav_header_on_standard_input_sets_the_rate(stub_server, listen_arguments, tmp_path, rate):
    audio = read_samples(SAMPLE, rate)
    with write_wav(tmp_path / "speech.wav", audio, rate).open("rb") as file:
        result = run_melwire(*listen_arguments, stdin=file)
    assert (result.returncode, result.stdout) == (0, get_expected_output(stub_server, audio, rate))


def test_finals_reach_a_pipe_under_force_color(stub_server, listen_arguments):
    with SAMPLE.open("rb") as file:
        result = run_melwire(*listen_arguments, stdin=file, env={"FORCE_COLOR": "1"})
    assert (result.returncode, result.stdout) == (0, get_expected_output(stub_server, read_samples(SAMPLE, 16000)))


def test_a_compressed_stream_is_refused_by_name(listen_arguments):
    with RECORDINGS[0].path.open("rb") as file:
        result = run_melwire(*listen_arguments, stdin=file)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "FLAC" in result.stderr


def test_a_spooled_final_is_repeated_if_standard_output_is_full(stub_server, listen_arguments, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with SAMPLE.open("rb") as file, open("/dev/full", "w") as full_device:  # noqa: PTH123
        command = [*MELWIRE, *listen_arguments, "--spool", tmp_path]
        result = subprocess.run(command, stdin=file, stdout=full_device, stderr=subprocess.PIPE, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (1, "melwire: No space left on device\n")
    assert get_expected_output(stub_server, np.zeros(0, np.int16), spool=tmp_path) == get_expected_output(
        stub_server, read_samples()
    )


@pytest.mark.parametrize(("failure", "cause"), [("unplug", "was disconnected"), ("hang", "no audio for 5 s")])
def test_a_failed_microphone_is_an_error_after_its_text(stub_server, listen_arguments, tmp_path, failure, cause):
    environment = fake_sounddevice.build_environment(tmp_path, read_samples(), failure)
    result = run_melwire(*listen_arguments, env=environment)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert result.stdout == get_expected_output(stub_server, read_samples())


def test_sigterm_ends_the_stream_of_a_hung_microphone(listen_arguments, tmp_path):
    environment = os.environ | fake_sounddevice.build_environment(tmp_path, read_samples()[:40000], "hang")
    command = [*MELWIRE, *listen_arguments, "--format", "json", "--partials"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment) as process:
        try:
            assert not json.loads(process.stdout.readline())["is_final"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
            assert json.loads(process.stdout.readlines()[-1])["is_final"]
        finally:
            process.kill()
