"""A stand-in for the `sounddevice` module. Its microphone plays a raw PCM file, and then fails as instructed."""

import os
import threading
from pathlib import Path
from types import SimpleNamespace

default = SimpleNamespace(device={"input": 0})


class PortAudioError(Exception):
    pass


def build_environment(directory, audio, failure):
    """`failure` is "hang", after which there are no callbacks, or "unplug", which finishes the stream."""
    (directory / "sounddevice.py").write_text(Path(__file__).read_text())
    (directory / "microphone.pcm").write_bytes(audio.tobytes())
    import_paths = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": import_paths, "FAKE_MICROPHONE_FAILURE": failure}


def query_devices(_device, _direction):
    return {"default_samplerate": 16000.0}


class RawInputStream:
    def __init__(self, _rate, block_samples, _device, *, channels, dtype, callback, finished_callback):
        self._block_samples = block_samples
        self._callback = callback
        self._finished_callback = finished_callback

    def start(self):
        threading.Thread(target=self._play_file, daemon=True).start()

    def close(self):
        self._finished_callback()

    def _play_file(self):
        with Path(__file__).with_name("microphone.pcm").open("rb") as file:
            while block := file.read(2 * self._block_samples):
                self._callback(block, self._block_samples, None, SimpleNamespace(input_overflow=False))
        if os.environ["FAKE_MICROPHONE_FAILURE"] == "unplug":
            self._finished_callback()
