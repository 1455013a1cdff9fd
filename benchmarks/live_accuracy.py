"""Word errors of live streams with DTX on, beside the same audio sent as files."""

import asyncio
import io
import wave
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from melwire import AsyncClient
from melwire.arrays import Samples
from melwire.audio.reader import read_audio
from melwire.embedded_server import start_embedded_server
from melwire_lab.evaluation import scoring
from melwire_lab.evaluation.manifest import read_manifest

SAMPLE_RATE = 16000
GAP = np.zeros(SAMPLE_RATE * 7 // 10, np.int16)


class Passage(NamedTuple):
    samples: Samples
    text: str
    language: str


def iter_passages(manifest: Path, joined: int) -> Iterator[Passage]:
    recordings = sorted(read_manifest(manifest, required_columns=("text",)), key=lambda item: item.language)
    for language, group in groupby(recordings, lambda item: item.language):
        items = list(group)
        for part in (items[first : first + joined] for first in range(0, len(items), joined)):
            chunks = [chunk for item in part for chunk in (read_audio(item.path, SAMPLE_RATE), GAP)]
            yield Passage(np.concatenate(chunks[:-1]), " ".join(item.text for item in part), language)


def encode_wav(samples: Samples) -> io.BytesIO:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return io.BytesIO(file.getvalue())


async def count_errors(client: AsyncClient, passages: Sequence[Passage]) -> scoring.Counts:
    """(3, passages): errors as a file, errors live, and words."""
    slots = asyncio.Semaphore(8)

    async def score_passage(passage: Passage) -> tuple[int, int, int]:
        async with slots:
            file_text = (await client.transcribe(encode_wav(passage.samples))).text
            live = " ".join([event.text async for event in client.stream(passage.samples, partials=False)])
        file_errors, words = scoring.count_word_errors(passage.text, file_text, passage.language)
        return file_errors, scoring.count_word_errors(passage.text, live, passage.language)[0], words

    return np.transpose(await asyncio.gather(*map(score_passage, passages)))


def print_row(name: str, counts: scoring.Counts) -> None:
    (file_errors, live, words) = counts.sum(axis=1)
    (low, high) = scoring.estimate_interval(counts[1], counts[0])
    print(
        f"| {name} | {words} | {file_errors} | {live} | {live / file_errors:.2f} ({low:.2f} to {high:.2f}) |",
        flush=True,
    )


def main(
    manifests: list[Path],
    profile: str = "es201108",
    joined: Annotated[int, typer.Option(min=1, help="Recordings in each stream, with 0.7 s between them.")] = 1,
) -> None:
    print("| Set | Words | Errors as files | Errors live | Live over files |\n| --- | --- | --- | --- | --- |")
    with start_embedded_server() as server:
        client = AsyncClient(server.urls["websocket"], profile=profile, api_key=server.api_key)
        counts = []
        for manifest in manifests:
            counts.append(asyncio.run(count_errors(client, list(iter_passages(manifest, joined)))))
            print_row(manifest.stem, counts[-1])
    print_row("pooled", np.hstack(counts))


if __name__ == "__main__":
    typer.run(main)
