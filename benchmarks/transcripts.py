"""Records the transcripts of the development sets, and compares two recordings: the regression check for refactoring.

`record` is a client of a running `melwire serve`, which may be of another commit.
"""

import asyncio
import csv
import json
import time
from pathlib import Path
from typing import Annotated, Any

import av
import typer

import melwire
from melwire_lab.evaluation.scoring import count_word_errors

READ_SETS = ("librispeech-clean", "librispeech-other", "commonvoice-en", "commonvoice-multi", "accented")
OTHER_SETS = ("commands-en", "bank-turns-8k", "non-speech", "meetings")
# Each case is a mode, a profile and a set.
CASES = [
    *(("file", "es201108", name) for name in READ_SETS + OTHER_SETS),
    *(("file", profile, "librispeech-other") for profile in ("pcm", "mel-1200")),
    *(("live", "es201108", name) for name in ("librispeech-other", "accented", "meetings")),
]
CONCURRENT_STREAMS = 16
LIVE_RATE = 16000

app = typer.Typer(add_completion=False)


def decode_pcm(path: Path) -> bytes:
    resampler = av.AudioResampler("s16", "mono", LIVE_RATE)
    with av.open(str(path)) as container:
        frames = [*container.decode(audio=0), None]
    return b"".join(chunk.to_ndarray().tobytes() for frame in frames for chunk in resampler.resample(frame))


async def transcribe_set(server: str, mode: str, profile: str, manifest: Path) -> dict[str, Any]:
    client = melwire.AsyncClient(server, profile=profile)
    slots = asyncio.Semaphore(CONCURRENT_STREAMS)

    async def transcribe_row(row: dict[str, str]) -> dict[str, Any]:
        path = manifest.parent / row["path"]
        async with slots:
            if mode == "live":
                events = client.stream(decode_pcm(path), LIVE_RATE, partials=False)
                words = [word async for event in events for word in event.words]
            else:
                words = list((await client.transcribe(path)).words)
        return {
            "path": row["path"],
            "reference": row["text"],
            "language": row["language"],
            "text": " ".join(word.word for word in words),
            "times": [[word.start, word.end] for word in words],
        }

    with manifest.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    start_time = time.perf_counter()
    files = await asyncio.gather(*map(transcribe_row, rows))
    return {"files": files, "elapsed_seconds": time.perf_counter() - start_time}


@app.command("record")
def record_transcripts(
    speech: Annotated[Path, typer.Argument(help="The directory that holds dev/.")],
    output: Path,
    server: str = "ws://127.0.0.1:8800",
    only: Annotated[str, typer.Option(help="Record only the cases whose name contains this.")] = "",
) -> None:
    results = {}
    for mode, profile, name in CASES:
        if only in (case := f"{mode} {profile} {name}"):
            results[case] = asyncio.run(transcribe_set(server, mode, profile, speech / "dev" / name / f"{name}.tsv"))
            output.write_text(json.dumps(results))


def count_errors(files: list[dict[str, Any]]) -> int:
    return sum(count_word_errors(file["reference"], file["text"], file["language"])[0] for file in files)


@app.command("compare")
def compare_transcripts(before: Path, after: Path) -> None:
    """Print the word errors of each case, and every transcript that differs."""
    old_results = json.loads(before.read_text())
    new_results = json.loads(after.read_text())
    for case in (case for case in old_results if case in new_results):
        old_files = old_results[case]["files"]
        new_files = new_results[case]["files"]
        pairs = list(zip(old_files, new_files, strict=True))
        changed = [(old, new) for old, new in pairs if old["text"] != new["text"]]
        retimed_count = sum(old["text"] == new["text"] and old["times"] != new["times"] for old, new in pairs)
        print(
            f"{case}: {count_errors(old_files)} -> {count_errors(new_files)} errors; "
            f"of {len(pairs)} files, {len(changed)} have other text and {retimed_count} other times"
        )
        for old, new in changed:
            print(f"  {old['path']}\n    - {old['text']}\n    + {new['text']}")


if __name__ == "__main__":
    app()
