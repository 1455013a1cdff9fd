"""Explicit 16-lane SIMD vectors for numba kernels.

A function decorated with `@compile_intrinsic` runs once, at compile time, and each operation on a `Vector` emits LLVM
IR. Python loops and lists therefore unroll into straight-line code. LLVM maps 16 lanes onto the target's registers:
one of AVX-512, two of AVX2, or four of SSE or NEON.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from melwire.arrays import Floats

LANES = 16  # float32 lanes of a vector, which is one 64-byte cache line
FLOAT32 = ir.FloatType()
FLOAT64 = ir.DoubleType()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT32_BYTES = 4
FLOAT32_MANTISSA_BITS = 23

_FMA_FLAGS = ("contract",)  # fused multiply-adds only: full fast-math exceeds the ES 201 108 conformance tolerance
_SQRT_HALF_BITS = 0x3F3504F3  # the float32 encoding of sqrt(1/2)

# Arguments of llvm.prefetch.
_PREFETCH_FOR_READ = 0
_PREFETCH_INTO_L2 = 2
_PREFETCH_DATA_CACHE = 1


def copy_aligned(values: Floats) -> Floats:
    """Copy `values` as float32 to the start of a cache line. A vector that straddles two lines costs two loads."""
    buffer = np.empty(values.size + LANES, np.float32)
    offset = -buffer.ctypes.data // FLOAT32_BYTES % LANES
    aligned = buffer[offset : offset + values.size].reshape(values.shape)
    aligned[...] = values
    return aligned


def emit_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Declare the LLVM intrinsic `name` and call it on IR values."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@dataclass(frozen=True)
class Index:
    """An int64 whose value is known only at run time."""

    builder: Any
    value: Any

    @classmethod
    def from_int(cls, builder: Any, value: int) -> Index:
        return cls(builder, INT64(value))

    def __add__(self, other: Index | int) -> Index:
        return Index(self.builder, self.builder.add(self.value, _to_ir_value(other)))

    def __mul__(self, other: Index | int) -> Index:
        return Index(self.builder, self.builder.mul(self.value, _to_ir_value(other)))

    def __floordiv__(self, other: int) -> Index:
        return Index(self.builder, self.builder.udiv(self.value, INT64(other)))

    @contextmanager
    def emit_loop(self, step: int = 1) -> Iterator[Index]:
        """Emit `for i in range(0, self, step)` around the body of the `with` statement."""
        with cgutils.for_range_slice(self.builder, INT64(0), self.value, INT64(step)) as (counter, _):
            yield Index(self.builder, counter)


def _to_ir_value(index: Index | int) -> Any:
    return index.value if isinstance(index, Index) else INT64(index)


@dataclass(frozen=True)
class Vector:
    """`LANES` elements. Arithmetic is floating-point; a scalar or sequence operand becomes a constant vector."""

    builder: Any
    value: Any

    def make_constant(self, operand: Operand) -> Vector:
        """`operand` as a vector of this vector's type. A `Vector` is returned unchanged."""
        if isinstance(operand, Vector):
            return operand
        lanes = list(operand) if isinstance(operand, Sequence) else [operand] * LANES
        return self._wrap_value(ir.Constant(self.value.type, lanes))

    def _wrap_value(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def __add__(self, other: Operand) -> Vector:
        return self._wrap_value(self.builder.fadd(self.value, self.make_constant(other).value, flags=_FMA_FLAGS))

    def __sub__(self, other: Operand) -> Vector:
        return self._wrap_value(self.builder.fsub(self.value, self.make_constant(other).value, flags=_FMA_FLAGS))

    def __mul__(self, other: Operand) -> Vector:
        return self._wrap_value(self.builder.fmul(self.value, self.make_constant(other).value, flags=_FMA_FLAGS))

    def __truediv__(self, other: Operand) -> Vector:
        return self._wrap_value(self.builder.fdiv(self.value, self.make_constant(other).value))

    def select_if_less(self, threshold: Operand, if_true: Vector, if_false: Vector) -> Vector:
        """Per lane, `if_true if self < threshold else if_false`."""
        mask = self.builder.fcmp_ordered("<", self.value, self.make_constant(threshold).value)
        return self._wrap_value(self.builder.select(mask, if_true.value, if_false.value))

    def minimum(self, other: Vector) -> Vector:
        return self.select_if_less(other, self, other)

    def maximum(self, other: Vector) -> Vector:
        return other.select_if_less(self, self, other)

    def sqrt(self) -> Vector:
        name = f"llvm.sqrt.v{LANES}{self.value.type.element.intrinsic_name}"
        return self._wrap_value(emit_call(self.builder, name, self.value.type, self.value))

    def log(self) -> Vector:
        """The natural logarithm of positive, normal float32 values, accurate to about 1 ulp."""
        builder = self.builder
        int_type = ir.VectorType(INT32, LANES)
        bits = builder.bitcast(self.value, int_type)
        # self = mantissa * 2**exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
        exponent_shift = int_type([FLOAT32_MANTISSA_BITS] * LANES)
        exponent = builder.ashr(builder.sub(bits, int_type([_SQRT_HALF_BITS] * LANES)), exponent_shift)
        mantissa_bits = builder.sub(bits, builder.shl(exponent, exponent_shift))
        mantissa = self._wrap_value(builder.bitcast(mantissa_bits, self.value.type))
        ratio = (mantissa - 1.0) / (mantissa + 1.0)  # log(mantissa) = 2 atanh(ratio), and |ratio| < 0.172
        square = ratio * ratio
        series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2.0
        return self._wrap_value(exponent).astype(FLOAT32) * math.log(2) + ratio * series

    def astype(self, element_type: Any) -> Vector:
        """Convert signed integers, or floats of the other precision, to `FLOAT32` or `FLOAT64`."""
        if isinstance(self.value.type.element, ir.IntType):
            convert = self.builder.sitofp
        else:
            convert = self.builder.fpext if element_type == FLOAT64 else self.builder.fptrunc
        return self._wrap_value(convert(self.value, ir.VectorType(element_type, LANES)))

    def shuffle_lanes(self, lane_indices: Iterable[int], other: Operand = 0.0) -> Vector:
        """Gather lanes by index: 0 to 15 select from this vector, and 16 to 31 from `other`."""
        mask = ir.Constant(ir.VectorType(INT32, LANES), list(lane_indices))
        return self._wrap_value(self.builder.shuffle_vector(self.value, self.make_constant(other).value, mask))

    def reduce_lanes(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """Horizontal reduction with `combine`. Every lane of the result holds the reduced value."""
        result = self
        for distance in (8, 4, 2, 1):
            result = combine(result, result.shuffle_lanes(lane ^ distance for lane in range(LANES)))
        return result

    def make_variable(self) -> Pointer:
        """A stack slot initialized to this vector, for loop-carried values. Access it as `variable[0]`."""
        slot = cgutils.alloca_once_value(self.builder, self.value)
        return Pointer(self.builder, self.builder.bitcast(slot, self.value.type.element.as_pointer()))


Operand = Vector | float | Sequence[float]


@dataclass(frozen=True)
class Pointer:
    """The address of contiguous elements. `pointer[i]` is the vector that starts at element i, with no bounds check."""

    builder: Any
    value: Any

    def __add__(self, offset: Index | int) -> Pointer:
        return Pointer(self.builder, self.builder.gep(self.value, [_to_ir_value(offset)]))

    @property
    def _vector_type(self) -> Any:
        return ir.VectorType(self.value.type.pointee, LANES)

    def _get_vector_address(self, offset: Index | int) -> Any:
        return self.builder.bitcast((self + offset).value, self._vector_type.as_pointer())

    def __getitem__(self, offset: Index | int) -> Vector:
        return Vector(self.builder, self.builder.load(self._get_vector_address(offset), align=1))

    def __setitem__(self, offset: Index | int, vector: Vector) -> None:
        self.builder.store(vector.value, self._get_vector_address(offset), align=1)

    def load_broadcast(self, offset: Index | int) -> Vector:
        """Load the element at `offset` into every lane."""
        element = self.builder.load((self + offset).value)
        vector = Vector(self.builder, self.builder.insert_element(self._vector_type(None), element, INT32(0)))
        return vector.shuffle_lanes([0] * LANES, vector)

    def load_index(self, offset: int) -> Index:
        """Load one element of an int64 array."""
        return Index(self.builder, self.builder.load((self + offset).value))

    def prefetch_line(self, offset: Index) -> None:
        """Prefetch the cache line of the element at `offset` into L2. `offset` may be out of bounds."""
        address = self.builder.bitcast((self + offset).value, cgutils.voidptr_t)
        options = map(INT32, (_PREFETCH_FOR_READ, _PREFETCH_INTO_L2, _PREFETCH_DATA_CACHE))
        emit_call(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, *options)

    def make_zeros(self) -> Vector:
        """A zero vector of the element type."""
        return Vector(self.builder, self._vector_type(None))


def compile_intrinsic(emit: Callable[..., Vector | None]) -> Callable[..., Any]:
    """Make the IR emitter `emit` callable from a kernel. It receives arrays as `Pointer` and integers as `Index`.

    If it returns a `Vector`, which must be float32, the kernel receives lane 0.
    """
    returns_scalar = inspect.signature(emit).return_annotation is not None

    def infer_signature(_context: Any, *argument_types: Any) -> Any:
        def generate_code(context: Any, builder: Any, _signature: Any, packed_arguments: Any) -> Any:
            arguments: list[Pointer | Index] = []
            values = cgutils.unpack_tuple(builder, packed_arguments[0])
            for numba_type, value in zip(argument_types, values, strict=True):
                if isinstance(numba_type, types.Array):
                    array = context.make_array(numba_type)(context, builder, value)
                    arguments.append(Pointer(builder, array.data))
                else:
                    arguments.append(Index(builder, context.cast(builder, value, numba_type, types.int64)))
            result = emit(*arguments)
            return context.get_dummy_value() if result is None else builder.extract_element(result.value, INT32(0))

        result_type = types.float32 if returns_scalar else types.none
        return result_type(types.StarArgTuple.from_types(argument_types)), generate_code

    infer_signature.__name__ = emit.__name__
    return intrinsic(infer_signature)
