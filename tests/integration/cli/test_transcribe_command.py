"""`melwire transcribe` with directories, an output directory, and a terminal."""

import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from support.media import run_ffmpeg
from support.servers import MELWIRE, run_melwire
from support.speech import RECORDINGS, generate_noise, read_samples, write_wav

BRIDGE = RECORDINGS[0]
LIGHTS = RECORDINGS[-1]


@pytest.fixture
def input_directory(tmp_path):
    root = tmp_path / "in"
    (root / "day 2").mkdir(parents=True)
    shutil.copy(BRIDGE.path, root / "call.FLAC")
    run_ffmpeg(root / "call.mp3", "-i", LIGHTS.path)
    shutil.copy(LIGHTS.path, root / "day 2" / "früh.v2.flac")
    (root / "notes.txt").write_text("not a recording")
    (root / "broken.wav").write_text("not a recording\n" * 100)
    return root


def test_directory_gives_one_line_per_recording_in_order(server, input_directory, tmp_path):
    (tmp_path / "empty").mkdir()
    options = ["--format", "json", "--server", server.get_url("ws")]
    result = run_melwire("transcribe", input_directory, tmp_path / "empty", *options)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(Path(line["file"]).name, line.get("text") or line["error"]) for line in lines] == [
        ("broken.wav", "not an audio file, or its header is damaged"),
        ("call.FLAC", BRIDGE.text),
        ("call.mp3", LIGHTS.text),
        ("früh.v2.flac", LIGHTS.text),
        ("empty", "the directory contains no recordings"),
    ]
    assert result.returncode == 1 and result.stderr.count("\n") == 2


def test_output_directory_mirrors_the_input(server, input_directory, tmp_path):
    output_directory = tmp_path / "out" / "new"
    options = ["--format", "srt", "--output-dir", output_directory, "--server", server.get_url("grpc")]
    result = run_melwire("transcribe", input_directory, *options)
    names = {path.relative_to(output_directory).as_posix() for path in output_directory.rglob("*") if path.is_file()}
    assert names == {"call.FLAC.srt", "call.mp3.srt", "day 2/früh.v2.srt"}
    assert (output_directory / "call.mp3.srt").read_text().splitlines()[2] == LIGHTS.text
    assert (result.returncode, result.stdout) == (1, "") and "broken.wav: not an audio file" in result.stderr


def test_progress_goes_to_the_terminal_and_not_to_standard_output(server, tmp_path):
    path = write_wav(tmp_path / "[red]long.wav", np.concatenate([generate_noise(60), read_samples(LIGHTS.path)]))
    controller, terminal = pty.openpty()
    command = [*MELWIRE, "transcribe", path, BRIDGE.path, "--server", server.get_url("ws")]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=env, text=True) as process:
        os.close(terminal)
        terminal_output = b""
        with suppress(OSError):  # Linux reports a closed terminal as EIO
            while chunk := os.read(controller, 4096):
                terminal_output += chunk
        assert process.stdout.read().splitlines() == [LIGHTS.text, BRIDGE.text]
    os.close(controller)
    assert b"[red]long.wav" in terminal_output and b"2 of 2" in terminal_output


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("--version >/dev/full", "No space left on device"),
        ("transcribe missing.wav --format json --server ws://127.0.0.1:1 >/dev/full", "No space left on device"),
        ("transcribe missing.wav --server ws://127.0.0.1:1 >&-", "standard output is closed"),
    ],
)
def test_unwritable_standard_output_gives_one_error_and_status_1(arguments, expected_error):
    command = ["sh", "-c", f'"$@" {arguments}', "sh", *MELWIRE]
    env = {**os.environ, "PYTHONUNBUFFERED": ""}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"melwire: {expected_error}")
