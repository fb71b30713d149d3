"""Lowering reductions and scans. Both combine neighbours in a tree, as a GPU does."""

import math
from collections.abc import Callable, Sequence

from workbench import _native
from workbench.interpreter.building import Builder
from workbench.interpreter.registers import Label, Value

#: Applies the operation's region to each lane of its arguments.
Combine = Callable[[Sequence[Value]], list[Value]]
#: The operations that the executor folds by itself.
FOLDS = {"arith.addf": "add", "arith.maxnumf": "max", "arith.minnumf": "min"}
FOLDS |= {"arith.addi": "add", "arith.maxsi": "max", "arith.minsi": "min"}


def _sizes(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def reduce(
    b: Builder, values: Sequence[Value], axis: int, combine: Combine, fold: str
) -> list[Value]:
    """Reduce along an axis.

    `fold` is the name in `FOLDS` of the region's only operation, or nothing.
    """
    first = values[0]
    (outer, size, inner), shape = (
        _sizes(first.shape, axis),
        first.shape[:axis] + first.shape[axis + 1 :],
    )
    if size > 1 and _native.has_step(step := f"fold_{fold}.{first.element}"):
        return [b.compute(step, values, shape, first.element, [size, inner], first.lanes)]
    while (size := size // 2) >= 1:
        half, strides = (outer * size, inner), (2 * inner, 1)
        values = combine([b.take(x, half, strides, start) for start in (0, inner) for x in values])
    return [each._replace(shape=shape) for each in values]


def scan(
    b: Builder, values: Sequence[Value], axis: int, combine: Combine, *, reverse: bool
) -> list[Value]:
    outer, size, inner = _sizes(values[0].shape, axis)
    totals, strides, reach = list(map(b.copy, values)), (size * inner, inner, 1), 1
    while reach < size:
        earlier, later = (reach * inner, 0) if reverse else (0, reach * inner)
        part = outer, size - reach, inner
        given = [b.take(x, part, strides, start) for start in (earlier, later) for x in totals]
        for total, combined in zip(totals, combine(given), strict=True):
            b.put(total, combined, strides, later)
        reach *= 2
    return totals


def lane_by_lane(
    b: Builder, values: Sequence[Value], region: Combine, pack: int = 1
) -> list[Value]:
    """Loop over the lanes, for a region that branches. It takes `pack` lanes of each value."""
    count, head, end = b.copy(b.constant(values[0].lanes // pack, "i64")), Label(), Label()
    outs: list[Value] = []
    b.place(head)
    b.emit("count_down", count, numbers=[end])
    first = b.map("mul", count, b.constant(pack, "i64"))
    places = [b.map("add", first, b.constant(offset, "i64")) for offset in range(pack)]
    lanes = [(b.variable(x._replace(shape=())), x, place) for x in values for place in places]
    for lane, value, place in lanes:
        b.emit("take_lane", lane, [value, place], [lane.register.bytes])
    for index, result in enumerate(region([lane for lane, _, _ in lanes])):
        outs += [] if index % pack else [b.variable(result._replace(shape=values[0].shape))]
        b.emit(
            "put_lane", outs[-1], [result, places[index % pack]], [result.register.bytes], lanes=1
        )
    b.emit("jump", None, numbers=[head])
    b.place(end)
    return outs
