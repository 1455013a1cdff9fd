"""File throughput of `melwire transcribe`, against the CPU's int8 GEMM limit, transformers and faster-whisper."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs
import typer

sys.path.append(str(Path(__file__).parents[1] / "tests"))


from interfaces import read_peak_megabytes

from melwire.arrays import FRAMES_PER_SECOND, Floats
from melwire.audio.reader import read_audio
from melwire_lab.evaluation import scoring
from melwire_lab.evaluation.manifest import Recording, read_manifest
from melwire_server.cpu_limits import count_usable_cores
from melwire_server.defaults import DEFAULT_MODEL
from melwire_server.kernels.dot_products import BYTES_PER_LANE
from melwire_server.kernels.int8_gemm import multiply_int8
from melwire_server.kernels.quantization import quantize_rows
from melwire_server.models.hub import download_snapshot
from melwire_server.models.parakeet.loading.cache import get_converted_model
from melwire_server.models.parakeet.loading.checkpoint import compute_weights_id, resolve_model_directory
from melwire_server.models.parakeet.network.encoder import Encoder
from melwire_server.models.parakeet.network.subsampling import SUBSAMPLING_FACTOR
from melwire_server.models.parakeet.network.weights import Weights
from support.servers import MELWIRE, Server

RATE_HZ = 16000
INT16_FULL_SCALE = 32768
CACHE_DIRECTORY = platformdirs.user_cache_path("melwire")
TRANSFORMERS_BATCH_SIZE = 4
GEMM_AUDIO_SECONDS = 12  # short enough that the activations stay in the cache
GEMM_ROUNDS = 200
ACTIVATION_OUTLIER = 20  # real rows have outliers; without one, the int16 accumulators would overflow

WHISPER_REPOSITORY = "openai/whisper-small"
WHISPER_RUNTIME_FILENAMES = ["tokenizer.json", "preprocessor_config.json"]
WHISPER_FILENAMES = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
    "normalizer.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "model.safetensors",
    *WHISPER_RUNTIME_FILENAMES,
]

Transcriber = Callable[[Sequence[Recording]], list[str]]


@dataclass(frozen=True, kw_only=True)
class BenchmarkResult:
    hypotheses: list[str]
    elapsed_seconds: float
    peak_megabytes: int


def read_waveform(recording: Recording) -> Floats:
    return np.divide(read_audio(recording.path, RATE_HZ), INT16_FULL_SCALE, dtype=np.float32)


def load_transformers(core_count: int) -> Transcriber:
    import torch
    import transformers

    from melwire_lab.training.teacher import select_fast_dtype

    torch.set_num_threads(core_count)
    warnings.simplefilter("ignore")
    model_directory = resolve_model_directory(DEFAULT_MODEL)
    processor = transformers.AutoProcessor.from_pretrained(model_directory)
    model = transformers.ParakeetForTDT.from_pretrained(model_directory, dtype=select_fast_dtype())

    def transcribe_recordings(recordings: Sequence[Recording]) -> list[str]:
        waveforms = [read_waveform(recording) for recording in recordings]
        indices_by_length = sorted(range(len(waveforms)), key=lambda i: len(waveforms[i]))  # minimizes padding
        texts: dict[int, str] = {}
        for start in range(0, len(waveforms), TRANSFORMERS_BATCH_SIZE):
            batch = indices_by_length[start : start + TRANSFORMERS_BATCH_SIZE]
            inputs = processor([waveforms[i] for i in batch], sampling_rate=RATE_HZ).to(select_fast_dtype())
            tokens = model.generate(**inputs).sequences
            texts.update(zip(batch, processor.batch_decode(tokens, skip_special_tokens=True), strict=True))
        return [texts[i] for i in range(len(waveforms))]

    return transcribe_recordings


def convert_whisper() -> Path:
    from ctranslate2.converters import TransformersConverter

    output_directory = CACHE_DIRECTORY / "whisper-small-int8"
    if not (output_directory / WHISPER_RUNTIME_FILENAMES[-1]).is_file():
        snapshot_directory = download_snapshot(WHISPER_REPOSITORY, WHISPER_FILENAMES)
        converter = TransformersConverter(str(snapshot_directory), copy_files=WHISPER_RUNTIME_FILENAMES)
        converter.convert(str(output_directory), quantization="int8", force=True)
    return output_directory


def load_faster_whisper(core_count: int, model_directory: Path) -> Transcriber:
    from faster_whisper import WhisperModel

    model = WhisperModel(str(model_directory), device="cpu", compute_type="int8", cpu_threads=core_count)

    def transcribe_recording(recording: Recording) -> str:
        segments, _ = model.transcribe(read_waveform(recording), language=recording.language or None, beam_size=1)
        return "".join(segment.text for segment in segments)

    return lambda recordings: list(map(transcribe_recording, recordings))


def measure_int8_limit(core_count: int) -> tuple[float, float]:
    """Operations per second, and the RTFx that the unpruned encoder would reach if its int8 GEMMs were all the work."""
    checkpoint_directory = resolve_model_directory(DEFAULT_MODEL)
    weights = Weights(get_converted_model(checkpoint_directory, compute_weights_id(DEFAULT_MODEL), CACHE_DIRECTORY))
    row_count = GEMM_AUDIO_SECONDS * FRAMES_PER_SECOND // SUBSAMPLING_FACTOR
    gemm_operands = []
    operations_per_block = 0
    blocks = Encoder(weights).blocks
    unpruned_block = blocks[-1]
    for linear in unpruned_block.input_projections + unpruned_block.output_projections:
        input_count = BYTES_PER_LANE * linear.panels.shape[1]
        activations = np.random.default_rng(0).standard_normal((row_count, input_count), np.float32)
        activations[:, 0] = ACTIVATION_OUTLIER
        gemm_operands.append((quantize_rows(activations), linear))
        operations_per_block += 2 * row_count * linear.panels.nbytes

    def measure_block_seconds(_core_index: int) -> float:
        durations = []
        for _ in range(GEMM_ROUNDS):
            start = time.perf_counter()
            for rows, linear in gemm_operands:
                multiply_int8(rows, linear)
            durations.append(time.perf_counter() - start)
        return min(durations)

    with ThreadPoolExecutor(core_count) as executor:
        blocks_per_second = sum(1 / seconds for seconds in executor.map(measure_block_seconds, range(core_count)))
    return operations_per_block * blocks_per_second, GEMM_AUDIO_SECONDS * blocks_per_second / len(blocks)


def run_peer(load_transcriber: Callable[[], Transcriber], recordings: Sequence[Recording]) -> BenchmarkResult:
    transcribe = load_transcriber()
    transcribe(recordings[:1])  # warm-up
    start = time.perf_counter()
    hypotheses = transcribe(recordings)
    return BenchmarkResult(
        hypotheses=hypotheses,
        elapsed_seconds=time.perf_counter() - start,
        peak_megabytes=read_peak_megabytes(os.getpid()),
    )


def run_melwire(profile: str, recordings: Sequence[Recording]) -> BenchmarkResult:
    """The time includes the command's startup. As for the peers, it excludes loading the model."""
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory)) as server:
        command = [*MELWIRE, "transcribe", "--server", server.get_url("grpc"), "--profile", profile, "--format", "json"]
        start = time.perf_counter()
        lines = subprocess.check_output([*command, *(recording.path for recording in recordings)]).splitlines()
        return BenchmarkResult(
            elapsed_seconds=time.perf_counter() - start,
            hypotheses=[json.loads(line)["text"] for line in lines],
            peak_megabytes=read_peak_megabytes(server.process.pid),
        )


def main(manifests: list[Path], whisper: bool = True) -> None:
    recordings = [recording for path in manifests for recording in read_manifest(path, required_columns=("text",))]
    core_count = count_usable_cores()
    audio_seconds = sum(len(read_waveform(recording)) for recording in recordings) / RATE_HZ
    operations_per_second, max_rtfx = measure_int8_limit(core_count)
    print(f"{audio_seconds:.0f} s of speech, {core_count} cores")
    print(f"int8 limit: {operations_per_second / 1e9:.0f} G operations/s, {max_rtfx:.1f}x real time")
    benchmarks = {f"melwire, {profile}": partial(run_melwire, profile) for profile in ("es201108", "pcm")}
    benchmarks["transformers, bf16 if the CPU has it"] = partial(run_peer, partial(load_transformers, core_count))
    if whisper:
        load_whisper = partial(load_faster_whisper, core_count, convert_whisper())
        benchmarks["faster-whisper, small, int8"] = partial(run_peer, load_whisper)
    for name, benchmark in benchmarks.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            result = executor.submit(benchmark, recordings).result()
        counts = [
            scoring.count_word_errors(recording.text, hypothesis, recording.language)
            for recording, hypothesis in zip(recordings, result.hypotheses, strict=True)
        ]
        error_count, word_count = np.sum(counts, axis=0)
        rtfx = audio_seconds / result.elapsed_seconds
        print(
            f"{name}: {rtfx:.1f}x real time, {rtfx / max_rtfx:.2f} of the limit, peak {result.peak_megabytes} MB,",
            f"{error_count} errors in {word_count} words",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
