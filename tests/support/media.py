"""Builds audio and video files with the ffmpeg command, and locates known audio in the decoded result."""

import subprocess
import wave

import numpy as np

from melwire.audio.reader import AudioFile
from support.requirements import require_program

RATE = 16000


def run_ffmpeg(output_path, *arguments):
    """Each string argument is split at spaces; a path is passed as it is."""
    words = [word for each in arguments for word in (each.split() if isinstance(each, str) else [each])]
    subprocess.run([require_program("ffmpeg"), "-v", "error", "-nostdin", "-y", *words, output_path], check=True)
    return output_path


def stack_channels(*signals):
    """Return float32 (samples, channels), with the shorter signals padded."""
    length = max(map(len, signals))
    return np.stack([np.pad(signal, (0, length - len(signal))) for signal in signals], axis=1).astype(np.float32)


def delay_signal(signal, seconds):
    return np.pad(signal, (round(seconds * RATE), 0))


def write_multichannel_wav(path, *signals):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(signals), 2, RATE, 0, "NONE", ""))
        file.writeframes(stack_channels(*signals).clip(-32768, 32767).astype(np.int16).tobytes())
    return path


def decode_with_warnings(source, options=None):
    with AudioFile(source, options) as audio:
        return np.concatenate([np.zeros(0, np.int16), *audio.iter_chunks(RATE)]), list(audio.warnings)


def locate_signal(audio, signal):
    """Return the time in seconds at which `signal` best matches `audio`, and the correlation there."""
    audio = np.pad(audio.astype(float), len(signal))
    signal = signal.astype(float)
    size = 1 << len(audio).bit_length()
    products = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(signal, size).conj())
    index = int(np.abs(products[: len(audio)]).argmax())
    norm = np.linalg.norm(signal) * np.linalg.norm(audio[index : index + len(signal)])
    return (index - len(signal)) / RATE, abs(products[index]) / (norm + 1e-9)


def assert_contains(audio, signal, start_seconds, tolerance_seconds=0.1):
    time, correlation = locate_signal(audio, signal)
    assert correlation > 0.8 and abs(time - start_seconds) <= tolerance_seconds, (time, correlation)
