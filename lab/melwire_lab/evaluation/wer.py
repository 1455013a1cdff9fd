"""The word error rate of a manifest, through the real client and server."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import Progress

from melwire.async_client import AsyncClient
from melwire.batch import transcribe_batch
from melwire.errors import MelwireError
from melwire.results import Transcript
from melwire_lab.evaluation import scoring
from melwire_lab.evaluation.manifest import Recording


@dataclass(frozen=True)
class ScoredRecording:
    recording: Recording
    transcript: Transcript
    errors: int
    words: int


@dataclass(frozen=True)
class Score:
    files: Sequence[ScoredRecording]

    @property
    def errors(self) -> int:
        return sum(file.errors for file in self.files)

    @property
    def words(self) -> int:
        return sum(file.words for file in self.files)

    @property
    def rate(self) -> float:
        return self.errors / max(1, self.words)

    @property
    def interval(self) -> tuple[float, float]:
        return scoring.estimate_interval([file.errors for file in self.files], [file.words for file in self.files])

    def serialize_fields(self) -> dict[str, Any]:
        files = [
            {"file": str(file.recording.path), "text": file.transcript.text, "errors": file.errors, "words": file.words}
            for file in self.files
        ]
        return {"wer": self.rate, "interval": self.interval, "errors": self.errors, "words": self.words, "files": files}

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"WER {self.rate:.2%} (95% interval {low:.2%} to {high:.2%}), "
            f"{self.errors} errors in {self.words} words of {len(self.files)} files"
        )


def score_recordings(client: AsyncClient, recordings: Sequence[Recording], title: str = "Transcribing") -> Score:
    """A file that fails stops the run, since a score without it would mislead."""

    async def score_all(progress: Progress) -> Score:
        files: list[ScoredRecording] = []
        progress_task = progress.add_task(title, total=len(recordings))
        async with aclosing(transcribe_batch(client, [recording.path for recording in recordings])) as results:
            async for path, result in results:
                if isinstance(result, MelwireError):
                    raise type(result)(f"{path}: {result}")
                recording = recordings[len(files)]
                files.append(
                    ScoredRecording(
                        recording, result, *scoring.count_word_errors(recording.text, result.text, recording.language)
                    )
                )
                progress.advance(progress_task)
        return Score(files)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        return asyncio.run(score_all(progress))
