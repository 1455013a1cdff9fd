"""Keeps converted models on disk. A directory with its final name is always complete."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from melwire.errors import ModelError
from melwire_server.models.parakeet.loading.checkpoint import summarize_error

LAYOUT_VERSION = 6  # increment it whenever the output of `conversion` changes, as it does with a new pruning table


def get_converted_model(checkpoint_directory: Path, weights_id: str, cache_directory: Path) -> Path:
    """The directory of the converted checkpoint. The first process to call this converts it, and the others wait."""
    directory = cache_directory / f"recogniser-{weights_id}-v{LAYOUT_VERSION}"  # existing caches have this spelling
    try:
        if not directory.is_dir():
            cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.with_suffix(".lock")):
                if not directory.is_dir():
                    _convert_atomically(checkpoint_directory, directory)
    except OSError as error:
        raise ModelError(f"cannot convert the model into {cache_directory}: {summarize_error(error)}") from error
    return directory


def _convert_atomically(checkpoint_directory: Path, output_directory: Path) -> None:
    from melwire_server.models.parakeet.loading.conversion import convert_checkpoint

    temporary_directory = output_directory.with_suffix(".draft")
    shutil.rmtree(temporary_directory, ignore_errors=True)  # left by a process that was killed
    temporary_directory.mkdir()
    try:
        convert_checkpoint(checkpoint_directory, temporary_directory)
        for path in temporary_directory.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # or a power failure could keep the rename and lose the contents
        temporary_directory.rename(output_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
