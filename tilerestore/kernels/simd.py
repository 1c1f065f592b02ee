"""An explicit vector of floats for Numba kernels, as wide as the CPU's registers: 16 with AVX-512, and otherwise 8.

Kernels are written for either width, and their results differ only by rounding. Vectors mix with numbers in
``+ - * /``. Loads and stores are never bounds-checked, and need the last axis to be contiguous.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from tilerestore.kernels.jit import helper

WIDEST = 16
"""The floats in the widest vector, and in a cache line. Whatever shapes a result is cut by this, never by `LANES`."""
_AVX512 = "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten()).split(",")
LANES = {"8": 8, "16": 16}.get(os.environ.get("TILERESTORE_LANES", ""), 16 if _AVX512 else 8)
REGISTERS = 2 * LANES
"""How many vectors the CPU holds. Arm's 32 registers of four floats hold as many as AVX2's."""
F = TypeVar("F", bound=Callable)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="vector")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Vector, Vector | float], Vector]:
    def emit(self: Vector, other: Vector | float) -> Vector:
        operands = (self.value, self.lift(other))[:: -1 if reflected else 1]
        # "contract" lets a * b + c fuse. It never reorders a sum.
        return Vector(self.builder, getattr(self.builder, instruction)(*operands, flags=("contract",)))

    return emit


class Vector:
    """A vector while its code is being generated: each operation on it emits one instruction."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", True)

    def __neg__(self) -> Vector:
        return Vector(self.builder, self.builder.fneg(self.value))

    def lift(self, other: Vector | float) -> ir.Value:
        return other.value if isinstance(other, Vector) else ir.Constant(_FLOATS, [float(other)] * LANES)

    def call(self, name: str) -> Vector:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return Vector(self.builder, self.builder.call(function, [self.value]))

    def fence(self) -> None:
        """Keep the compiler from starting later loads before this point, when there are no registers to hold them."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    def choose(self, test: str, other: Vector | float, then: Vector | float, otherwise: Vector | float) -> Vector:
        holds = self.builder.fcmp_ordered(test, self.value, self.lift(other))
        return Vector(self.builder, self.builder.select(holds, self.lift(then), self.lift(otherwise)))

    def shuffle(self, other: Vector, lanes: Sequence[int]) -> Vector:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(lanes))
        return Vector(self.builder, self.builder.shuffle_vector(self.value, other.value, mask))


Vectors = Sequence[Vector]


def _wrap(context: Any, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> Any:
    if isinstance(kind, types.BaseTuple):
        return tuple(_wrap(context, builder, item, builder.extract_value(value, i)) for i, item in enumerate(kind))
    if kind == _vector:
        return Vector(builder, value)
    number = context.cast(builder, value, kind, types.float32)
    first = Vector(builder, builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0)))
    return first.shuffle(first, [0] * LANES)


def _unwrap(context: Any, builder: ir.IRBuilder, kind: Any, result: Any) -> ir.Value:
    if isinstance(result, Vector):
        return result.value
    return context.make_tuple(builder, kind, [_unwrap(context, builder, *pair) for pair in zip(kind, result)])


def _result_type(function: Callable, kinds: Sequence[types.Type]) -> types.Type:
    """Find what `function` returns by tracing it into a module that is thrown away."""
    builder = ir.IRBuilder(ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "trace").append_basic_block())

    def blank(kind: types.Type) -> Any:
        return tuple(map(blank, kind)) if isinstance(kind, types.BaseTuple) else Vector(builder, _FLOATS(None))

    def typed(result: Any) -> types.Type:
        return _vector if isinstance(result, Vector) else types.Tuple.from_types([typed(item) for item in result])

    return typed(function(*map(blank, kinds)))


def unrolled(function: F) -> F:
    """Let kernels call a Python function of vectors, numbers and tuples of them.

    It runs once, at compile time, so its loops and recursion become straight-line code in registers.
    """

    @type_callable(function)
    def _(context: Any) -> Callable:
        def typer(a: Any, b: Any = None, c: Any = None, d: Any = None, e: Any = None, f: Any = None) -> types.Type:
            return _result_type(function, [kind for kind in (a, b, c, d, e, f) if kind is not None])

        return typer

    lower_builtin(function, types.VarArg(types.Any))(_lowering(function))
    return function


def _lowering(function: Callable) -> Callable:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        arguments = [_wrap(context, builder, *pair) for pair in zip(signature.args, values)]
        return _unwrap(context, builder, signature.return_type, function(*arguments))

    return lower


for _name in ("add", "sub", "mul", "truediv"):
    for _operator in (getattr(operator, _name), getattr(operator, "i" + _name)):
        type_callable(_operator)(lambda context: lambda a, b: _vector if _vector in (a, b) else None)
        for _pair in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(_operator, *_pair)(_lowering(_operator))


@unrolled
def splat(number: Any) -> Vector:
    """Return a number in every lane."""
    return number


def repeater(count: int) -> Callable[[Any], tuple[Vector, ...]]:
    """Return a function for kernels that gives `count` vectors of one number."""

    def repeat(number: Any) -> tuple[Vector, ...]:
        return (number,) * count

    return unrolled(repeat)


@unrolled
def sqrt(a: Vector) -> Vector:
    return a.call("sqrt")


@unrolled
def exp(a: Vector) -> Vector:
    """Return e to the power `a`, to five digits, and level beyond the range of float32."""
    octaves = minimum(maximum(a * math.log2(math.e), -126), 127)
    whole = (octaves + 0.5).call("floor")
    rest = (octaves - whole) * math.log(2)
    total = rest * (1 / 120) + 1 / 24
    for order in (3, 2, 1, 0):
        total = total * rest + 1 / math.factorial(order)
    bits = a.builder.fptosi(((whole + 127) * 2**23).value, ir.VectorType(ir.IntType(32), LANES))
    return total * Vector(a.builder, a.builder.bitcast(bits, _FLOATS))


@unrolled
def absolute(a: Vector) -> Vector:
    return a.call("fabs")


@unrolled
def maximum(a: Vector, b: Vector | float) -> Vector:
    return a.choose(">", b, a, b)


@unrolled
def minimum(a: Vector, b: Vector | float) -> Vector:
    return a.choose("<", b, a, b)


@unrolled
def add_scaled(totals: Sequence[Vector], values: Sequence[Vector], scale: Any) -> tuple[Vector, ...]:
    return tuple(total + value * scale for total, value in zip(totals, values))


@unrolled
def add_products(totals: Sequence[Vector], a: Sequence[Vector], b: Sequence[Vector]) -> tuple[Vector, ...]:
    return tuple(total + x * y for total, x, y in zip(totals, a, b))


@unrolled
def scaled(values: Sequence[Vector], scale: Any) -> tuple[Vector, ...]:
    return tuple(value * scale for value in values)


@unrolled
def transpose(rows: Sequence[Vector]) -> tuple[Vector, ...]:
    """Transpose a square of vectors. The first two rounds stay within fours of lanes, as narrow CPUs' shuffles do."""
    lanes = range(LANES)
    low = [lane // 4 * 4 + lane % 4 // 2 + LANES * (lane % 2) for lane in lanes]
    for _ in range(2):
        pairs = [(rows[first + i], rows[first + i + 2]) for first in lanes[::4] for i in (0, 1)]
        rows = [a.shuffle(b, [lane + step for lane in low]) for a, b in pairs for step in (0, 2)]
    for side in (4, 8)[: LANES // 8]:  # Squares of this side change places across the diagonal.
        upper = [lane + (LANES - side) * bool(lane & side) for lane in lanes]
        rows = [rows[i & ~side].shuffle(rows[i | side], [lane + (i & side) for lane in upper]) for i in lanes]
    return tuple(rows)


def _addresses(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any, count: int) -> list[ir.Value]:
    """Return pointers to `count` vectors. `values` are an array, an index and, for several, a step in floats."""
    # Otherwise, vectors that do not fit in registers are kept across cache lines.
    builder.function.attributes.alignstack = 4 * LANES
    builder.function.attributes.add("nounwind")  # llvmlite writes no alignment unless there is another attribute.
    array = context.make_array(kinds[0])(context, builder, values[0])
    items = cgutils.unpack_tuple(builder, values[1])
    index = [context.cast(builder, item, kind, types.intp) for item, kind in zip(items, kinds[1])]
    index += [context.get_constant(types.intp, 0)] * (kinds[0].ndim - len(index))
    pointers = [cgutils.get_item_pointer(context, builder, kinds[0], array, index, wraparound=False)]
    for _ in range(1, count):
        pointers.append(builder.gep(pointers[-1], [context.cast(builder, values[2], kinds[2], types.intp)]))
    return [builder.bitcast(pointer, _FLOATS.as_pointer()) for pointer in pointers]


@intrinsic
def _load(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_addresses(context, builder, signature.args, values, 1)[0], align=4, typ=_FLOATS)

    return _vector(array, index), lower


@intrinsic
def _store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[2], _addresses(context, builder, signature.args, values, 1)[0], align=4)

    return types.none(array, index, _vector), lower


@intrinsic(prefer_literal=True)
def _load_many(typing: Any, array: Any, index: Any, step: Any, count: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pointers = _addresses(context, builder, signature.args, values, count.literal_value)
        return context.make_tuple(
            builder, signature.return_type, [builder.load(p, align=4, typ=_FLOATS) for p in pointers]
        )

    if isinstance(count, types.IntegerLiteral):
        return types.UniTuple(_vector, count.literal_value)(array, index, step, count), lower
    return None


@intrinsic(prefer_literal=True)
def _splat_many(typing: Any, array: Any, index: Any, step: Any, count: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        pointers = _addresses(context, builder, signature.args, values, count.literal_value)
        numbers = [builder.load(builder.bitcast(p, ir.FloatType().as_pointer()), typ=ir.FloatType()) for p in pointers]
        vectors = [_wrap(context, builder, types.float32, number).value for number in numbers]
        return context.make_tuple(builder, signature.return_type, vectors)

    if isinstance(count, types.IntegerLiteral):
        return types.UniTuple(_vector, count.literal_value)(array, index, step, count), lower
    return None


@intrinsic
def _store_many(typing: Any, array: Any, index: Any, step: Any, vectors: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        for i, pointer in enumerate(_addresses(context, builder, signature.args, values, len(vectors))):
            builder.store(builder.extract_value(values[3], i), pointer, align=4)

    return types.none(array, index, step, vectors), lower


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        word, address = ir.IntType(32), _addresses(context, builder, signature.args, values, 1)[0]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.none(array, index), lower


Index = tuple[Any, ...]  # Axes left out of an index are 0.
load: Callable[[np.ndarray, Index], Vector] = _load
store: Callable[[np.ndarray, Index, Vector], None] = _store
prefetch: Callable[[np.ndarray, Index], None] = _prefetch  # Any address is safe.
# Several vectors, `step` floats apart. The count is a constant.
load_many: Callable[[np.ndarray, Index, int, int], tuple[Vector, ...]] = _load_many
splat_many: Callable[[np.ndarray, Index, int, int], tuple[Vector, ...]] = _splat_many  # One float in every lane.
store_many: Callable[[np.ndarray, Index, int, Sequence[Vector]], None] = _store_many


def whole_vectors(count: int) -> int:
    """Round a number of floats up to fill its last vector."""
    return -(-count // LANES) * LANES


def empty(*shape: int) -> np.ndarray:
    """Return a float32 array whose rows start on a whole vector, and may be overrun to the end of their last vector."""
    padded = (*shape[:-1], whole_vectors(shape[-1]))
    spare = 7 * padded[-1] + 2 * WIDEST  # Loads may also run seven rows and a vector past the end.
    floats = np.empty(math.prod(padded) + spare, np.float32)
    first = -floats.__array_interface__["data"][0] // 4 % WIDEST
    array = floats[first : first + math.prod(padded)].reshape(padded)
    array[..., shape[-1] :] = 0
    return array[..., : shape[-1]]


def zeros(*shape: int) -> np.ndarray:
    return filled(0, *shape)


def filled(values: np.ndarray | float, *shape: int) -> np.ndarray:
    """Return an `empty` array holding `values`, whose shape it takes unless one is given."""
    array = empty(*(shape or np.shape(values)))
    array[...] = values
    return array


@helper
def clear(array: np.ndarray) -> None:
    """Zero a contiguous array of whole vectors. Assigning to a slice would do it one float at a time."""
    floats = array.reshape(-1)
    for at in range(0, len(floats), LANES):
        store(floats, (at,), splat(0.0))


@intrinsic
def _shape_as_vectors(typing: Any, floats: Any, count: Any) -> Any:
    """Reshape floats. Numba's own way hides the length of a row from the compiler, which then cannot unroll loops."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        from numba.np.arrayobj import populate_array  # Slow to import, and needed only to compile.

        flat = context.make_array(floats)(context, builder, values[0])
        rows = context.make_array(signature.return_type)(context, builder)
        lanes, *strides = (context.get_constant(types.intp, n) for n in (LANES, 4 * LANES, 4))
        populate_array(rows, flat.data, [values[1], lanes], strides, 4, flat.meminfo)
        return impl_ret_borrowed(context, builder, signature.return_type, rows._getvalue())

    return types.float32[:, ::1](floats, types.intp), lower


_in_vectors: Callable[[np.ndarray, int], np.ndarray] = _shape_as_vectors


@helper
def scratch(vectors: int) -> np.ndarray:
    """Inside a kernel, return zeroed, aligned room for some vectors."""
    floats = np.zeros(vectors * LANES + WIDEST, np.float32)
    first = -np.int64(floats.ctypes.data) // 4 % WIDEST
    return _in_vectors(floats[first:], vectors)
