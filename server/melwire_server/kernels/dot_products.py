"""The int8 dot-product instruction of this CPU, from which the int8 GEMM is built.

Each int32 lane holds four bytes. A dot product multiplies four quantized activations by four signed weights, and adds
the products to the lane's accumulator. Some instructions first add adjacent products in int16, so the sum of two
adjacent weights must not exceed `MAX_WEIGHT_PAIR_SUM` in magnitude.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from llvmlite import ir

from melwire.simd.vector import INT32, LANES, Vector, emit_call
from melwire_server.kernels.cpu_features import CPU_FEATURES

INT8 = ir.IntType(8)
INT16 = ir.IntType(16)
BYTES_PER_LANE = 4
MAX_WEIGHT_PAIR_SUM = 128  # times the largest activation, 255, it fits int16


@dataclass(frozen=True, kw_only=True)
class _DotProductInstruction:
    emit: Callable[[Any, Any, Any, Any], Any]  # (builder, accumulators, activations, weights) to new accumulators
    lanes: int  # int32 lanes per register
    min_activation: int = 0  # 0 if activations are unsigned, and -128 if they are signed
    # If it is two instructions with int16 between them, the LLVM intrinsics of both.
    multiply_pairs_name: str = ""
    widen_pairs_name: str = ""


def _cast_to_bytes(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(INT8, BYTES_PER_LANE * vector.type.count))


def _select_lanes(builder: Any, lanes: range, first: Any, second: Any = None) -> Any:
    """Shuffle IR vectors of any width. Indices beyond `first` select from `second`."""
    return builder.shuffle_vector(first, second or first, ir.VectorType(INT32, len(lanes))(list(lanes)))


def _emit_vnni(name: str, builder: Any, accumulators: Any, activations: Any, weights: Any) -> Any:
    return emit_call(builder, name, accumulators.type, accumulators, activations, weights)


def _emit_sdot(builder: Any, accumulators: Any, activations: Any, weights: Any) -> Any:
    factors = (_cast_to_bytes(builder, activations), _cast_to_bytes(builder, weights))
    return emit_call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", accumulators.type, accumulators, *factors)


def _emit_pmaddubsw(builder: Any, activations: Any, weights: Any) -> Any:
    int16_type = ir.VectorType(INT16, 2 * activations.type.count)
    factors = (_cast_to_bytes(builder, activations), _cast_to_bytes(builder, weights))
    return builder.bitcast(emit_call(builder, _INSTRUCTION.multiply_pairs_name, int16_type, *factors), activations.type)


def _emit_widening_add(builder: Any, accumulators: Any, pair_sums: Any) -> Any:
    """`pmaddwd` by ones adds the two int16 halves of each lane in int32."""
    int16_type = ir.VectorType(INT16, 2 * accumulators.type.count)
    factors = (builder.bitcast(pair_sums, int16_type), int16_type(1))
    return builder.add(accumulators, emit_call(builder, _INSTRUCTION.widen_pairs_name, accumulators.type, *factors))


def _emit_pairwise_dot(builder: Any, accumulators: Any, activations: Any, weights: Any) -> Any:
    return _emit_widening_add(builder, accumulators, _emit_pmaddubsw(builder, activations, weights))


def _add_adjacent_lanes(builder: Any, vector: Any) -> Any:
    return builder.add(*(_select_lanes(builder, range(first, vector.type.count, 2), vector) for first in (0, 1)))


def _emit_portable_dot(builder: Any, accumulators: Any, activations: Any, weights: Any) -> Any:
    lanes = accumulators.type.count
    int16_type = ir.VectorType(INT16, BYTES_PER_LANE * lanes)
    products = builder.mul(
        builder.zext(_cast_to_bytes(builder, activations), int16_type),
        builder.sext(_cast_to_bytes(builder, weights), int16_type),
    )
    pair_sums = builder.sext(_add_adjacent_lanes(builder, products), ir.VectorType(INT32, 2 * lanes))
    return builder.add(accumulators, _add_adjacent_lanes(builder, pair_sums))


# In order of preference.
_INSTRUCTIONS_BY_FEATURE = {
    "+avx512vnni": _DotProductInstruction(emit=partial(_emit_vnni, "llvm.x86.avx512.vpdpbusd.512"), lanes=16),
    "+avx512bw": _DotProductInstruction(
        emit=_emit_pairwise_dot,
        lanes=16,
        multiply_pairs_name="llvm.x86.avx512.pmaddubs.w.512",
        widen_pairs_name="llvm.x86.avx512.pmaddw.d.512",
    ),
    "+avxvnni": _DotProductInstruction(emit=partial(_emit_vnni, "llvm.x86.avx512.vpdpbusd.256"), lanes=8),
    "+avx2": _DotProductInstruction(
        emit=_emit_pairwise_dot,
        lanes=8,
        multiply_pairs_name="llvm.x86.avx2.pmadd.ub.sw",
        widen_pairs_name="llvm.x86.avx2.pmadd.wd",
    ),
    "+dotprod": _DotProductInstruction(emit=_emit_sdot, lanes=4, min_activation=-128),
}
_INSTRUCTION = next(
    (instruction for feature, instruction in _INSTRUCTIONS_BY_FEATURE.items() if feature in CPU_FEATURES),
    _DotProductInstruction(emit=_emit_portable_dot, lanes=4),
)
MIN_ACTIVATION = _INSTRUCTION.min_activation
USES_INT16_PAIRS = bool(_INSTRUCTION.multiply_pairs_name)  # whether the dot product has an int16 intermediate


def _emit_per_register(emit: Callable[..., Any], *operands: Vector) -> Vector:
    """Split `operands` into native registers, apply `emit` to each, and concatenate the results."""
    builder = operands[0].builder
    width = _INSTRUCTION.lanes
    parts = [
        emit(builder, *(_select_lanes(builder, range(first, first + width), operand.value) for operand in operands))
        for first in range(0, LANES, width)
    ]
    while len(parts) > 1:
        width *= 2
        parts = [_select_lanes(builder, range(width), *parts[left : left + 2]) for left in range(0, len(parts), 2)]
    return Vector(builder, parts[0])


def accumulate_dot_products(accumulators: Vector, activations: Vector, weights: Vector) -> Vector:
    return _emit_per_register(_INSTRUCTION.emit, accumulators, activations, weights)


def multiply_byte_pairs(activations: Vector, weights: Vector) -> Vector:
    """The first step of a dot product, if `USES_INT16_PAIRS`. Each lane of the result holds two int16 sums."""
    return _emit_per_register(_emit_pmaddubsw, activations, weights)


def accumulate_pair_sums(accumulators: Vector, pair_sums: Vector) -> Vector:
    """The second step of a dot product, if `USES_INT16_PAIRS`."""
    return _emit_per_register(_emit_widening_add, accumulators, pair_sums)
