"""The recognition models of the local backend. `base` defines their interface."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from melwire_server.models.base import Model

# Named by string, so that importing the interface imports no model and no kernel.
MODEL_LOADER = "melwire_server.models.parakeet.model:ParakeetModel.from_checkpoint"


def load_model(name: str, cache_directory: Path | None, table_paths: Sequence[Path]) -> Model:
    """Load the Hugging Face model or directory `name`. This blocks, and may download and convert the weights."""
    model: Model = resolve_name(MODEL_LOADER)(name, cache_directory, table_paths)
    return model
