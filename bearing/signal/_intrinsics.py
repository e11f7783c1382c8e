"""SIMD operations on vectors of `LANES` elements, for use inside kernels.

Numba vectorises only innermost loops, and keeps nothing in registers between them. With explicit vectors, a kernel
can run further loops inside one block of elements. LLVM lowers them to the processor's vector width. Arrays must be
contiguous, offsets index the flattened array, and there are no bounds checks.

Numba's disk cache does not detect a change to this file. After one, delete this directory's `__pycache__`.
"""

from typing import Any

from llvmlite import ir
from llvmlite.ir import FunctionType
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


def _define_float_intrinsic(name: str) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        float_type = arguments[0].type
        function = builder.module.declare_intrinsic(
            name, [float_type], FunctionType(float_type, [float_type, float_type])
        )
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    def resolve_signature(context: Any, first: Any, second: Any) -> Any:
        float_type = context.unify_pairs(first, second)
        return (float_type(float_type, float_type), generate_code) if isinstance(float_type, types.Float) else None

    return intrinsic(resolve_signature)


minimum = _define_float_intrinsic("llvm.minnum")
maximum = _define_float_intrinsic("llvm.maxnum")


LANES = 32
"""With more lanes, the axes of a six-dimensional embedding no longer fit in the registers."""


_intrinsic: Any = intrinsic  # Numba supplies each function's first argument, which type checkers cannot know.


class Lanes(types.Type):
    """The Numba type of a vector of `LANES` elements of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


@_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load a vector from `array`, starting at `offset`."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, array, *values), align=1)

    return Lanes(array.dtype)(array, types.intp), generate_code


@_intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Store a vector in `array` at `offset`. Wider integers are truncated."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = _emit_pointer(context, builder, array, *values[:2])
        narrowed = values[2] if lanes.dtype == array.dtype else builder.trunc(values[2], pointer.type.pointee)
        builder.store(narrowed, pointer, align=1)

    return types.void(array, types.intp, lanes), generate_code


@_intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Return a vector of zeros of the array's dtype."""
    return Lanes(array.dtype)(array), _generate_zeros


@_intrinsic
def zero_bits(_: Any, array: Any) -> Any:
    """Return a vector of integer zeros with the bit width of the array's floats."""
    return Lanes(types.Integer.from_bitwidth(array.dtype.bitwidth))(array), _generate_zeros


@_intrinsic
def add(_: Any, first: Any, second: Any) -> Any:
    """Add two vectors element by element."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.fadd(*values) if isinstance(first.dtype, types.Float) else builder.add(*values)

    return first(first, first), generate_code


@_intrinsic
def count_bits(_: Any, words: Any, mask: Any) -> Any:
    """Return the population count of ``words & mask``."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _emit_call(builder, "ctpop", builder.and_(values[0], _emit_broadcast(builder, values[1])))

    return words(words, words.dtype), generate_code


@_intrinsic
def shift_in_recurrence(_: Any, bits: Any, first: Any, second: Any, threshold: Any) -> Any:
    """Return ``bits << 1 | (abs(first - second) <= threshold)``."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits, earlier, later, limit = values
        word = ir.IntType(first.dtype.bitwidth)
        words, magnitude_mask = ir.VectorType(word, LANES), word((1 << word.width - 1) - 1)
        # Non-negative floats are ordered like their bit patterns. Subtracting those puts the result in the sign bit,
        # which one funnel shift appends to `bits`. Expanding a comparison's mask into a vector is slower.
        distances = builder.and_(
            builder.bitcast(builder.fsub(earlier, later), words), _emit_broadcast(builder, magnitude_mask)
        )
        exclusive_limit = builder.add(builder.and_(builder.bitcast(limit, word), magnitude_mask), word(1))
        differences = builder.sub(distances, _emit_broadcast(builder, exclusive_limit))
        return _emit_call(builder, "fshl", bits, differences, _emit_broadcast(builder, word(1)))

    return bits(bits, first, first, first.dtype), generate_code


def _generate_zeros(context: Any, builder: Any, signature: Any, _: Any) -> Any:
    return context.get_constant_null(signature.return_type)


def _emit_pointer(context: Any, builder: Any, value_type: Any, array: Any, offset: Any) -> Any:
    element_pointer = builder.gep(context.make_array(value_type)(context, builder, array).data, [offset])
    return builder.bitcast(element_pointer, context.get_value_type(Lanes(value_type.dtype)).as_pointer())


def _emit_broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_call(builder: Any, name: str, *vectors: Any) -> Any:
    value_type = vectors[0].type
    signature = ir.FunctionType(value_type, [value_type] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}{value_type.element}")
    return builder.call(function, vectors)
