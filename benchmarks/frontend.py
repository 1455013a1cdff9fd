"""Front-end throughput on one core, against librosa and kaldi-native-fbank, and the cost of each profile's encoder."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import kaldi_native_fbank as kaldi
import librosa
import numpy as np
import typer

import melwire
from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.audio.reader import read_audio
from melwire.profiles import Frames, Profile

RATE_HZ = 16000
SHIFT_SAMPLES = RATE_HZ // FRAMES_PER_SECOND


def run_librosa(signal: Floats) -> None:
    librosa.feature.mfcc(
        y=signal,
        sr=RATE_HZ,
        n_mfcc=13,
        n_fft=512,
        win_length=400,
        hop_length=SHIFT_SAMPLES,
        n_mels=23,
        window="hamming",
    )


def run_kaldi(chunks: list[list[float]]) -> None:
    options = kaldi.MfccOptions()
    options.frame_opts.dither = 0
    options.mel_opts.num_bins = 23
    extractor = kaldi.OnlineMfcc(options)
    frame_count = 0
    for chunk in chunks:
        extractor.accept_waveform(RATE_HZ, chunk)
        ready_count = extractor.num_frames_ready
        for frame in range(frame_count, ready_count):
            extractor.get_frame(frame)
        frame_count = ready_count


def run_melwire(chunks: list[Samples]) -> None:
    front_end = melwire.FrontEnd(RATE_HZ)
    for chunk in chunks:
        front_end.push(chunk)


def extract_frames(profile: Profile, samples: Samples) -> Frames:
    return profile.create_front_end().push(samples)


def measure_frame_rates(jobs: dict[str, Callable[[], object]], frame_count: int, rounds: int) -> dict[str, float]:
    """Each job's frames per second, from the best of `rounds` interleaved runs."""
    best_seconds = dict.fromkeys(jobs, np.inf)
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best_seconds[name] = min(best_seconds[name], time.perf_counter() - start)
    return {name: frame_count / seconds for name, seconds in best_seconds.items()}


def print_frame_rates(title: str, frame_rates: dict[str, float]) -> None:
    print(title)
    for name, frame_rate in frame_rates.items():
        print(f"  {name:20} {frame_rate:12,.0f} frames/s; melwire's speedup {frame_rates['melwire'] / frame_rate:.1f}x")


def main(recording: Path = Path("examples/sample.wav"), seconds: int = 60, rounds: int = 15) -> None:
    samples = np.resize(read_audio(recording, RATE_HZ), seconds * RATE_HZ)
    signal = samples.astype(np.float32)
    measure = partial(measure_frame_rates, frame_count=seconds * FRAMES_PER_SECOND, rounds=rounds)
    # Kaldi's binding is fastest with lists.
    batch_jobs = {
        "melwire": partial(melwire.mfcc, samples, RATE_HZ),
        "librosa": partial(run_librosa, signal),
        "kaldi-native-fbank": partial(run_kaldi, [signal.tolist()]),
    }
    print_frame_rates("Whole arrays", measure(batch_jobs))
    streaming_jobs = {
        "melwire": partial(run_melwire, list(samples.reshape(-1, SHIFT_SAMPLES))),
        "kaldi-native-fbank": partial(run_kaldi, signal.reshape(-1, SHIFT_SAMPLES).tolist()),
    }
    print_frame_rates("10 ms pushes", measure(streaming_jobs))

    print("Microseconds per frame: front end, encoder")
    for name in ("es201108", "mel-4800", "mel-2400", "mel-1200"):
        profile = profiles.shipped(name, RATE_HZ)
        frames = extract_frames(profile, samples)
        frames = frames[: len(frames) - len(frames) % profile.block_frames]
        frame_rates = measure(
            {"front end": partial(extract_frames, profile, samples), "encoder": partial(profile.encode, frames)}
        )
        print(f"  {name:20} {1e6 / frame_rates['front end']:.2f}, {1e6 / frame_rates['encoder']:.2f}")


if __name__ == "__main__":
    typer.run(main)
