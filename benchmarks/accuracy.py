"""Word errors of every profile, beside speech codecs, through the real client and server. It needs ffmpeg and sox."""

import json
import random
import subprocess
import wave
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib import pyplot

from melwire.arrays import Samples
from melwire.async_client import AsyncClient
from melwire.audio.reader import read_audio
from melwire.audio.resampler import resample_audio, round_to_samples
from melwire.embedded_server import start_embedded_server
from melwire_lab.evaluation import scoring
from melwire_lab.evaluation.manifest import Recording, read_manifest
from melwire_lab.evaluation.wer import score_recordings

SETS = ("librispeech-clean", "librispeech-other", "commonvoice-en", "commonvoice-multi", "accented")
HELD_OUT_NOISE = ("helicopter", "dog_bark", "rain", "baby_cry")
NOISE_SNR_DB = 10


def build_ffmpeg_codec(codec: str, container: str) -> Callable[[Samples, int], Samples]:
    def apply_codec(samples: Samples, rate: int) -> Samples:
        raw = f"-f s16le -ac 1 -ar {rate}"
        encoder = f"ffmpeg -v error {raw} -i - {codec} -f {container} -"
        return pipe_samples(samples, encoder, f"ffmpeg -v error -f {container} -i - {raw} -")

    return apply_codec


def apply_amr(samples: Samples, rate: int) -> Samples:
    raw = f"-t raw -e signed -b 16 -c 1 -r {rate} -"
    return pipe_samples(samples, f"sox -D {raw} -t amr-nb -C 0 -", f"sox -D -t amr-nb - {raw}")


def pipe_samples(samples: Samples, *commands: str) -> Samples:
    data = samples.tobytes()
    for command in commands:
        data = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    return np.frombuffer(data, np.int16)


@dataclass(frozen=True)
class Route:
    """A profile, optionally after a speech codec."""

    name: str
    bits_per_second: int
    profile: str = "pcm"
    rate: int = 16000
    codec: Callable[[Samples, int], Samples] | None = None


ROUTES = [
    Route("pcm", 256000),
    Route("mel-4800", 4800, "mel-4800"),
    Route("mel-2400", 2400, "mel-2400"),
    Route("mel-1200", 1200, "mel-1200"),
    Route("es201108", 4800, "es201108"),
    Route("es201108, 8 kHz", 4800, "es201108", 8000),
    Route("Opus 6k", 6000, codec=build_ffmpeg_codec("-c:a libopus -b:a 6k -application voip", "ogg")),
    Route("AMR 4.75k", 4750, rate=8000, codec=apply_amr),
    Route("Codec2 2400", 2400, rate=8000, codec=build_ffmpeg_codec("-c:a libcodec2 -mode 2400", "codec2")),
    Route("Codec2 1200", 1200, rate=8000, codec=build_ffmpeg_codec("-c:a libcodec2 -mode 1200", "codec2")),
]
NOISE_ROUTES = ("pcm", "mel-4800", "es201108", "Opus 6k")
EDGE_CASE_ROUTES = ("pcm", "mel-4800", "mel-2400", "mel-1200", "es201108")


class AccuracyBenchmark:
    """Each result is kept in `work`, so that a run can be resumed. Delete one to measure it again."""

    def __init__(self, speech: Path, work: Path, url: str, key: str) -> None:
        self._speech = speech
        self._work = work
        self._url = url
        self._key = key
        self.noise = read_manifest(speech / "noise" / "noise.tsv")

    def read_set(self, name: str) -> list[Recording]:
        return read_manifest(self._speech / "dev" / name / f"{name}.tsv")

    def score_files(self, route: Route, name: str, recordings: Sequence[Recording]) -> list[dict[str, Any]]:
        cache_path = self._work / f"{route.name} on {name}.json"
        if not cache_path.exists():
            client = AsyncClient(self._url, profile=route.profile, api_key=self._key)
            cache_path.write_text(
                json.dumps(score_recordings(client, recordings, f"{route.name} on {name}").serialize_fields()["files"])
            )
        return list(json.loads(cache_path.read_text()))

    def count_errors(self, route: Route, name: str, noisy: bool = False) -> scoring.Counts:
        """(2, recordings): errors and words."""
        recordings = [self._prepare_recording(route, name, recording, noisy) for recording in self.read_set(name)]
        files = self.score_files(route, name + " in noise" * noisy, recordings)
        return np.array([[file["errors"] for file in files], [file["words"] for file in files]])

    def _prepare_recording(self, route: Route, name: str, recording: Recording, noisy: bool) -> Recording:
        if route.rate == 16000 and not (route.codec or noisy):
            return recording
        path = self._work / (route.name + " in noise" * noisy) / name / f"{recording.path.stem}.wav"
        if not path.exists():
            samples = read_audio(recording.path, 16000)
            samples = resample_audio(
                self._mix_noise(samples, recording.path.name) if noisy else samples, 16000, route.rate
            )
            coded = route.codec(samples, route.rate) if route.codec else samples
            path.parent.mkdir(parents=True, exist_ok=True)
            with wave.open(str(path), "wb") as file:
                file.setparams((1, 2, route.rate, 0, "NONE", ""))
                file.writeframes(coded.tobytes())
        return replace(recording, path=path)

    def _mix_noise(self, speech: Samples, seed: str) -> Samples:
        clip = random.Random(seed).choice([clip for clip in self.noise if clip.text in HELD_OUT_NOISE])
        noise = np.resize(_read_trimmed(clip.path), len(speech)).astype(np.float32)
        mixed = speech + noise * (speech.std() / noise.std() / 10 ** (NOISE_SNR_DB / 20))
        return round_to_samples(mixed * min(1, 32767 / np.abs(mixed).max()))


@cache
def _read_trimmed(path: Path) -> Samples:
    """ESC-10 pads its short clips with silence."""
    samples = read_audio(path, 16000)
    loud = np.flatnonzero(np.abs(samples) > 3)
    return samples[loud[0] : loud[-1]]


def format_ratio(numerators: scoring.Counts, denominators: scoring.Counts, scale: int = 1) -> str:
    low, high = scoring.estimate_interval(numerators, denominators)
    digits = 2 if scale == 1 else 1
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(
        *np.array([numerators.sum() / denominators.sum(), low, high]) * scale, d=digits
    )


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def print_comparison(title: str, pooled: dict[str, scoring.Counts]) -> None:
    pcm = pooled["pcm"][0]
    opus = pooled["Opus 6k"][0]
    rows = [
        [
            name,
            errors.sum(),
            format_ratio(errors, words, 100),
            format_ratio(errors, pcm),
            format_ratio(errors - pcm, opus - pcm),
        ]
        for name, (errors, words) in pooled.items()
    ]
    header = ["Route", "Errors", "WER, %", "Times the errors of `pcm`", "Added errors, against Opus 6k's"]
    print_table(f"{title}: {pooled['pcm'][1].sum()} words, with 95% intervals", header, rows)


def plot_results(pooled: dict[str, scoring.Counts], path: Path) -> None:
    rates = {name: 100 * errors.sum() / words.sum() for name, (errors, words) in pooled.items()}
    figure, axes = pyplot.subplots(figsize=(7.2, 4.8), layout="constrained")
    axes.axhline(rates["pcm"], color="0.4", linestyle="--", linewidth=1)
    axes.annotate("full audio, 256 kbit/s", (0.6, rates["pcm"]), (0, -12), textcoords="offset points", color="0.4")
    for route in ROUTES[1:]:
        point = (route.bits_per_second / 1000, rates[route.name])
        color = "#c2542d" if route.codec else "#1565a8"
        error_bars = np.abs(100 * np.array(scoring.estimate_interval(*pooled[route.name])) - point[1])[:, None]
        axes.errorbar(*point, error_bars, fmt="s" if route.codec else "o", color=color, elinewidth=1)
        left = route.name in ("AMR 4.75k", "es201108, 8 kHz")
        text_options: dict[str, Any] = {
            "textcoords": "offset points",
            "va": "center",
            "ha": "right" if left else "left",
        }
        axes.annotate(
            route.name,
            point,
            (-8 if left else 8, -9 if point[1] < rates["pcm"] + 0.3 else 0),
            color=color,
            **text_options,
        )
    axes.set(xlabel="payload, kbit/s", ylabel="word error rate, %", xlim=(0.5, 7), ylim=(0, None))
    axes.set_title("melwire's profiles (blue) and speech codecs (red), into the same model", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(
    speech: Annotated[Path, typer.Argument(help="The directory that holds dev/ and noise/.")],
    work: Annotated[Path, typer.Option(help="Keeps coded audio and results.")],
    plot: Path | None = None,
) -> None:
    work.mkdir(parents=True, exist_ok=True)
    with start_embedded_server() as server:
        benchmark = AccuracyBenchmark(speech, work, server.urls["websocket"], server.api_key)
        routes_by_name = {r.name: r for r in ROUTES}
        counts = {route.name: [benchmark.count_errors(route, name) for name in SETS] for route in ROUTES}
        rows = [
            [name, routes_by_name[name].bits_per_second, *(format_ratio(*part, 100) for part in counts[name])]
            for name in counts
        ]
        print_table("Word error rate, %, with 95% intervals", ["Route", "bit/s", *SETS], rows)
        pooled = {name: np.hstack(parts) for name, parts in counts.items()}
        print_comparison("Pooled", pooled)
        if plot:
            plot_results(pooled, plot)
        noisy = {
            name: np.hstack([benchmark.count_errors(routes_by_name[name], part, True) for part in SETS])
            for name in NOISE_ROUTES
        }
        print_comparison(f"Pooled, in unseen noise at {NOISE_SNR_DB} dB", noisy)

        rows = []
        for name in EDGE_CASE_ROUTES:
            noise = benchmark.score_files(routes_by_name[name], "noise", benchmark.noise)
            false_positives = [
                clip.text in HELD_OUT_NOISE for clip, file in zip(benchmark.noise, noise, strict=True) if file["text"]
            ]
            digits = benchmark.score_files(routes_by_name[name], "digits", benchmark.read_set("digits-8k"))
            empty = sum(not file["text"] for file in digits)
            rows.append(
                [name, f"{len(false_positives)} of {len(noise)}", sum(false_positives), f"{empty} of {len(digits)}"]
            )
        print_table(
            "Noise and single digits",
            ["Profile", "Noise clips with text", "Of unseen classes", "Digits with no text"],
            rows,
        )


if __name__ == "__main__":
    typer.run(main)
