"""Converting lanes between types, and between registers and the bits that memory holds."""

import functools
import math
from typing import Any

import ml_dtypes
import numpy as np

from workbench.interpreter.building import Builder
from workbench.interpreter.registers import Value, dtype_of, held_as, is_float


def rounded(b: Builder, value: Value, element: str) -> Value:
    """Round a result, which has been computed in the element's held type."""
    if held_as(element) == element:
        return value._replace(element=element)
    if element in ("f16", "bf16"):
        return b.map(f"round.{element}", value, element=element)
    return b.by_numpy(functools.partial(_round, element, False), [value], value.shape, element)


def towards_zero(b: Builder, value: Value, element: str) -> Value:
    return b.by_numpy(functools.partial(_round, element, True), [value], value.shape, element)


def _round(element: str, is_towards_zero: bool, x: Any) -> Any:
    """Round to a narrow float.

    A GPU saturates to the largest finite float8.
    """
    dtype = dtype_of(element)
    most = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else math.inf  # type: ignore[no-untyped-call]
    real = np.clip(x, -most, most)
    near = np.asarray(real).astype(dtype)
    if not is_towards_zero:
        return near
    is_too_far = np.abs(near.astype(float)) > np.abs(real)
    return np.asarray(near.view(f"u{dtype.itemsize}") - is_too_far).view(dtype)


def convert(b: Builder, value: Value, element: str, *, signed: bool = True) -> Value:
    """Convert to another element.

    `signed` is about whichever of the two is an integer, or if both are, about the value.
    """
    if value.element == element:
        return value
    if is_float(value.element):
        return (_between_floats if is_float(element) else _to_integer)(b, value, element, signed)
    return (_to_float if is_float(element) else _between_integers)(b, value, element, signed)


def _between_floats(b: Builder, value: Value, element: str, _: bool) -> Value:
    if element == "f64":
        return b.map("f64.f32", value, element=element)
    if value.element == "f64":
        value = b.map("f32.f64" if element == "f32" else "odd.f64", value, element="f32")
    return rounded(b, value, element)


def _to_integer(b: Builder, value: Value, element: str, signed: bool) -> Value:
    """Convert floats to integers. A GPU saturates, at 16 bits or more."""
    bits = max(16, int(element[1:]))
    whole = b.map(f"{'i' if signed else 'u'}{bits}.{value.held}", value, element=f"i{bits}")
    return convert(b, whole, element)


def _to_float(b: Builder, value: Value, element: str, signed: bool) -> Value:
    bits = int(value.element[1:])
    value = convert(b, value, "i32" if bits + (not signed) <= 32 else "i64", signed=signed)
    real = element if element == held_as(element) else "f32" if bits <= 16 else "f64"
    source = "u64" if bits == 64 and not signed else value.element
    return convert(b, b.map(f"{real}.{source}", value, element=real), element)


def _between_integers(b: Builder, value: Value, element: str, signed: bool) -> Value:
    if value.element == "i1" and signed:
        value = b.map("sub", b.constant(0, "i8"), value)
    if value.held != "i64":
        value = b.map(f"i64.{'i' if signed else 'u'}{value.held[1:]}", value, element="i64")
    if element == "i1":
        value = b.map("and", value, b.constant(1, "i64"))
    if element == "i64":
        return value
    return b.map(f"{held_as(element)}.i64", value, element=element)


def to_bits(b: Builder, value: Value) -> Value:
    """Return the value as memory holds it, in an integer of that width."""
    element = value.element
    if element == "ptr":
        return b.compute("addresses", [value], value.shape, "i64")
    if element in ("f16", "bf16"):
        return b.map(f"encode.{element}", value, element="i16")
    if element.startswith("f8"):
        dtype = dtype_of(element)
        return b.by_numpy(lambda x: x.astype(dtype).view(np.int8), [value], value.shape, "i8")
    return value._replace(element=value.raw)


def from_bits(b: Builder, bits: Value, element: str, pointee: str = "") -> Value:
    if element == "ptr":
        b.emit("pointers", pointers := b.new(bits.shape, "ptr", pointee), [bits])
        return pointers
    if element in ("f16", "bf16"):
        return b.map(f"decode.{element}", bits, element=element)
    if element.startswith("f8"):
        return b.by_numpy(lambda x: x.view(dtype_of(element)), [bits], bits.shape, element)
    if element == "i1":
        return b.map("lt.u8", b.constant(0, "i8"), bits, element="i1")
    if bits.raw != f"i{element[1:]}":
        raise TypeError(f"{bits.element} does not have the width of {element}.")
    return bits._replace(element=element)
