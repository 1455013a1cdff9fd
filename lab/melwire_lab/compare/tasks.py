"""A classification task: labeled clips at one sample rate, each with its speaker or source."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melwire.arrays import FRAMES_PER_SECOND, Samples
from melwire.audio.reader import AudioFile
from melwire.audio.resampler import resample_audio
from melwire.errors import AudioError, UsageError
from melwire_lab.compare.band_coverage import CumulativeSpectrum
from melwire_lab.compare.plan import MIN_RATE_HZ, TaskPlan
from melwire_lab.evaluation.manifest import Recording, read_manifest

Indices = NDArray[np.int64]

LABEL_COLUMNS = ("label", "class", "text")
SOURCE_COLUMNS = ("speaker", "source")
DEFAULT_MAX_CLIP_SECONDS = 30.0
MIN_CLIP_SECONDS = 0.05  # shorter clips are zero-padded, so that every candidate produces a frame
MIN_RECOMMENDED_SOURCES = 5


class LabeledFile(NamedTuple):
    path: Path
    label: str
    source: str  # empty if unknown


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    name: str
    rate: int
    clips: Sequence[Samples]
    classes: Sequence[str]
    labels: Indices  # (clips,), into `classes`
    sources: Indices  # (clips,), from 0 to `source_count` - 1
    cumulative_spectra: Sequence[CumulativeSpectrum] = ()  # of the files, before resampling
    warnings: Sequence[str] = ()

    @cached_property
    def clip_seconds(self) -> NDArray[np.float64]:
        return np.array([len(clip) / self.rate for clip in self.clips])

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([self.rate, *map(_hash_clip, self.clips)]).encode()).hexdigest()

    @property
    def source_count(self) -> int:
        return int(self.sources.max() + 1)

    @property
    def chance_accuracy(self) -> float:
        """The accuracy of always predicting the majority class."""
        return float(np.bincount(self.labels).max() / len(self.labels))


def load_task(plan: TaskPlan, track_progress: Callable[[Sequence[LabeledFile]], Iterable[LabeledFile]] = iter) -> Task:
    files = _select_files(_list_directory_files(plan) if plan.source.is_dir() else _list_manifest_files(plan), plan)
    classes, labels = np.unique([file.label for file in files], return_inverse=True)
    if len(classes) < 2:
        raise UsageError(f"{plan.source} has only the class {files[0].label!r}, and a task needs two or more")
    if len(classes) > len(files) / 2:
        raise UsageError(
            f"{plan.source} has {len(classes)} classes in {len(files)} clips, too few of each to train and test: "
            "add clips, or name the class column with --label"
        )
    max_seconds = plan.seconds or DEFAULT_MAX_CLIP_SECONDS
    audio = [_read_clip(file.path, max_seconds) for file in track_progress(files)]
    file_rates = sorted({file_rate for _, file_rate in audio})
    # Round up, so that the frame shift is a whole number of samples.
    rate = -(-max(plan.rate or file_rates[-1], MIN_RATE_HZ) // FRAMES_PER_SECOND) * FRAMES_PER_SECOND
    clips = [resample_audio(samples, file_rate, rate) for samples, file_rate in audio]
    source_keys = [file.source.casefold() or _hash_clip(clip) for file, clip in zip(files, clips, strict=True)]
    unique_sources, sources = np.unique(source_keys, return_inverse=True)

    warnings = []
    if sourceless_count := sum(not file.source for file in files):
        warnings.append(
            f"{sourceless_count} of the clips have no speaker or source, so they are split by file, and accuracy may "
            "be overestimated: add a `speaker` column, or use directories named CLASS/SOURCE/"
        )
    if len(file_rates) > 1:
        warnings.append(
            f"the files have rates from {file_rates[0]} to {file_rates[-1]} Hz, which can leak the class: "
            f"--rate {max(file_rates[0], MIN_RATE_HZ)} prevents that"
        )
    truncated_count = sum(len(samples) == round(max_seconds * file_rate) for samples, file_rate in audio)
    if truncated_count and not plan.seconds:
        warnings.append(f"only the first {max_seconds:g} s of {truncated_count} clips are used: --seconds sets that")
    if len({name.casefold() for name in classes}) < len(classes):
        warnings.append("some classes differ only in letter case, and count as different classes")
    if len(unique_sources) < MIN_RECOMMENDED_SOURCES:
        warnings.append(
            f"results from {len(unique_sources)} speakers or sources may not generalize, whatever the intervals show"
        )
    return Task(
        name=plan.title,
        rate=rate,
        clips=clips,
        classes=classes.tolist(),
        labels=labels,
        sources=sources,
        cumulative_spectra=[CumulativeSpectrum.from_samples(samples, file_rate) for samples, file_rate in audio],
        warnings=warnings,
    )


def _hash_clip(clip: Samples) -> str:
    return hashlib.sha256(clip.tobytes()).hexdigest()


def _list_directory_files(plan: TaskPlan) -> list[LabeledFile]:
    """From the layout CLASS/SOURCE/clip or CLASS/clip."""
    if plan.label or plan.split_by not in ("", "path"):
        raise UsageError(f"--label and --split-by name the columns of a manifest, and {plan.source} is a directory")
    files = []
    for recording in read_manifest(plan.source):
        *directories, _ = recording.path.relative_to(plan.source).parts
        if not directories:
            raise UsageError(
                f"{recording.path} is in no class directory: use a directory for each class, or name a manifest"
            )
        source = directories[1] if len(directories) > 1 and not plan.split_by else ""
        files.append(LabeledFile(recording.path, directories[0], source))
    return files


def _list_manifest_files(plan: TaskPlan) -> list[LabeledFile]:
    recordings = read_manifest(plan.source, required_columns=tuple(filter(None, (plan.label, plan.split_by))))
    label_column = plan.label or _find_nonempty_column(recordings, LABEL_COLUMNS)
    if not label_column:
        raise UsageError(f"{plan.source} has no classes in a column called label, class or text: name one with --label")
    source_column = plan.split_by or _find_nonempty_column(
        recordings, [column for column in SOURCE_COLUMNS if column != label_column]
    )
    required_columns = (source_column,) if plan.classes else (label_column, source_column)
    for recording in recordings:
        for column in filter(None, required_columns):
            if not recording.columns[column]:
                raise UsageError(f"{plan.source}: the row for {recording.columns['path']!r} has no {column}")
    # Sorted by path, so that the order of the rows does not affect the results.
    files = sorted(
        {
            LabeledFile(row.path, row.columns[label_column], row.columns[source_column] if source_column else "")
            for row in recordings
        }
    )
    path, count = Counter(file.path for file in files).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{plan.source} lists {path.name!r} more than once, with different classes or sources")
    return files


def _find_nonempty_column(recordings: Sequence[Recording], columns: Sequence[str]) -> str:
    """The first of `columns` that has a value in any row, or else an empty string."""
    return next((column for column in columns if any(row.columns.get(column) for row in recordings)), "")


def _select_files(files: list[LabeledFile], plan: TaskPlan) -> list[LabeledFile]:
    """Keep `plan.classes`, and `plan.per_class` files of each, taken round-robin from the sources."""
    if missing_classes := set(plan.classes) - {file.label for file in files}:
        raise UsageError(f"{plan.source} has no class {min(missing_classes)!r}")
    numbered_by_class: dict[str, list[tuple[int, LabeledFile]]] = defaultdict(list)
    file_counts: Counter[tuple[str, str]] = Counter()
    for file in files:
        if not plan.classes or file.label in plan.classes:
            file_counts[file.label, file.source] += 1
            numbered_by_class[file.label].append((file_counts[file.label, file.source], file))
    return sorted(file for numbered in numbered_by_class.values() for _, file in sorted(numbered)[: plan.per_class])


def _read_clip(path: Path, max_seconds: float) -> tuple[Samples, int]:
    """The first `max_seconds` of the file, and its sample rate."""
    try:
        with AudioFile(path) as file:
            samples = np.zeros(0, np.int16)
            max_samples = round(max_seconds * file.rate)
            for chunk in file.iter_chunks(file.rate):
                samples = np.concatenate([samples, chunk])[:max_samples]
                if len(samples) == max_samples:
                    break
        if not len(samples):
            raise AudioError("the file holds no audio")
    except AudioError as error:
        raise AudioError(f"{path}: {error}") from error
    return np.pad(samples, (0, max(0, round(MIN_CLIP_SECONDS * file.rate) - len(samples)))), file.rate
