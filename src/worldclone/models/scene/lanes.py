"""Eight float32 values as one Numba type, which LLVM keeps in a vector register on any CPU.

Numba vectorises a loop by itself only if it is long and has no lookups. Ours are short, and full of
them. Lanes take `+ - * /`, mixed freely with plain numbers. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8
Lanes = Any
# Its own annotation takes the first parameter, which Numba fills in, for one of the caller's.
intrinsic: Callable[..., Any] = extending.intrinsic

_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), WIDTH), ir.IntType(32)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _LanesType("lanes")


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    return _spread(builder, context.cast(builder, value, kind, types.float32))


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *each) for each in both))

    return lower


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        type_callable(_operator)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for _kinds in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(_operator, *_kinds)(_binary(getattr(ir.IRBuilder, _emit)))


def _choice(test: str) -> Any:
    lower = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b))
    return intrinsic(lambda _, a, b: (_LANES(a, b), lower))


# Where the first is NaN, these give the second. So a clamped index is always inside its grid.
minimum, maximum = _choice("<"), _choice(">")


def _unary(name: str) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, title = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, title), values)

    return intrinsic(lambda _, lanes: (_LANES(_LANES), lower))


absolute, floor, sqrt, log, sin, cos = map(_unary, ("fabs", "floor", "sqrt", "log", "sin", "cos"))


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _LANES(value), lambda c, builder, s, values: _as_lanes(c, builder, *values, *s.args)


@intrinsic
def some_positive(_: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *values, _VECTOR(None)), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_LANES), lower


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Of an array's element, from the array and a tuple of indices."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    given = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    indices = [context.cast(builder, index, kind, types.intp) for index, kind in given]
    return cgutils.get_item_pointer(context, builder, kinds[0], array, indices)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """From a C-contiguous array: the element at a tuple of indices, and the seven after it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _LANES(array, index), lower


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values)
        vector = _as_lanes(context, builder, values[2], signature.args[2])
        builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, index, lanes), lower


@intrinsic
def neighbours(_: Any, array: Any, index: Any, rows: Any, length: Any, columns: Any) -> Any:
    """The elements so many whole `rows` of some `length` and so many `columns` after the one at
    `index`, and the elements that follow them. Each pair is fetched in one go."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, whole = _address(context, builder, signature.args, values), ir.IntType(64)
        down, across = (builder.fptosi(x, ir.VectorType(_INDEX, WIDTH)) for x in values[2::2])
        step = _spread(builder, builder.trunc(values[3], _INDEX))
        offsets = builder.add(builder.mul(down, step), across)
        pairs = ir.VectorType(whole, WIDTH)(None)
        for lane in map(_INDEX, range(WIDTH)):
            offset = builder.zext(builder.extract_element(offsets, lane), whole)
            address = builder.bitcast(builder.gep(start, [offset]), whole.as_pointer())
            pairs = builder.insert_element(pairs, builder.load(address, align=4), lane)
        both = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * WIDTH))
        picks = (ir.VectorType(_INDEX, WIDTH)(list(range(k, 2 * WIDTH, 2))) for k in (0, 1))
        halves = [builder.shuffle_vector(both, both, pick) for pick in picks]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_LANES, 2)(array, index, _LANES, types.intp, _LANES), lower


@intrinsic
def lane(_: Any, lanes: Any, number: Any) -> Any:
    return types.float32(_LANES, number), lambda c, builder, s, both: builder.extract_element(*both)


@intrinsic
def swap_halves(_: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [(k + WIDTH // 2) % WIDTH for k in range(WIDTH)]
        return builder.shuffle_vector(*values, *values, ir.VectorType(_INDEX, WIDTH)(order))

    return _LANES(_LANES), lower
