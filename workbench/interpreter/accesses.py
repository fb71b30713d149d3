"""Lowering loads, stores and atomics, also through descriptors and block pointers."""

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.interpreter import casts
from workbench.interpreter.arithmetic import Lower, advance, opposite
from workbench.interpreter.building import Builder
from workbench.interpreter.ir import Operation, Type
from workbench.interpreter.registers import Kind, Label, Value, dtype_of, is_float

# `native/executor/memory.cc` has the same orders.
Update = enum.IntEnum("Update", "AND OR XOR ADD MAX MIN SWAP COMPARE LOAD STORE UP DOWN", start=0)
Format = enum.IntEnum("Format", "SIGNED UNSIGNED FLOAT BFLOAT", start=0)

# By Triton's numbers, which begin at 1.
_UPDATES = ["", "AND", "OR", "XOR", "ADD", "ADD", "MAX", "MIN", "MAX", "MIN", "SWAP"]
_REDUCTIONS = ["", "ADD", "MIN", "MAX", "UP", "DOWN", "AND", "OR", "XOR"]
_UNSIGNED_UPDATES, _ACQUIRING, _RELEASING, _ONE_PROGRAM, _PADS_WITH_NAN = (
    (8, 9),
    (2, 4),
    (3, 4),
    2,
    2,
)
#: A poll with a time limit gives up after this many turns.
_MOST_POLLS = 2**12


class Tile(NamedTuple):
    """A descriptor or a block pointer."""

    type: Type
    base: Value
    pads_with_nan: Value
    #: In 64 bits: the tensor's sizes, then its strides, and then the block's offsets.
    numbers: tuple[Value, ...]

    @staticmethod
    def of(b: Builder, kind: Type, base: Value, numbers: Sequence[Value], nan: Value) -> "Tile":
        wide = [casts.convert(b, each, "i64") for each in numbers]
        wide += [b.constant(0, "i64")] * (3 * len(kind.shape) - len(wide))
        return Tile(kind, base._replace(pointee=kind.pointee.removeprefix("u")), nan, tuple(wide))

    def part(self, which: int) -> tuple[Value, ...]:
        rank = len(self.type.shape)
        return self.numbers[which * rank : (which + 1) * rank]


def load(
    b: Builder,
    op: Operation,
    pointers: Value,
    mask: Value | None = None,
    other: Value | None = None,
) -> Value:
    _, element, pointee = op.types[0]
    inputs = pointers, mask, other and casts.to_bits(b, b.broadcast(other, pointers.shape))
    site = b.site(Kind.READ, element=element)
    bits = b.access("load", site, inputs, [op.attributes.get("isVolatile", False)])
    return casts.from_bits(b, bits, element, pointee)


def store(b: Builder, pointers: Value, values: Value, mask: Value | None = None) -> tuple[()]:
    site = b.site(Kind.WRITE, element=values.element)
    b.access("store", site, [pointers, mask, casts.to_bits(b, values)])
    return ()


def atomic(
    b: Builder,
    op: Operation,
    update: str,
    pointers: Value,
    mask: Value | None,
    *values: Value,
    unsigned: bool = False,
) -> Value:
    element, semantics = (
        (values[0] if values else b.widened(Type((), pointers.pointee))).element,
        op.attributes.get("sem"),
    )
    kind = "BFLOAT" if element == "bf16" else "FLOAT" if is_float(element) else "SIGNED"
    numbers = [Update[update], Format["UNSIGNED" if unsigned else kind]]
    numbers += [semantics in _ACQUIRING, semantics in _RELEASING]  # type: ignore[list-item]
    numbers += [op.attributes.get("scope") != _ONE_PROGRAM, False]  # type: ignore[list-item]
    site = b.site(Kind.ATOMIC if values else Kind.READ, element=element, adds=update == "ADD")
    inputs = [pointers, mask, *(casts.to_bits(b, each) for each in values)]
    return casts.from_bits(b, b.access("atomic", site, inputs, numbers), element)


def _update(b: Builder, op: Operation, pointers: Value, values: Value, mask: Any = None) -> Value:
    number = op.attributes["atomic_rmw_op"]
    return atomic(
        b, op, _UPDATES[number], pointers, mask, values, unsigned=number in _UNSIGNED_UPDATES
    )


def _poll(b: Builder, op: Operation, pointers: Value, expected: Value, limit: Any = None) -> Value:
    waits, head, end = b.copy(b.constant(1, "i1", pointers.shape)), Label(), Label()
    count = b.copy(b.constant(_MOST_POLLS, "i64"))
    b.place(head)
    found = b.map("eq", atomic(b, op, "LOAD", pointers, waits), expected, element="i1")
    b.assign([waits], [b.map("and", waits, opposite(b, found))])
    b.emit("jump_unless", None, [b.by_numpy(lambda x: x.any(), [waits], (), "i1")], [end])
    if limit:
        b.emit("count_down", count, numbers=[end])
    carried = [waits, count]
    b.emit("poll", None, carried, [True, *sizes_of(carried)], b.site())
    b.emit("jump", None, numbers=[head])
    b.place(end)
    return opposite(b, waits)


def sizes_of(values: Sequence[Value]) -> list[Any]:
    return [number for each in values for number in (each.register, each.register.bytes)]


def require_multiple(b: Builder, value: Value, factor: int, words: str) -> None:
    step = dtype_of(value.pointee).itemsize if value.element == "ptr" else 1
    wide = casts.to_bits(b, value) if value.element == "ptr" else casts.convert(b, value, "i64")
    numbers = factor, step, *value.shape
    b.require(b.compute("multiples", [wide], (), "i1", numbers, value.lanes), words)


def require_aligned(b: Builder, tile: Tile) -> None:
    """Require what the hardware does of a descriptor."""
    require_multiple(b, tile.base, 16, "has a descriptor whose base is not aligned to 16 bytes")
    count = 16 // dtype_of(tile.base.pointee).itemsize
    for stride in tile.part(1)[:-1]:
        require_multiple(
            b, stride, count, "has a descriptor with a stride that is no multiple of 16 bytes"
        )


def _make_tile(b: Builder, op: Operation, base: Value, *numbers: Value) -> Tile:
    nan = b.constant(op.attributes.get("padding") == _PADS_WITH_NAN, "i1")
    tile = Tile.of(b, op.types[0], base, numbers, nan)
    if tile.type.element == "descriptor":
        require_aligned(b, tile)
    return tile


def _advance_tile(b: Builder, _: Operation, tile: Tile, *steps: Value) -> Tile:
    pairs = zip(tile.part(2), steps, strict=True)
    moved = (b.map("add", offset, casts.convert(b, step, "i64")) for offset, step in pairs)
    return tile._replace(numbers=(*tile.part(0), *tile.part(1), *moved))


def _lanes(
    b: Builder, tile: Tile, offsets: Sequence[Value], checked: Sequence[int], shape: tuple[int, ...]
) -> tuple[Value, Value | None]:
    """Return a block's pointers, and a mask for the `checked` axes. An offset may be many rows."""
    pointers, mask, rank = tile.base, None, len(offsets)
    for axis, (offset, size, stride) in enumerate(
        zip(offsets, tile.part(0), tile.part(1), strict=True)
    ):
        at = casts.convert(b, offset, "i64")
        if not at.shape:
            at = b.map("add", at, b.constant(0, "i64", tile.type.shape[axis : axis + 1], step=1))
        at = at._replace(shape=(*at.shape, *[1] * (rank - 1 - axis)))
        pointers = advance(b, pointers, b.map("mul", at, stride))
        if axis in checked:
            size = b.map("max", size, b.constant(0, "i64"))
            inside = b.map("lt.u64", at, size, element="i1")
            mask = b.map("and", mask, inside) if mask else inside
    mask = mask and b.broadcast(mask, pointers.shape)._replace(shape=shape)
    return pointers._replace(shape=shape), mask


def _load_tile(b: Builder, op: Operation, nan: Value, pointers: Value, mask: Value | None) -> Value:
    element = op.types[0].element
    padding = b.constant(0, element)
    if is_float(element):
        padding = b.select(nan, b.constant(math.nan, element), padding)
    return load(b, op, pointers, mask, padding)


def _by_descriptor(b: Builder, op: Operation, tile: Tile, *rest: Value) -> Any:
    kind, values = op.name.removeprefix("tt.descriptor_"), None
    if kind not in ("load", "gather"):
        values, rest = (rest[-1], rest[:-1]) if kind == "scatter" else (rest[0], rest[1:])
    count = 16 // dtype_of(tile.base.pointee).itemsize
    require_multiple(
        b, rest[-1], count, "uses a descriptor at a last offset that is no multiple of 16 bytes"
    )
    pointers, mask = _lanes(b, tile, rest, range(len(rest)), (values or op.types[0]).shape)
    if values is None:
        return _load_tile(b, op, tile.pads_with_nan, pointers, mask)
    if kind != "reduce":
        return store(b, pointers, values, mask)
    update, unsigned = _REDUCTIONS[op.attributes["kind"]], tile.type.pointee.startswith("u")
    return atomic(b, op, update, pointers, mask, values, unsigned=unsigned)


def _by_pointer(b: Builder, op: Operation, place: Value | Tile, *rest: Value) -> Any:
    if isinstance(place, Value):
        return load(b, op, place, *rest) if op.name == "tt.load" else store(b, place, *rest)
    checked = op.attributes.get("boundaryCheck", ())
    pointers, mask = _lanes(b, place, place.part(2), checked, place.type.shape)
    if op.name == "tt.store":
        return store(b, pointers, rest[0], mask)
    nan = b.constant(op.attributes.get("padding") == _PADS_WITH_NAN, "i1")
    return _load_tile(b, op, nan, pointers, mask)


LOWERINGS: dict[str, Lower] = {
    **dict.fromkeys(("tt.load", "tt.store"), _by_pointer),
    **dict.fromkeys(("tt.make_tensor_descriptor", "tt.make_tensor_ptr"), _make_tile),
    **{
        f"tt.descriptor_{k}": _by_descriptor
        for k in ("load", "store", "reduce", "gather", "scatter")
    },
    "tt.advance": _advance_tile,
    "tt.atomic_rmw": _update,
    "tt.atomic_cas": lambda b, op, p, old, new: atomic(b, op, "COMPARE", p, None, new, old),
    "tt.atomic_load": lambda b, op, p, mask=None: atomic(b, op, "LOAD", p, mask),
    "tt.atomic_store": lambda b, op, p, x, mask=None: atomic(b, op, "STORE", p, mask, x),
    "tt.atomic_poll": _poll,
}
