"""Lowering the operations that move lanes or multiply matrices."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from workbench.interpreter import casts
from workbench.interpreter.arithmetic import Lower
from workbench.interpreter.building import Builder, strides_of
from workbench.interpreter.ir import Operation
from workbench.interpreter.registers import Value

#: By Triton's number for each format of `dot_scaled` that may come as integers.
_FORMATS = {0: ml_dtypes.float8_e4m3fn, 1: ml_dtypes.float8_e5m2, 5: ml_dtypes.bfloat16, 6: np.half}
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def operands_by_place(op: Operation, values: tuple[Value, ...]) -> list[Value | None]:
    """Return the operands, with None for each optional one that is absent."""
    rest = iter(values)
    return [next(rest) if count else None for count in op.attributes["operandSegmentSizes"]]


def _transpose(b: Builder, op: Operation, x: Value) -> Value:
    strides = strides_of(x.shape)
    return b.take(x, op.types[0].shape, [strides[axis] for axis in op.attributes["order"]])


def _join(b: Builder, op: Operation, *pair: Value) -> Value:
    out, count = b.new(*op.types[0]), pair[0].lanes
    for index, each in enumerate(pair):
        step, start = (2, index) if op.name == "tt.join" else (1, index * count)
        b.put(out, each._replace(shape=(count,)), [step], start)
    return out


def _split(b: Builder, _: Operation, x: Value) -> list[Value]:
    return [b.take(x, x.shape[:-1], strides_of(x.shape)[:-1], start) for start in (0, 1)]


def _gather(b: Builder, op: Operation, x: Value, indices: Value) -> Value:
    axis, indices = op.attributes["axis"], casts.convert(b, indices, "i64")
    size = x.shape[axis]
    is_inside = b.map("lt.u64", indices, b.constant(size, "i64"), element="i1")
    b.require(is_inside, f"gathers with an index outside 0 to {size - 1}")
    numbers = size, indices.shape[axis], strides_of(x.shape)[axis]
    found = b.compute(f"gather.{x.raw}", [x, indices], indices.shape, x.element, numbers)
    return found._replace(pointee=x.pointee)


def _histogram(b: Builder, op: Operation, *values: Value) -> Value:
    (bins,), element, _ = op.types[0]

    def count(x: Any, mask: Any = True) -> Any:
        return np.bincount(x[(x >= 0) & (x < bins) & mask], minlength=bins)

    return b.by_numpy(count, values, (bins,), element)


def _dot(b: Builder, _: Operation, x: Value, y: Value, start: Value) -> Value:
    sizes = *x.shape[-2:], y.shape[-1]
    b.emit("count", None, site=b.site(sizes=sizes, element=x.element))
    if start.held != x.held:
        x, y = (casts.convert(b, each, start.held) for each in (x, y))
    product = b.compute(f"dot.{start.held}", [x, y, start], start.shape, start.held, sizes)
    return casts.rounded(b, product, start.element)


def _scaled_dot(b: Builder, op: Operation, *values: Value) -> Value:
    x, y, start, x_scales, y_scales = operands_by_place(op, values)
    assert x and y and start
    inner = x.shape[-1] * (
        2 if op.attributes["a_elem_type"] == 4 and op.attributes["lhs_k_pack"] else 1
    )
    sides = []
    for value, scales, kind, side, shape in (
        (x, x_scales, "a", "lhs", (*start.shape[:-1], inner)),
        (y, y_scales, "b", "rhs", (*start.shape[:-2], inner, start.shape[-1])),
    ):
        facts = op.attributes[f"{kind}_elem_type"], op.attributes[f"{side}_k_pack"], kind == "b"
        given = [value, scales] if scales else [value]
        sides.append(b.by_numpy(functools.partial(_unscaled, *facts), given, shape, "f32"))
    return _dot(b, op, sides[0], sides[1], start)


def _unscaled(kind: int, packs_inner: bool, is_right: bool, x: Any, scales: Any = None) -> Any:
    """Return one side of a scaled product as plain floats.

    The scales of both sides have the inner dimension last.
    """
    x = x.swapaxes(-1, -2) if is_right else x
    if kind == 4:
        pairs = _E2M1[np.stack([x & 15, x >> 4 & 15], -1 if packs_inner else -2)]
        rows, inner = x.shape[-2:]
        x = pairs.reshape(*x.shape[:-2], *((rows, -1) if packs_inner else (-1, inner)))
    elif x.dtype.kind == "i":
        x = x.view(_FORMATS[kind]).astype(np.float32)
    if scales is not None:
        if scales.dtype.kind == "i":
            scales = np.where(scales == -1, math.nan, np.exp2(scales.view(np.uint8) - 127.0))
        x = x * scales.repeat(x.shape[-1] // scales.shape[-1], -1)
    return x.swapaxes(-1, -2) if is_right else x


def _range(b: Builder, op: Operation) -> Value:
    return b.constant(op.attributes["start"], op.types[0].element, op.types[0].shape, step=1)


LOWERINGS: dict[str, Lower] = {
    **dict.fromkeys(
        ("tt.splat", "tt.broadcast"), lambda b, op, x: b.broadcast(x, op.types[0].shape)
    ),
    **dict.fromkeys(
        ("tt.reshape", "tt.expand_dims", "tt.unsplat"),
        lambda _, op, x: x._replace(shape=op.types[0].shape),
    ),
    **dict.fromkeys(("tt.join", "tt.cat"), _join),
    "tt.make_range": _range,
    "tt.trans": _transpose,
    "tt.split": _split,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.dot": _dot,
    "tt.dot_scaled": _scaled_dot,
}
