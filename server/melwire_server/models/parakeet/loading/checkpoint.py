"""Finds a checkpoint, by Hugging Face name or as a directory."""

import hashlib
from pathlib import Path

from melwire.errors import ModelError
from melwire_server.defaults import DEFAULT_MODEL
from melwire_server.models.hub import download_snapshot, find_cached_snapshot

CONFIG_FILENAME = "config.json"
TOKENIZER_FILENAME = "tokenizer.json"
WEIGHTS_FILENAME = "model.safetensors"
REQUIRED_FILENAMES = (CONFIG_FILENAME, TOKENIZER_FILENAME, WEIGHTS_FILENAME)
# With the files that transformers needs, for tests and benchmarks. The weights go last: they mark a complete snapshot.
DOWNLOADED_FILENAMES = (
    CONFIG_FILENAME,
    TOKENIZER_FILENAME,
    "generation_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    WEIGHTS_FILENAME,
)

# The shipped feature adapters and assets were fitted to these weights, and are skipped with any others.
DEFAULT_REVISION = "541d1f99c6b0c3cd0b11a95167540bb8edefd82b"
DEFAULT_WEIGHTS_ID = "4c3dc5bbb9657966"

_HASHED_CHUNK_COUNT = 64
_HASHED_CHUNK_BYTES = 4096
_WEIGHTS_ID_DIGITS = 16


def resolve_model_directory(model: str) -> Path:
    """The directory that holds `model`. The network is used only for a name that is not in the hub's cache."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        if directory.is_absolute() or model.startswith("."):
            raise ModelError(f"model directory {model} does not exist")
        directory = _resolve_snapshot(model)
    if missing_filenames := [name for name in REQUIRED_FILENAMES if not (directory / name).is_file()]:
        raise ModelError(f"model {model} lacks {', '.join(missing_filenames)}")
    return directory


def compute_weights_id(model: str) -> str:
    """Sixteen hex digits that identify a set of weights. They hash samples of the file, so they prove no integrity."""
    path = resolve_model_directory(model) / WEIGHTS_FILENAME
    try:
        size_bytes = path.stat().st_size
        digest = hashlib.sha256(str(size_bytes).encode())
        with path.open("rb") as file:
            for chunk_index in range(_HASHED_CHUNK_COUNT):
                file.seek(size_bytes * chunk_index // _HASHED_CHUNK_COUNT)
                digest.update(file.read(_HASHED_CHUNK_BYTES))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()[:_WEIGHTS_ID_DIGITS]


def summarize_error(error: Exception) -> str:
    """The first line of a library's message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _resolve_snapshot(repository: str) -> Path:
    revision = DEFAULT_REVISION if repository == DEFAULT_MODEL else None
    if directory := find_cached_snapshot(repository, REQUIRED_FILENAMES, revision):
        return directory
    # A cache that was filled from the main branch may hold the pinned weights under another commit.
    directory = find_cached_snapshot(repository, REQUIRED_FILENAMES) if revision else None
    if directory and compute_weights_id(str(directory)) == DEFAULT_WEIGHTS_ID:
        return directory
    return download_snapshot(repository, DOWNLOADED_FILENAMES, revision)
