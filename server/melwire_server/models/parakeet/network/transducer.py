"""The prediction and joint networks of the token-and-duration transducer (TDT)."""

from collections.abc import Sequence

import numpy as np

from melwire.arrays import Floats
from melwire.simd.jit import compile_kernel
from melwire.simd.vector import LANES, Index, Pointer, compile_intrinsic
from melwire_server.kernels.float_ops import (
    MASKED_LOGIT,
    Indices,
    add_rows,
    allocate_aligned,
    apply_relu,
    compute_softmax_terms,
    copy_row,
    multiply_sigmoid,
    tanh,
)
from melwire_server.kernels.int8_gemm import Linear, multiply_int8
from melwire_server.kernels.quantization import allocate_quantized_rows, quantize_row, quantize_rows
from melwire_server.models.parakeet.network.weights import Weights

_LSTM_GATES = 4


class Transducer:
    """A state is float32 (2 * layers + 1, width): each LSTM layer's hidden and cell state, then the prediction."""

    def __init__(self, weights: Weights) -> None:
        self.blank_id: int = weights.config["blank_token_id"]
        self.max_tokens_per_frame: int = weights.config["max_symbols_per_step"]
        self._vocabulary_size: int = weights.config["vocab_size"]
        self._durations = np.array(weights.config["durations"], np.int64)
        self._embedding = weights.get_array("embedding")
        layer_count = weights.config["num_decoder_layers"]
        self._lstm_layers = tuple(weights.get_linear(f"lstm{layer}") for layer in range(layer_count))
        self._prediction_projection = weights.get_linear("prediction")
        self._encoder_projection = weights.get_linear("projection")
        self._joint_head = weights.get_linear("joint")
        zero_state = np.zeros((2 * layer_count + 1, self._embedding.shape[1]), np.float32)
        self.initial_state: Floats = self.advance_states([zero_state], [self.blank_id])[0]

    def project_frames(self, encoded: Floats) -> Floats:
        """Project encoder frames, (frames, hidden size), to the joint network's input, (frames, width)."""
        return multiply_int8(quantize_rows(encoded), self._encoder_projection)

    def advance_states(self, states: Sequence[Floats], tokens: Sequence[int]) -> Floats:
        """Run the prediction network on one token per state. Returns the new states, stacked."""
        new_states = np.array(states)
        _run_prediction_network(new_states, self._embedding[tokens], self._lstm_layers, self._prediction_projection)
        return new_states

    def score_tokens(self, states: Sequence[Floats], frames: Sequence[Floats]) -> tuple[Floats, list[int]]:
        """Run the joint network on pairs of a state and a projected frame.

        Returns the tokens' log probabilities, (pairs, vocabulary size), and each pair's most likely duration, in
        encoder frames.
        """
        predictions = np.array([state[-1] for state in states])
        log_probabilities, durations = _run_joint_network(
            predictions, np.array(frames), self._joint_head, self._vocabulary_size, self._durations
        )
        return log_probabilities, durations.tolist()


@compile_kernel
def _run_prediction_network(
    states: Floats, layer_input: Floats, lstm_layers: tuple[Linear, ...], projection: Linear
) -> None:
    """Update `states` in place. `layer_input`, (rows, width), holds the tokens' embeddings and is overwritten."""
    row_count, width = layer_input.shape
    quantized = allocate_quantized_rows(row_count, 2 * width)
    input_and_hidden = allocate_aligned(1, 2 * width)[0]
    for layer in range(len(lstm_layers)):
        for row in range(row_count):
            copy_row(layer_input[row], width, input_and_hidden)
            copy_row(states[row, 2 * layer], width, input_and_hidden[width:])
            quantize_row(input_and_hidden, quantized, row)
        gates = multiply_int8(quantized, lstm_layers[layer])
        for row in range(row_count):
            _update_lstm_cell(gates[row], width, states[row, 2 * layer], states[row, 2 * layer + 1])
            copy_row(states[row, 2 * layer], width, layer_input[row])
    predictions = multiply_int8(quantize_rows(layer_input), projection)
    for row in range(row_count):
        copy_row(predictions[row], width, states[row, -1])


@compile_intrinsic
def _update_lstm_cell(gates: Pointer, width: Index, hidden: Pointer, cell: Pointer) -> None:
    """`gates` is (4, width), before the activations, in PyTorch's order."""
    with width.emit_loop(LANES) as i:
        input_gate, forget_gate, candidate, output_gate = (gates[width * gate + i] for gate in range(_LSTM_GATES))
        cell[i] = multiply_sigmoid(cell[i], forget_gate) + multiply_sigmoid(tanh(candidate), input_gate)
        hidden[i] = multiply_sigmoid(tanh(cell[i]), output_gate)


@compile_kernel
def _run_joint_network(
    predictions: Floats, frames: Floats, head: Linear, vocabulary_size: int, durations: Indices
) -> tuple[Floats, Indices]:
    """Overwrites `predictions`. The outputs of `head` are the token logits, the duration logits, then padding."""
    add_rows(predictions, frames, frames.size, predictions)
    apply_relu(predictions, predictions.size)
    logits = multiply_int8(quantize_rows(predictions), head)
    row_count, width = logits.shape
    best_durations = np.empty(row_count, np.int64)
    scratch = allocate_aligned(1, width)
    for row in range(row_count):
        best_durations[row] = durations[np.argmax(logits[row, vocabulary_size : vocabulary_size + len(durations)])]
        logits[row, vocabulary_size:] = MASKED_LOGIT
        _apply_log_softmax(logits[row], width, scratch)
    return logits[:, :vocabulary_size], best_durations


@compile_intrinsic
def _apply_log_softmax(logits: Pointer, width: Index, scratch: Pointer) -> None:
    max_logit, total = compute_softmax_terms(logits, width, scratch)
    log_sum_exp = max_logit + total.log()
    with width.emit_loop(LANES) as i:
        logits[i] -= log_sum_exp
