"""The gain from phrase and language hints, and the calibration of confidence, through the real client and server."""

import asyncio
import collections
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import jiwer
import numpy as np
import typer

from melwire import AsyncClient, Transcript, Word
from melwire.embedded_server import start_embedded_server
from melwire.streaming.settings import ClientOptions
from melwire_lab.evaluation.manifest import Recording, read_manifest
from melwire_lab.evaluation.scoring import count_word_errors, normalize_words

CONCURRENT_STREAMS = 16
DISTRACTOR_COUNTS = (0, 10, 950)  # with 0, nothing is hinted
MIN_DISTRACTOR_LETTERS = 4
MIN_RARE_WORD_LETTERS = 5
CONFIDENCE_BIN_EDGES = (0, 0.5, 0.8, 0.95, 0.99)

app = typer.Typer(help=__doc__, add_completion=False)


def read_recordings(manifests: Sequence[Path]) -> list[Recording]:
    return [recording for path in manifests for recording in read_manifest(path, required_columns=("text",))]


def transcribe_recordings(recordings: Sequence[Recording], options: Sequence[ClientOptions]) -> list[Transcript]:
    """Each recording with its own client options."""
    slots = asyncio.Semaphore(CONCURRENT_STREAMS)

    async def transcribe_recording(recording: Recording, client_options: ClientOptions) -> Transcript:
        async with slots:
            client = AsyncClient(server.urls["websocket"], api_key=server.api_key, **client_options)
            return await client.transcribe(recording.path)

    async def transcribe_concurrently() -> list[Transcript]:
        return await asyncio.gather(*map(transcribe_recording, recordings, options, strict=True))

    with start_embedded_server() as server:
        return asyncio.run(transcribe_concurrently())


def format_error_count(recordings: Sequence[Recording], transcripts: Sequence[Transcript]) -> str:
    counts = [
        count_word_errors(recording.text, transcript.text, recording.language)
        for recording, transcript in zip(recordings, transcripts, strict=True)
    ]
    error_count, word_count = np.sum(counts, axis=0)
    return f"{error_count} errors in {word_count} words"


def count_common_words(first_sets: Sequence[set[str]], second_sets: Sequence[set[str]]) -> int:
    return sum(len(first & second) for first, second in zip(first_sets, second_sets, strict=True))


@app.command("phrases")
def measure_phrase_hints(
    manifests: list[Path], known: Annotated[Path, typer.Option(help="A manifest of other speech.")]
) -> None:
    """Hint the words that --known never has, among distractors: words that it has once."""
    recordings = read_recordings(manifests)
    generator = random.Random(0)
    known_texts = (recording.text for recording in read_recordings([known]) if recording.language == "en")
    known_counts = collections.Counter(word for text in known_texts for word in normalize_words(text))
    distractor_pool = [
        word
        for word, count in known_counts.items()
        if count == 1 and len(word) >= MIN_DISTRACTOR_LETTERS and word.isalpha()
    ]
    references = [set(normalize_words(recording.text)) for recording in recordings]
    rare_words = [
        {word for word in words if len(word) >= MIN_RARE_WORD_LETTERS and word.isalpha() and word not in known_counts}
        for words in references
    ]
    for distractor_count in DISTRACTOR_COUNTS:
        distractors = [set(generator.sample(distractor_pool, distractor_count)) - words for words in references]
        hints = [
            sorted(map(str.title, targets | non_targets)) if distractor_count else []
            for targets, non_targets in zip(rare_words, distractors, strict=True)
        ]
        transcripts = transcribe_recordings(recordings, [{"phrases": phrases} for phrases in hints])
        hypotheses = [set(normalize_words(transcript.text)) for transcript in transcripts]
        print(
            f"hints and {distractor_count} distractors:" if distractor_count else "no hints:",
            f"{count_common_words(hypotheses, rare_words)} of {sum(map(len, rare_words))} rare words,",
            f"{count_common_words(hypotheses, distractors)} distractors emitted,",
            format_error_count(recordings, transcripts),
        )


@app.command("languages")
def measure_language_hints(manifests: list[Path]) -> None:
    """Each manifest without and with the language hint."""
    for path in manifests:
        recordings = read_recordings([path])
        for is_hinted in (False, True):
            languages = [recording.language if is_hinted else "" for recording in recordings]
            transcripts = transcribe_recordings(recordings, [{"language": language} for language in languages])
            print(f"{path.stem}, {'hint' if is_hinted else 'no hint'}: {format_error_count(recordings, transcripts)}")


def mark_correct_words(recording: Recording, words: Sequence[Word]) -> list[bool]:
    """Whether each word aligns with an equal word of the reference."""
    reference = normalize_words(recording.text, recording.language)
    is_correct = [True] * len(words)
    tokens = [
        (index, token) for index, word in enumerate(words) for token in normalize_words(word.word, recording.language)
    ]
    # The words of a number are normalized together, so a match of the whole text overrides the word-level alignment.
    if tokens and normalize_words(" ".join(word.word for word in words), recording.language) != reference:
        for chunk in jiwer.process_words(" ".join(reference), " ".join(token for _, token in tokens)).alignments[0]:
            for index, _ in tokens[chunk.hyp_start_idx : chunk.hyp_end_idx]:
                is_correct[index] &= chunk.type == "equal"
    return is_correct


@app.command("confidence")
def measure_calibration(manifests: list[Path]) -> None:
    """The accuracy of the words in each confidence bin."""
    recordings = read_recordings(manifests)
    hypotheses = [transcript.words for transcript in transcribe_recordings(recordings, [{}] * len(recordings))]
    confidences = np.array([word.confidence for words in hypotheses for word in words])
    marks = map(mark_correct_words, recordings, hypotheses, strict=True)
    is_correct = np.array([mark for word_marks in marks for mark in word_marks])
    bin_indices = np.digitize(confidences, CONFIDENCE_BIN_EDGES) - 1
    for bin_index in np.unique(bin_indices):
        in_bin = bin_indices == bin_index
        print(
            f"from {CONFIDENCE_BIN_EDGES[bin_index]}: {in_bin.sum()} words,",
            f"mean confidence {confidences[in_bin].mean():.3f}, accuracy {is_correct[in_bin].mean():.3f}",
        )
    print(f"area under the ROC curve: {np.mean(confidences[is_correct, None] > confidences[~is_correct]):.3f}")


if __name__ == "__main__":
    app()
