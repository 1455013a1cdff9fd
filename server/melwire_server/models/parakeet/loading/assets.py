"""The small tables that ship with the package. Each was fitted to one set of weights, and is invalid for others."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

ASSET_DIRECTORY = Path(__file__).parents[1] / "assets"


def load_asset(weights_id: str, path: Path) -> dict[str, NDArray[Any]] | None:
    """The arrays in `path`, or None if they were fitted to other weights."""
    with np.load(path) as arrays:
        return dict(arrays) if arrays["weights_id"] == weights_id else None


def log_skipped_assets(weights_id: str) -> None:
    """Call this at each start, since the pruning table is loaded only by the first."""
    for path in sorted(ASSET_DIRECTORY.glob("*.npz")):
        if load_asset(weights_id, path) is None:
            log_skipped_asset(path, weights_id)


def log_skipped_asset(path: Path, weights_id: str) -> None:
    log.warning("Skipping an asset that was fitted to other weights", extra={"asset": path, "weights_id": weights_id})
