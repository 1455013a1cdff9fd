"""Writes the results of `melwire transcribe` to standard output or to a directory."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from melwire.cli.inputs import InputFile
from melwire.errors import MelwireError, UsageError
from melwire.formats.transcript import SUBTITLE_FORMATTERS, TEXT_FORMATTERS, serialize_transcript
from melwire.results import WARNINGS, Transcript


def print_diagnostic(message: str) -> None:
    print(f"melwire: {message}", file=sys.stderr)


def print_warnings(path: Path, warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_diagnostic(f"{path}: {WARNINGS.get(warning, warning)}")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Write to a temporary file, which replaces `path` only if the block succeeds."""
    temporary_path = path.with_name(f".melwire-{token_hex(4)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _assign_output_paths(inputs: Sequence[InputFile], output_directory: Path, suffix: str) -> dict[Path, Path]:
    """talk.wav gives talk.srt, or talk.wav.srt if there is also a talk.mp3. Some file systems ignore case."""
    relative_paths = dict(inputs)
    stem_counts = Counter(str(path.with_suffix("")).casefold() for path in relative_paths.values())
    inputs_by_used_path = {str(path.resolve()).casefold(): path for path in relative_paths}
    output_paths = {}
    for path, relative_path in relative_paths.items():
        stem = relative_path.with_suffix("")
        is_stem_unique = stem_counts[str(stem).casefold()] == 1
        output_paths[path] = output_directory / f"{stem if is_stem_unique else relative_path}{suffix}"
        key = str(output_paths[path].resolve()).casefold()
        if key in inputs_by_used_path:
            raise UsageError(
                f"{path} and {inputs_by_used_path[key]} both need {output_paths[path]}: "
                "pass their common directory, or transcribe them separately"
            )
        inputs_by_used_path[key] = path
    return output_paths


class ResultWriter:
    """Writes to standard output or, with an `output_directory`, to one file per input."""

    def __init__(
        self, inputs: Sequence[InputFile], output_format: str, output_directory: Path | None, *, overwrite: bool = False
    ) -> None:
        self.has_failures = False
        self._format = output_format
        self._overwrite = overwrite
        self._is_outage_reported = False
        self._output_paths: dict[Path, Path] = {}
        if output_directory:
            suffix = ".txt" if output_format == "text" else f".{output_format}"
            self._output_paths = _assign_output_paths(inputs, output_directory, suffix)
            output_directory.mkdir(parents=True, exist_ok=True)
        elif sys.stdout is None:
            raise UsageError("standard output is closed: redirect it, or pass --output-dir")
        elif len(inputs) > 1 and output_format in SUBTITLE_FORMATTERS:
            print_diagnostic("the subtitles of these files are concatenated: --output-dir writes a file for each")

    def write_transcript(self, path: Path, transcript: Transcript) -> None:
        print_warnings(path, transcript.warnings)
        if self._format == "json":
            text = json.dumps({"file": str(path), **serialize_transcript(transcript)}) + "\n"
        else:
            text = TEXT_FORMATTERS[self._format](transcript)
        if not (output_path := self._output_paths.get(path)):
            print(text, end="", flush=True)
            return
        try:
            self._write_file(output_path, text.encode())
        except UsageError as error:
            self.report_failure(path, error)
        except OSError as error:
            self.report_failure(path, UsageError(f"cannot write {output_path}: {error.strerror}"))

    def _write_file(self, output_path: Path, content: bytes) -> None:
        if output_path.is_file() and not self._overwrite:
            if output_path.read_bytes() == content:
                return
            raise UsageError(f"{output_path} exists with different content: pass --overwrite to replace it")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(output_path) as file:
            file.write(content)

    def report_failure(self, path: Path, error: MelwireError, *, is_outage: bool = False) -> None:
        self.has_failures = True
        cause = "the directory contains no recordings" if path.is_dir() and not is_outage else str(error)
        if not (is_outage and self._is_outage_reported):
            print_diagnostic(cause if is_outage else f"{path}: {cause}")
        self._is_outage_reported |= is_outage
        if self._format == "json":
            print(json.dumps({"file": str(path), "error": cause}), flush=True)
