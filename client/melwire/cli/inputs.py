"""Resolves the file arguments of a command."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from melwire.audio.discovery import find_audio_files
from melwire.errors import AudioError, UsageError

STANDARD_INPUT = Path("-")


class InputFile(NamedTuple):
    path: Path
    relative_path: Path  # below the directory argument in which it was found


def resolve_source(path: Path) -> Path | BinaryIO:
    if path != STANDARD_INPUT:
        return path
    if sys.stdin is None or sys.stdin.isatty():
        raise AudioError("standard input is a terminal or closed: pipe a file to it")
    return sys.stdin.buffer


def find_inputs(arguments: Iterable[Path]) -> list[InputFile]:
    """Expand directories. One with no recordings stays in the list, so that its error is reported in order."""
    inputs = []
    for argument in arguments:
        paths = []
        if argument.is_dir():
            from melwire.recordings import is_recording

            paths = find_audio_files(argument, is_recording)
        name = "stdin" if argument == STANDARD_INPUT else argument.name or "-"
        inputs += [InputFile(path, path.relative_to(argument)) for path in paths] or [InputFile(argument, Path(name))]
    if sum(path == STANDARD_INPUT for path, _ in inputs) > 1:
        raise UsageError("standard input ('-') can be given only once")
    return inputs
