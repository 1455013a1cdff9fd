"""Times what users call, on small and large inputs. Linux only."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import openai
import typer
from websockets.sync.client import connect
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import melwire
from melwire import profiles
from melwire.arrays import Samples
from melwire.audio.reader import read_audio
from melwire_lab.evaluation.manifest import read_manifest
from support.servers import MELWIRE, Server, find_free_port
from support.speech import SAMPLE, build_speech, read_samples, split_chunks, write_wav

SAMPLE_RATE = 16000
FIRST_FRAME = "import melwire, numpy; assert len(melwire.FrontEnd(16000).push(numpy.zeros(400, 'int16')))"

app = typer.Typer(help=__doc__, add_completion=False)


def time_call(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def read_peak_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def read_cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def run_command(*arguments: object, program: list[str] = MELWIRE) -> int:
    """Returns the peak memory in MB. It is sampled, since a child's own count starts from its parent's."""
    peak = 0
    with subprocess.Popen([*program, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                peak = read_peak_megabytes(process.pid)
                process.wait(0.1)
            except subprocess.TimeoutExpired, IndexError, OSError:
                continue
    assert process.returncode == 0
    return peak


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def load_speech(manifest: Path, seconds: int) -> Samples:
    return np.resize(
        np.concatenate([read_audio(item.path, SAMPLE_RATE) for item in read_manifest(manifest)]), seconds * SAMPLE_RATE
    )


@app.command("start")
def time_startup() -> None:
    """Each command from a cold process, with the kernels and the model cached: the median of five."""
    with create_temporary_directory() as directory, Server(directory) as server:
        clip = write_wav(directory / "clip.wav", read_samples()[:SAMPLE_RATE])
        jobs: dict[str, Callable[[], object]] = {
            "melwire --help": lambda: run_command("--help"),
            "first frame": lambda: run_command("-c", FIRST_FRAME, program=[sys.executable]),
            "features, 1 s": lambda: run_command("features", clip, directory / "out.npy"),
            "encode, 1 s": lambda: run_command("encode", clip, directory / "out.melwire", "--profile", "mel-2400"),
            "transcribe --server, 1 s": lambda: run_command("transcribe", clip, "--server", server.get_url("grpc")),
            "transcribe with its own server, 1 s": lambda: run_command("transcribe", clip),
            "Client.transcribe, 1 s": lambda: melwire.Client(server.get_url("grpc")).transcribe(clip),
            "Client.transcribe, 5 s": lambda: melwire.Client(server.get_url("grpc")).transcribe(SAMPLE),
            "serve, until ready": lambda: Server(directory).start().kill(),
        }
        print(f"a server that is ready has used {read_peak_megabytes(server.process.pid)} MB")
        for name, job in jobs.items():
            print(f"{name}: {statistics.median(time_call(job) for _ in range(5)):.3f} s", flush=True)


@app.command("live")
def measure_listen(seconds: int = 30) -> None:
    """`melwire listen` on continuous speech, in 100 ms messages, with and without partials."""
    chunks = split_chunks(build_speech(seconds // 3, pause=0.6)[0][: (seconds + 5) * SAMPLE_RATE])
    with create_temporary_directory() as directory, Server(directory) as server:
        cases = [(transport, flag) for transport in ("grpc", "ws") for flag in ("--partials", "--no-partials")]
        commands = [
            [*MELWIRE, "listen", "--server", server.get_url(transport), flag, "--format", "json"]
            for transport, flag in cases
        ]
        devices = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) for command in commands]
        start_time = time.monotonic()
        for index, chunk in enumerate(chunks):
            time.sleep(max(0, start_time + index / 10 - time.monotonic()))
            for device in devices:
                os.write(device.stdin.fileno(), chunk.tobytes())
            if index == 50:
                before = [read_cpu_seconds(device.pid) for device in devices]
                warm_time = time.monotonic()
        for case, device, used in zip(cases, devices, before, strict=True):
            share = (read_cpu_seconds(device.pid) - used) / (time.monotonic() - warm_time)
            print(*case, f"{share:.2%} of a core, {read_peak_megabytes(device.pid)} MB")
        for device in devices:
            device.communicate()


@app.command("files")
def time_files(manifest: Path, max_minutes: int = 180) -> None:
    """`melwire transcribe --server`, with a new server each time, on more and more of the manifest's speech."""
    with create_temporary_directory() as directory:
        (directory / "clips").mkdir()
        for index, clip in enumerate(load_speech(manifest, 4000).reshape(2000, -1)):
            write_wav(directory / "clips" / f"{index}.wav", clip)
        inputs = {"2,000 files of 2 s": (directory / "clips", 4000)}
        for minutes in sorted({10, max_minutes}):
            path = write_wav(directory / f"{minutes}.wav", load_speech(manifest, minutes * 60))
            inputs[f"one file of {minutes} min"] = (path, minutes * 60)
        for name, (path, length) in inputs.items():
            with Server(directory) as server:
                start_time = time.perf_counter()
                client = run_command("transcribe", path, "--server", server.get_url("grpc"))
                speed = length / (time.perf_counter() - start_time)
                peak = read_peak_megabytes(server.process.pid)
                print(f"{name}: {speed:.0f}x real time; client {client} MB, server {peak} MB", flush=True)


def send_to_vosk(port: int, audio: Samples) -> None:
    with connect(f"ws://127.0.0.1:{port}") as connection:
        connection.send(json.dumps({"config": {"sample_rate": SAMPLE_RATE}}))
        for message in [*(chunk.tobytes() for chunk in split_chunks(audio, 3200)), '{"eof" : 1}']:
            connection.send(message)
            connection.recv()


async def send_to_wyoming(port: int, audio: Samples) -> None:
    async with AsyncTcpClient("127.0.0.1", port) as client:
        chunks = (AudioChunk(SAMPLE_RATE, 2, 1, chunk.tobytes()) for chunk in split_chunks(audio, 1024))
        for message in (Transcribe(), AudioStart(SAMPLE_RATE, 2, 1), *chunks, AudioStop()):
            await client.write_event(message.event())
        while not Transcript.is_type((await client.read_event()).type):
            pass


@app.command("routes")
def time_routes(manifest: Path, minutes: int = 10, rounds: int = 1) -> None:
    """One long file through each client, transport, profile and gateway: the best of `rounds`, taken in rotation."""
    audio = load_speech(manifest, minutes * 60)
    vosk = find_free_port()
    wyoming = find_free_port()
    with (
        create_temporary_directory() as directory,
        Server(directory, "--rtp", "--vosk-port", vosk, "--wyoming-port", wyoming) as server,
    ):

        def build_client_job(transport: str, profile: str = "es201108") -> Callable[[Path, Samples], object]:
            return lambda path, _: melwire.Client(server.get_url(transport), profile=profile).transcribe(path)

        uploads = openai.OpenAI(base_url=f"{server.http_url}/v1", api_key="none").audio.transcriptions
        jobs = {
            **{f"gRPC, {name}": build_client_job("grpc", name) for name in profiles.PROFILES},
            "WebSocket": build_client_job("ws"),
            "RTP": build_client_job("rtp"),
            "AsyncClient": lambda path, _: asyncio.run(melwire.AsyncClient(server.get_url("ws")).transcribe(path)),
            "Client.stream": lambda _, audio: list(melwire.Client(server.get_url("grpc")).stream(split_chunks(audio))),
            "OpenAI": lambda path, _: uploads.create(model="whisper-1", file=path),
            "Vosk": lambda _, audio: send_to_vosk(vosk, audio),
            "Wyoming": lambda _, audio: asyncio.run(send_to_wyoming(wyoming, audio)),
        }
        path = write_wav(directory / "long.wav", audio)
        for job in jobs.values():
            job(SAMPLE, read_samples())
        times = [[time_call(partial(job, path, audio)) for job in jobs.values()] for _ in range(rounds)]
        for name, best in zip(jobs, np.min(times, axis=0), strict=True):
            print(f"{name}: {minutes * 60 / best:.1f}x real time")


if __name__ == "__main__":
    app()
