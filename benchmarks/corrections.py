"""Word errors with each correction of `CorrectionConfig` switched off in turn, at es201108, on one core.

A switch that changes no text of a case gets no row.

Recordings go through the local backend in this process, without DTX. The network's results are cached by their input,
so a switch costs only the passes that it changes. Delete the cache after a change to the network, steering or search.
"""

import asyncio
import hashlib
import pickle
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import batched
from pathlib import Path
from typing import Annotated, Any

import jiwer
import numpy as np
import typer

from melwire import profiles
from melwire.arrays import FRAMES_PER_SECOND, Floats, Samples
from melwire.audio.reader import read_audio
from melwire.audio.resampler import round_to_samples
from melwire.results import Word
from melwire_lab.evaluation.manifest import read_manifest
from melwire_lab.evaluation.scoring import normalize_words
from melwire_server.backends import StreamInfo
from melwire_server.backends.local import LocalBackend
from melwire_server.models.base import InlineContext, Model, Segment, WorkerContext
from melwire_server.models.parakeet.corrections import DEFAULT_CORRECTIONS, CorrectionConfig
from melwire_server.models.parakeet.feature_adapter import FeatureAdapter, load_adapters
from melwire_server.models.parakeet.model import ParakeetModel
from melwire_server.models.parakeet.recognizer import Recognizer
from melwire_server.models.parakeet.utterance import RecognitionResult, Utterance
from melwire_server.settings import Settings

READ_SETS = ("librispeech-clean", "librispeech-other", "commonvoice-en", "commonvoice-multi", "accented")
CONFIGS = {"all on": DEFAULT_CORRECTIONS} | {
    switch.name: replace(DEFAULT_CORRECTIONS, **{switch.name: False}) for switch in fields(CorrectionConfig)
}
BATCH_SIZE = 16
JOINED_CLIP_COUNT = 5
NOISE_SNR_DB = 5
PRE_ROLL_SECONDS = 0.4
FRAGMENT_SECONDS_RANGE = (0.8, 2.6)
PREFIX_SECONDS_RANGE = (0.3, 1.5)  # after the start of the first word


@dataclass(frozen=True, kw_only=True, eq=False)
class Clip:
    samples: Samples
    rate: int
    reference: str
    language: str

    def encode_payload(self) -> tuple[profiles.Profile, bytes]:
        profile = profiles.shipped("es201108", self.rate)
        frames = profile.create_front_end().push(self.samples)
        return profile, profile.encode(frames[: len(frames) - len(frames) % profile.block_frames])


@dataclass(frozen=True, kw_only=True)
class Case:
    load_clips: Callable[[], list[Clip]]
    mode: str = "file"  # or live, or partial
    hints_language: bool = False


class CachingRecognizer(Recognizer):
    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path
        self._results: dict[Any, RecognitionResult] = {}
        if cache_path.exists():
            self._results = pickle.loads(cache_path.read_bytes())
        self.frame_count = 0  # requested, whether cached or not
        super().__init__()

    def save_cache(self) -> None:
        self._cache_path.write_bytes(pickle.dumps(self._results))

    def recognize_batch(
        self,
        utterances: Sequence[Utterance],
        worker: WorkerContext | None = None,
        *,
        corrections: CorrectionConfig = DEFAULT_CORRECTIONS,
    ) -> list[RecognitionResult]:
        self.frame_count += sum(len(utterance.features) for utterance in utterances)
        keys = [self._compute_key(utterance, corrections) for utterance in utterances]
        misses = {key: utterance for key, utterance in zip(keys, utterances, strict=True) if key not in self._results}
        results = super().recognize_batch(list(misses.values()), worker, corrections=corrections)
        self._results.update(zip(misses, results, strict=True))
        return [self._results[key] for key in keys]

    def _compute_key(self, utterance: Utterance, corrections: CorrectionConfig) -> tuple[Any, ...]:
        input_key = (hashlib.sha256(utterance.features.tobytes()).digest(), utterance.language)
        steered_result = self._results.get((*input_key, True, True))
        if steered_result and not steered_result.is_steered:
            return (*input_key, True, True)
        return (*input_key, corrections.steer_language or not utterance.language, corrections.steer_emission)


def memoize_adapter(adapter: FeatureAdapter) -> FeatureAdapter:
    features: dict[bytes, Floats] = {}

    def compute_features(frames: Floats) -> Floats:
        if (key := frames.tobytes()) not in features:
            features[key] = adapter(frames)
        return features[key]

    return compute_features


class WordCollector:
    """The `Results` of one stream."""

    def __init__(self) -> None:
        self.words: list[Word] = []
        self.finished = asyncio.get_running_loop().create_future()

    def commit(self, _done_until: int, _resume_from: int, words: Sequence[Word] = (), *_: Any, **__: Any) -> None:
        self.words += words

    def waiting(self, _is_waiting: bool) -> None:
        pass

    def done(self) -> None:
        self.finished.set_result(self.words)

    def fail(self, error: Exception) -> None:
        self.finished.set_exception(error)


async def transcribe_streams(model: Model, streams: Sequence[tuple[StreamInfo, bytes]]) -> list[list[Word]]:
    class PreloadedBackend(LocalBackend):
        def load_model(self) -> Model:
            return model

    async def transcribe_stream(stream: StreamInfo, payload: bytes) -> list[Word]:
        collector = WordCollector()
        session = backend.open(stream, collector)
        session.frames(0, payload)
        session.gap(stream.profile.count_frames(payload))
        session.end()
        try:
            return await collector.finished
        finally:
            session.close()

    backend = PreloadedBackend(Settings(workers=1))
    await backend.start()
    try:
        transcripts = []
        for batch in batched(streams, BATCH_SIZE, strict=False):
            transcripts += await asyncio.gather(*(transcribe_stream(*item) for item in batch))
        return transcripts
    finally:
        await backend.stop()


def transcribe_partials(model: Model, streams: Sequence[tuple[StreamInfo, bytes]]) -> Iterator[str]:
    for batch in batched(streams, BATCH_SIZE, strict=False):
        segments = [
            Segment(profile=stream.profile, start_frame=0, frames=stream.profile.decode(payload), is_partial=True)
            for stream, payload in batch
        ]
        for segment, result in zip(segments, model.recognize_batch(segments, InlineContext()), strict=True):
            words = model.filter_words(result.words, speech_end_frame=segment.frame_count, ends_talkspurt=False)
            yield " ".join(word.text for word in words)


def build_streams(clips: Sequence[Clip], case: Case) -> list[tuple[StreamInfo, bytes]]:
    streams = []
    for clip in clips:
        profile, payload = clip.encode_payload()
        language = clip.language if case.hints_language else ""
        stream = StreamInfo(profile=profile, live=case.mode == "live", partials=False, language=language)
        streams.append((stream, payload))
    return streams


def score_hypothesis(clip: Clip, hypothesis: str) -> Counter[str]:
    """`wrong` counts substitutions and insertions, and `endings` a last character other than the reference's."""
    reference_words = normalize_words(clip.reference, clip.language)
    hypothesis_words = normalize_words(hypothesis, clip.language)
    counts = Counter(words=len(reference_words), wrong=len(hypothesis_words))
    counts["errors"] = len(reference_words) + len(hypothesis_words)
    if reference_words and hypothesis_words:
        alignment = jiwer.process_words(" ".join(reference_words), " ".join(hypothesis_words))
        counts["wrong"] = alignment.substitutions + alignment.insertions
        counts["errors"] = counts["wrong"] + alignment.deletions
    counts["endings"] = int(clip.reference.endswith((".", "?", "!")) and hypothesis[-1:] != clip.reference[-1])
    return counts


class Benchmark:
    def __init__(self, speech_directory: Path, cache_path: Path) -> None:
        self._speech_directory = speech_directory
        self._recognizer = CachingRecognizer(cache_path)
        self._adapters = load_adapters((), self._recognizer.weights_id)

    def load_set(self, name: str, stride: int = 1) -> list[Clip]:
        rate = 8000 if name.endswith("-8k") else 16000
        directory = self._speech_directory / (name if name == "noise" else f"dev/{name}")
        clips = []
        for recording in read_manifest(directory / f"{name}.tsv")[::stride]:
            reference = "" if name == "noise" else recording.text  # the text of a noise clip is its class
            samples = read_audio(recording.path, rate)
            clips.append(Clip(samples=samples, rate=rate, reference=reference, language=recording.language))
        return clips

    def join_clips(self, name: str, stride: int) -> list[Clip]:
        """Recordings with changes of speaker."""
        return [
            replace(
                group[0],
                samples=np.concatenate([clip.samples for clip in group]),
                reference=" ".join(clip.reference for clip in group),
            )
            for group in batched(self.load_set(name, stride), JOINED_CLIP_COUNT, strict=False)
        ]

    def add_noise(self, name: str, stride: int) -> list[Clip]:
        generator = random.Random(0)
        noise_clips = self.load_set("noise")
        clips = []
        for clip in self.load_set(name, stride):
            noise = np.resize(generator.choice(noise_clips).samples, len(clip.samples)).astype(np.float32)
            mixed = clip.samples + noise * (clip.samples.std() / max(noise.std(), 1) / 10 ** (NOISE_SNR_DB / 20))
            clips.append(replace(clip, samples=round_to_samples(mixed * min(1, 32767 / np.abs(mixed).max()))))
        return clips

    def extract_excerpts(self, name: str, *, as_prefixes: bool = False) -> list[Clip]:
        """A random excerpt of each recording. Its reference is model-labelled: the words of the whole recording's
        hypothesis within it.
        """
        generator = random.Random(0)
        clips = self.load_set(name)
        model = ParakeetModel(self._recognizer, self._adapters)
        transcripts = asyncio.run(transcribe_streams(model, build_streams(clips, Case(load_clips=list))))
        excerpts = []
        for clip, words in zip(clips, transcripts, strict=True):
            if not words:
                continue
            if as_prefixes:
                start = max(0, words[0].start - PRE_ROLL_SECONDS)
                end = words[0].start + generator.uniform(*PREFIX_SECONDS_RANGE)
            else:
                duration = generator.uniform(*FRAGMENT_SECONDS_RANGE)
                start = generator.uniform(words[0].start, max(words[0].start, words[-1].end - duration))
                end = start + duration
            reference = " ".join(word.word for word in words if start <= (word.start + word.end) / 2 < end)
            samples = clip.samples[round(start * clip.rate) : round(end * clip.rate)]
            excerpts.append(replace(clip, samples=samples, reference=reference.rstrip(".?!")))
        return excerpts

    def list_cases(self) -> dict[str, Case]:
        def create_case(name: str, stride: int = 1, **options: Any) -> Case:
            return Case(load_clips=lambda: self.load_set(name, stride), **options)

        return {
            "commands-en": create_case("commands-en"),
            "bank-turns-8k": create_case("bank-turns-8k"),
            "digits-8k": create_case("digits-8k", 3),
            "non-speech": create_case("non-speech"),
            "noise": create_case("noise", 2),
            "meetings": create_case("meetings"),
            "meetings, live": create_case("meetings", mode="live"),
            "accented, live": create_case("accented", mode="live"),
            "fragments": Case(load_clips=lambda: self.extract_excerpts("commonvoice-en")),
            "partials": Case(
                load_clips=lambda: self.extract_excerpts("commonvoice-en", as_prefixes=True), mode="partial"
            ),
            "hinted fragments": Case(
                load_clips=lambda: self.extract_excerpts("commonvoice-multi"), hints_language=True
            ),
            "noisy speech": Case(load_clips=lambda: self.add_noise("commonvoice-en", 1)),
            "joined speakers": Case(load_clips=lambda: self.join_clips("commonvoice-multi", 2)),
            **{name: create_case(name) for name in reversed(READ_SETS)},
        }

    def measure_case(self, name: str, case: Case) -> None:
        clips = case.load_clips()
        streams = build_streams(clips, case)
        adapters = {profile: memoize_adapter(adapter) for profile, adapter in self._adapters.items()}
        baseline_texts: list[str] = []
        for switch, corrections in CONFIGS.items():
            model = ParakeetModel(self._recognizer, adapters, corrections)
            self._recognizer.frame_count = 0
            if case.mode == "partial":
                texts = list(transcribe_partials(model, streams))
            else:
                transcripts = asyncio.run(transcribe_streams(model, streams))
                texts = [" ".join(word.word for word in words) for words in transcripts]
            self._recognizer.save_cache()
            baseline_texts = baseline_texts or texts
            changed_count = sum(text != baseline for text, baseline in zip(texts, baseline_texts, strict=True))
            if corrections != DEFAULT_CORRECTIONS and not changed_count:
                continue
            totals = sum(map(score_hypothesis, clips, texts, strict=True), Counter())
            counts = [totals[key] for key in ("words", "errors", "wrong", "endings")]
            seconds = self._recognizer.frame_count // FRAMES_PER_SECOND
            print_row([name, switch, f"{changed_count} of {len(clips)}", *counts, seconds])


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(
    speech_directory: Annotated[Path, typer.Argument(help="The directory that holds dev/ and noise/.")],
    cache_path: Annotated[Path, typer.Option("--cache", help="A file that keeps the network's results.")],
    only: Annotated[str, typer.Option(help="Measure only the cases whose name contains this.")] = "",
) -> None:
    benchmark = Benchmark(speech_directory, cache_path)
    header = ["Case", "Switched off", "Texts changed", "Words", "Errors", "Wrong words", "Endings", "Seconds decoded"]
    print_row(header)
    print_row(["---"] * len(header))
    for name, case in benchmark.list_cases().items():
        if only in name:
            benchmark.measure_case(name, case)


if __name__ == "__main__":
    typer.run(main)
