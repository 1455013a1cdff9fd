"""The FastConformer encoder. A batch is packed without padding, so each GEMM reads its weights once for all rows."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from melwire.arrays import Floats
from melwire_server.kernels.float_ops import Indices
from melwire_server.kernels.int8_gemm import multiply_int8
from melwire_server.models.base import InlineContext, WorkerContext
from melwire_server.models.parakeet.network.conformer import MODULE_NAMES, STAGE_COUNT, ConformerBlock, run_stage
from melwire_server.models.parakeet.network.subsampling import (
    MAX_FRAMES,
    MEL_CHANNELS,
    SUBSAMPLING_FACTOR,
    SubsamplingFilters,
    subsample_features,
)
from melwire_server.models.parakeet.network.weights import Weights

_MIN_PARALLEL_ROWS = 12  # with fewer, a stage is bound by the memory bandwidth for its weights


class Encoder:
    def __init__(self, weights: Weights) -> None:
        filters = (weights.get_array(f"subsampling.{name}") for name in SubsamplingFilters._fields)
        self._subsampling_filters = SubsamplingFilters(*filters)
        self._subsampling_projection = weights.get_linear("subsampling.out")
        layer_count = weights.config["encoder_config"]["num_hidden_layers"]
        self.blocks = [_load_block(weights, layer) for layer in range(layer_count)]

    def encode_batch(
        self,
        utterances: Sequence[Floats],
        after_block: Callable[[int, Floats, Indices], None] | None = None,
        worker: WorkerContext | None = None,
    ) -> tuple[Floats, Indices]:
        """Encode normalized features, each (frames, MEL_CHANNELS). Returns `hidden` and `bounds`.

        `hidden` is float32 (rows, hidden size), with one row per `SUBSAMPLING_FACTOR` frames. Utterance n has rows
        `bounds[n]:bounds[n + 1]`. `after_block(index, hidden, bounds)` runs after each block, and may modify `hidden`.
        If `worker` finds an idle worker, that one computes half of the rows, with bit-identical results.
        """
        worker = worker or InlineContext()
        for features in utterances:
            _validate_features(features)
        lengths = np.array([0, *map(len, utterances)], np.int64)
        bounds = np.cumsum(-(-lengths // SUBSAMPLING_FACTOR))
        features = np.ascontiguousarray(np.concatenate(utterances), np.float32)
        subsampled = subsample_features(features, np.cumsum(lengths), bounds, self._subsampling_filters)
        hidden = multiply_int8(subsampled, self._subsampling_projection)
        for block_index, block in enumerate(self.blocks):
            stage_input = hidden
            for stage in range(STAGE_COUNT):
                compute_rows = partial(run_stage, stage, block, hidden, bounds, stage_input)
                stage_input = _distribute_rows(compute_rows, len(hidden), worker)
            if after_block:
                after_block(block_index, hidden, bounds)
            worker.check_preemption()
        return hidden, bounds


def _distribute_rows(compute_rows: Callable[[int, int], Floats], row_count: int, worker: WorkerContext) -> Floats:
    """`compute_rows(0, row_count)`, with the second half on an idle worker if there is one."""
    if row_count >= _MIN_PARALLEL_ROWS:
        middle_row = row_count // 2
        if second_half := worker.submit_to_idle_worker(partial(compute_rows, middle_row, row_count)):
            return np.concatenate([compute_rows(0, middle_row), second_half.result()])
    return compute_rows(0, row_count)


def _load_block(weights: Weights, layer: int) -> ConformerBlock:
    return ConformerBlock(
        norms=weights.get_array(f"{layer}.norms"),
        input_projections=tuple(weights.get_linear(f"{layer}.{module}.in") for module in MODULE_NAMES),
        output_projections=tuple(weights.get_linear(f"{layer}.{module}.out") for module in MODULE_NAMES),
        query_biases=weights.get_array(f"{layer}.attention.query_biases"),
        positions=weights.get_array(f"{layer}.attention.positions"),
        depthwise_taps=weights.get_array(f"{layer}.convolution.taps"),
    )


def _validate_features(features: Floats) -> None:
    """The kernels check no bounds, and assume finite values."""
    if features.ndim != 2 or features.shape[1] != MEL_CHANNELS or not 1 <= len(features) <= MAX_FRAMES:
        raise ValueError(f"features must be 1 to {MAX_FRAMES} frames of {MEL_CHANNELS} values, not {features.shape}")
    if not np.isfinite(features).all():
        raise ValueError("features must be finite")
