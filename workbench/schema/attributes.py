"""The types that attributes may have, and how values are held to them."""

import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.schema import annotations
from workbench.schema.arrays import as_array, read_only
from workbench.schema.dtypes import as_dtype


class AttributeType(NamedTuple):
    text: str
    #: Gives the value that the kernel gets, or raises TypeError.
    convert: Callable[[Any], Any]
    #: Values of exactly these types need no converting. None stands for all but arrays.
    exact: tuple[type, ...] | None = ()
    #: The values that a `Literal` or `None` in it names.
    choices: tuple[Any, ...] = ()


def _scalar(python_type: Any, *passes: type) -> AttributeType:
    def convert(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        accepted = isinstance(value, (python_type, *passes))
        if not accepted or (isinstance(value, bool) and python_type is not bool):
            raise TypeError
        try:
            return value if isinstance(value, python_type) else python_type(value)
        except OverflowError:
            raise TypeError from None

    text = "None" if python_type is types.NoneType else python_type.__name__
    return AttributeType(text, convert, (python_type,))


def _array(value: Any) -> Any:
    return read_only(as_array(value))


ANY = AttributeType("", lambda v: read_only(v) if isinstance(v, np.ndarray) else v, None)
NONE = _scalar(types.NoneType)._replace(choices=(None,))
ARRAY = AttributeType("array", _array)
PLAIN: dict[Any, AttributeType] = {
    int: _scalar(int),
    float: _scalar(float, int, np.floating),
    bool: _scalar(bool),
    str: _scalar(str),
    np.dtype: AttributeType("dtype", as_dtype),
    types.NoneType: NONE,
}
ACCEPTED = ", ".join(t.text for t in PLAIN.values()) + ", a Literal, or lists, tuples and unions"


def attribute_type(annotation: Any, *, arrays: bool = False) -> AttributeType | None:
    """What the annotation stands for, or None if no attribute can have it."""
    origin, arguments = annotations.split(annotation)
    if isinstance(origin, type) and origin in PLAIN:
        return PLAIN[origin]
    if origin is typing.Literal:
        return _literal(arguments)
    if origin is typing.Union:
        members = [attribute_type(member, arrays=arrays) for member in arguments]
        if None not in members:
            return union(*filter(None, members))
        names = {getattr(each, "__name__", "") for each in annotations.alternatives(annotation)}
        if "_DTypeDict" in names:
            return PLAIN[np.dtype]  # numpy.typing.DTypeLike
    if annotations.is_array(annotation):
        return ARRAY if arrays else None
    if any(origin is kind for kind in annotations.SEQUENCES):
        items = [attribute_type(item) for item in arguments if item is not ...]
        fixed = origin is tuple and bool(arguments) and ... not in arguments
        return None if None in items else sequence(origin, [*filter(None, items)], fixed)
    return None


def is_attribute_value(value: Any) -> bool:
    """Whether a default of this value makes its parameter an attribute."""
    if isinstance(value, list | tuple):
        return all(item is None or is_attribute_value(item) for item in value)
    if isinstance(value, type):
        return issubclass(value, np.generic) or value in (int, float, bool)
    return isinstance(value, int | float | str | np.dtype | np.generic)


def union(*members: AttributeType) -> AttributeType:
    # These also take other members' values, so they are tried last.
    greedy = {"float": 1, "dtype": 2, "array": 3}
    in_order = sorted(members, key=lambda member: greedy.get(member.text, 0))

    def convert(value: Any) -> Any:
        for member in in_order:
            try:
                return member.convert(value)
            except TypeError:
                continue
        raise TypeError

    exact = tuple(kind for member in members for kind in member.exact or ())
    choices = tuple(choice for member in members for choice in member.choices)
    return AttributeType(" | ".join(member.text for member in members), convert, exact, choices)


def _literal(choices: tuple[Any, ...]) -> AttributeType:
    def convert(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if not any(type(value) is type(choice) and value == choice for choice in choices):
            raise TypeError
        return value

    return AttributeType(f"Literal[{', '.join(map(repr, choices))}]", convert, choices=choices)


def sequence(origin: Any, items: list[AttributeType], fixed: bool) -> AttributeType:
    def convert(value: Any) -> Any:
        if not isinstance(value, list | tuple) or (fixed and len(value) != len(items)):
            raise TypeError
        kinds = items if fixed else (items or [ANY]) * len(value)
        converted = [kind.convert(item) for kind, item in zip(kinds, value, strict=False)]
        return converted if origin is list else tuple(converted)

    inner = [item.text for item in items] + (["..."] if origin is tuple and not fixed else [])
    return AttributeType(origin.__name__ + (f"[{', '.join(inner)}]" if items else ""), convert)
