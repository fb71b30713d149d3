"""Lowering the operations of TTIR that compute each lane by itself.

Shapes come from the operands, since a reduction's scalar operations are applied to many lanes.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import _native
from workbench.interpreter import casts, libdevice
from workbench.interpreter.building import Builder
from workbench.interpreter.ir import Operation
from workbench.interpreter.registers import Value, dtype_of, is_float

#: It takes the builder, the operation and its operands, and returns the result or the results.
Lower = Callable[..., Any]

_FLOAT_STEPS = {
    **{f"arith.{name}f": name for name in ("add", "sub", "mul", "div", "rem")},
    **{f"math.{name}": name for name in ("floor", "ceil", "sqrt", "rsqrt", "fma", "erf")},
    **{f"math.{name}": name for name in ("exp", "exp2", "log", "log2", "sin", "cos")},
    "tt.precise_divf": "div",
    "tt.approx_divf": "div",
    "tt.precise_sqrt": "sqrt",
}
#: Their results need no rounding.
_EXACT_STEPS = {
    "arith.maxnumf": "max",
    "arith.minnumf": "min",
    "arith.maximumf": "maximum",
    "arith.minimumf": "minimum",
    "arith.negf": "neg",
    "math.absf": "abs",
    **{f"arith.{name}i": name for name in ("and", "or", "xor")},
}
_INTEGER_STEPS = {
    **{f"arith.{name}i": f"{name}.i" for name in ("add", "sub", "mul", "shl")},
    **{f"arith.{name}si": f"{name}.i" for name in ("div", "rem", "shr", "max", "min")},
    **{f"arith.{name}ui": f"{name}.u" for name in ("div", "rem", "shr", "max", "min")},
    "tt.mulhiui": "mulhi.u",
}
#: By MLIR's number for each predicate that is not the opposite of another: the step, and whether
#: it takes the operands in the other order.
_INTEGER_ORDERS = {0: ("eq.i", False), 2: ("lt.i", False), 3: ("le.i", False), 4: ("lt.i", True)}
_INTEGER_ORDERS |= {5: ("le.i", True), 6: ("lt.u", False), 7: ("le.u", False)}
_INTEGER_ORDERS |= {8: ("lt.u", True), 9: ("le.u", True)}
_FLOAT_ORDERS = {
    1: ("eq", False),
    2: ("lt", True),
    3: ("le", True),
    4: ("lt", False),
    5: ("le", False),
}


def real(b: Builder, step: str, *values: Value) -> Value:
    """Apply a function of floats, by its name in the executor or else in libdevice."""
    first, values = values[0], tuple(b.alike(*values))
    if _native.has_step(f"{step}.{first.held}"):
        return casts.rounded(b, b.map(step, *values), first.element)
    result = b.by_numpy(libdevice.REAL[step], values, values[0].shape, first.held)
    return casts.rounded(b, result, first.element)


def _integer(b: Builder, step: str, *values: Value, element: str = "") -> Value:
    """Apply a step to integers.

    `step` ends in the letter for its sign. As a signed number, a true flag is -1.
    """
    own = values[0].element
    if own == "i1":
        values = tuple(casts.convert(b, each, "i8", signed=step[-1] == "i") for each in values)
    result = b.map(step + values[0].held[1:], *values, element=element)
    return result if element else casts.convert(b, result, own)


def opposite(b: Builder, flags: Value) -> Value:
    return b.map("xor", flags, b.constant(1, "i1"))


def _compare_integers(b: Builder, op: Operation, *pair: Value) -> Value:
    step, is_swapped = _INTEGER_ORDERS.get(predicate := op.attributes["predicate"], ("eq.i", False))
    found = _integer(b, step, *(pair[::-1] if is_swapped else pair), element="i1")
    return opposite(b, found) if predicate == 1 else found


def _compare_floats(b: Builder, predicate: int, x: Value, y: Value) -> Value:
    if predicate > 7:  # It also holds if either is NaN.
        return opposite(b, _compare_floats(b, 14 - predicate or 7, x, y))
    if predicate > 5:
        other = _compare_floats(b, 2 if predicate == 6 else 3, x, y)
        return b.map("or", _compare_floats(b, 4, x, y), other)
    step, is_swapped = _FLOAT_ORDERS[predicate]
    return b.map(step, *((y, x) if is_swapped else (x, y)), element="i1")


def _constant(b: Builder, op: Operation) -> Value:
    (shape, element, _), number = op.types[0], op.attributes["value"]
    if is_float(element):
        dtype = dtype_of(element)
        if str(number).startswith("0x"):
            number = np.array(int(number, 16), f"u{dtype.itemsize}").view(dtype)
        with np.errstate(all="ignore"):
            number = np.asarray(float(number)).astype(dtype)
    return b.constant(number, element, shape)


def _bitcast(b: Builder, op: Operation, value: Value) -> Value:
    _, element, pointee = op.types[0]
    if value.element == element:
        return value._replace(pointee=pointee)
    return casts.from_bits(b, casts.to_bits(b, value), element, pointee)


def _convert(b: Builder, op: Operation, value: Value) -> Value:
    element = op.types[0].element
    if op.attributes.get("rounding") == 0:
        return casts.towards_zero(b, value, element)
    return casts.convert(b, value, element, signed="ui" not in op.name)


def _clamp(b: Builder, op: Operation, x: Value, low: Value, high: Value) -> Value:
    ending = "imum" if op.attributes["propagateNan"] else ""
    return b.map(f"min{ending}", b.map(f"max{ending}", x, low), high)


def _absolute(b: Builder, _: Operation, x: Value) -> Value:
    return _integer(b, "max.i", x, _integer(b, "sub.i", b.constant(0, x.element), x))


def advance(b: Builder, pointers: Value, offsets: Value) -> Value:
    offsets = offsets if offsets.element == "i32" else casts.convert(b, offsets, "i64")
    shift = dtype_of(pointers.pointee).itemsize.bit_length() - 1
    pair = b.alike(pointers, offsets)
    moved = b.compute(f"advance.{offsets.held}", pair, pair[0].shape, "ptr", [shift])
    return moved._replace(pointee=pointers.pointee)


def _external(b: Builder, op: Operation, *values: Value) -> Value | None:
    element = op.types[0].element
    if not (name := libdevice.name_of(op.attributes["symbol"])):
        return None
    if is_float(element) and _native.has_step(f"{name}.{values[0].held}"):
        return real(b, name, *values)
    values = tuple(b.alike(*values))
    function = functools.partial(libdevice.call, name, dtype_of(element))
    return b.by_numpy(function, values, values[0].shape, element)


def _assembly(b: Builder, op: Operation, *values: Value) -> Value | None:
    """Lower a single instruction that approximates a function, or that changes no value."""
    words = op.attributes["asm_string"].replace(",", " ").replace(";", " ").split()
    name, (shape, element, _) = libdevice.APPROXIMATIONS.get(words[0].split(".")[0]), op.types[0]
    if name and words[1:] == ["$0", "$1"] and element == values[0].element == "f32":
        return real(b, name, *values)
    is_idle = words[0].startswith("griddepcontrol") or words[-1] in ("%smid", "%globaltimer")
    return b.constant(0, element, shape) if is_idle and words.count("$0") <= 1 else None


def _table() -> dict[str, Lower]:
    def by_step(lower: Callable[..., Value], steps: dict[str, str]) -> dict[str, Lower]:
        return {k: lambda b, _, *xs, step=v: lower(b, step, *xs) for k, v in steps.items()}

    conversions = "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui".split()  # noqa: SIM905
    return {
        **by_step(real, _FLOAT_STEPS),
        **by_step(lambda b, step, *xs: b.map(step, *xs), _EXACT_STEPS),
        **by_step(_integer, _INTEGER_STEPS),
        **{f"arith.{name}": _convert for name in conversions},
        **dict.fromkeys(
            ("arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"), _bitcast
        ),
        "tt.fp_to_fp": _convert,
        "arith.constant": _constant,
        "arith.cmpi": _compare_integers,
        "arith.cmpf": lambda b, op, x, y: _compare_floats(b, op.attributes["predicate"], x, y),
        "arith.select": lambda b, _, *values: b.select(*values),
        "math.absi": _absolute,
        "tt.clampf": _clamp,
        "tt.addptr": lambda b, _, pointers, offsets: advance(b, pointers, offsets),
        "tt.extern_elementwise": _external,
        "tt.elementwise_inline_asm": _assembly,
    }


#: A lowering that returns None has met something that needs a GPU.
LOWERINGS = _table()
