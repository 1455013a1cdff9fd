"""Prunes the feed-forward units whose activation is nearly constant for every input.

The mean activation of a pruned unit is folded into the bias of the next layer.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from melwire.arrays import Flags, Floats
from melwire_server.models.parakeet.loading.assets import ASSET_DIRECTORY, load_asset

PRUNING_ASSET = ASSET_DIRECTORY / "pruning.npz"
FEED_FORWARD_MODULES = ("feed_forward1", "feed_forward2")


@dataclass(frozen=True, kw_only=True, eq=False)
class Pruning:
    """Both arrays are (blocks, feed-forward modules of a block, units)."""

    is_kept: Flags
    mean_activations: Floats

    @classmethod
    def load_shipped(cls, weights_id: str, path: Path = PRUNING_ASSET) -> Self | None:
        arrays = load_asset(weights_id, path)
        return cls(is_kept=arrays["kept"], mean_activations=arrays["usual"].astype(np.float32)) if arrays else None

    def save_file(self, path: Path, weights_id: str) -> None:
        pruned_means = np.where(self.is_kept, 0, self.mean_activations).astype(np.float16)
        np.savez_compressed(path, weights_id=weights_id, kept=self.is_kept, usual=pruned_means)

    def apply(
        self, block_index: int, module_index: int, input_weights: Floats, output_weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Both matrices of a feed-forward module without the pruned units, and the output bias that replaces those."""
        is_kept = self.is_kept[block_index, module_index]
        bias = output_weights[:, ~is_kept] @ self.mean_activations[block_index, module_index][~is_kept]
        return input_weights[is_kept], output_weights[:, is_kept], bias
