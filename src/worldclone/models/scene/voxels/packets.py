"""A number for each of sixteen rays as one Numba type, which LLVM keeps in vector registers.

Packets hold floats, whole numbers or truths. They take Python's operators, mixed freely with plain
numbers. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from worldclone.models.scene.lanes import intrinsic

RAYS = 16
Packet = Any

_INDEX = ir.IntType(32)


class _PacketType(types.Type):
    def __init__(self, scalar: Any, element: Any) -> None:
        super().__init__(f"packet of {scalar}")
        self.scalar, self.vector = scalar, ir.VectorType(element, RAYS)


@register_model(_PacketType)
class _PacketModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _PacketType) -> None:
        super().__init__(manager, kind, kind.vector)


_FLOATS = _PacketType(types.float32, ir.FloatType())
_WHOLES = _PacketType(types.int32, _INDEX)
_TRUTHS = _PacketType(types.boolean, ir.IntType(1))


def _kind(*given: Any) -> Any:
    return next((kind for kind in given if isinstance(kind, _PacketType)), None)


def _packets(context: Any, builder: Any, kinds: Any, values: Any, packet: Any) -> list[Any]:
    """The values, with each plain number repeated as a `packet`."""

    def repeated(value: Any, kind: Any) -> Any:
        scalar = context.cast(builder, value, kind, packet.scalar)
        first = builder.insert_element(packet.vector(None), scalar, _INDEX(0))
        return builder.shuffle_vector(first, first, _WHOLES.vector(None))

    both = zip(values, kinds, strict=True)
    return [value if _kind(kind) else repeated(value, kind) for value, kind in both]


def _define(function: Any, floats: str, wholes: str, result: Any = None) -> None:
    """An operator, by the names of its instructions or by the sign of its comparison."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = _kind(*signature.args)
        a, b = _packets(context, builder, signature.args, values, kind)
        name = floats if kind == _FLOATS else wholes
        if result is None:
            return getattr(builder, name)(a, b, flags=["contract"] * (kind == _FLOATS))
        return (builder.fcmp_ordered if kind == _FLOATS else builder.icmp_signed)(name, a, b)

    type_callable(function)(lambda _: lambda a, b: _kind(a, b) and (result or _kind(a, b)))
    for kinds in ((_PacketType,) * 2, (_PacketType, types.Number), (types.Number, _PacketType)):
        lower_builtin(function, *kinds)(lower)


for _name, _floats, _wholes in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and_", "", "and_"),
    ("or_", "", "or_"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
):
    _define(getattr(operator, _name), _floats, _wholes)
for _name, _sign in {"lt": "<", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), _sign, _sign, _TRUTHS)


@intrinsic
def where(_: Any, truths: Any, one: Any, other: Any) -> Any:
    kind = _kind(one, other) or _FLOATS

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_packets(context, builder, signature.args[1:], values[1:], kind)
        )

    return kind(_TRUTHS, one, other), lower


def _unary(given: Any, result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda _, x: (result(given), lambda c, builder, s, xs: emit(builder, *xs)))


def _root(builder: Any, value: Any) -> Any:
    kind, name = ir.FunctionType(value.type, [value.type]), f"llvm.sqrt.v{RAYS}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


_BITS = ir.IntType(RAYS)
some = _unary(
    _TRUTHS, types.boolean, lambda b, x: b.icmp_unsigned("!=", b.bitcast(x, _BITS), _BITS(0))
)
whole = _unary(_FLOATS, _WHOLES, lambda builder, x: builder.fptosi(x, _WHOLES.vector))
real = _unary(_WHOLES, _FLOATS, lambda builder, x: builder.sitofp(x, _FLOATS.vector))
root = _unary(_FLOATS, _FLOATS, _root)


def _data(context: Any, builder: Any, kind: Any, array: Any, element: Any) -> Any:
    return builder.bitcast(
        context.make_array(kind)(context, builder, array).data, element.as_pointer()
    )


@intrinsic
def read(_: Any, array: Any, row: Any) -> Any:
    """A row of float32 (..., RAYS), counted through all the leading axes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _data(context, builder, array, values[0], _FLOATS.vector)
        return builder.load(builder.gep(rows, [values[1]]), align=4)

    return _FLOATS(array, types.intp), lower


@intrinsic
def write(_: Any, array: Any, row: Any, packet: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows = _data(context, builder, array, values[0], _FLOATS.vector)
        builder.store(values[2], builder.gep(rows, [values[1]]), align=4)

    return types.void(array, types.intp, _FLOATS), lower


@intrinsic
def gather_pairs(_: Any, array: Any, indices: Any, shift: Any) -> Any:
    """From int32 of any shape, as if flat: the numbers `shift` after the indices, and the next."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(64)
        data = builder.gep(_data(context, builder, array, values[0], _INDEX), [values[2]])
        pairs = ir.VectorType(wide, RAYS)(None)
        for lane in map(_INDEX, range(RAYS)):
            place = builder.gep(
                data, [builder.zext(builder.extract_element(values[1], lane), wide)]
            )
            pair = builder.load(builder.bitcast(place, wide.as_pointer()), align=4)
            pairs = builder.insert_element(pairs, pair, lane)
        both = builder.bitcast(pairs, ir.VectorType(_INDEX, 2 * RAYS))
        picks = (_WHOLES.vector(list(range(k, 2 * RAYS, 2))) for k in (0, 1))
        halves = [builder.shuffle_vector(both, both, pick) for pick in picks]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_WHOLES, 2)(array, _WHOLES, types.intp), lower
