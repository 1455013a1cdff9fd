"""Finds the recordings in a directory."""

from collections.abc import Callable
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    ".wav .flac .mp3 .ogg .oga .opus .m4a .mp4 .webm .mka .mkv .mov .aac .aif .aiff .au .caf .amr .wma .sph".split()  # noqa: SIM905
)


def has_audio_suffix(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def find_audio_files(directory: Path, is_recording: Callable[[Path], bool] = has_audio_suffix) -> list[Path]:
    """Search `directory` recursively, skipping hidden files and directories. The result is sorted."""
    return sorted(
        path
        for path in directory.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and path.is_file()
        and is_recording(path)
    )
