"""Other values for an op's attributes, of the kind that its example shows."""

import contextlib
import enum
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.checks.case import Doubt
from workbench.checks.subject import Subject
from workbench.schema.dtypes import as_dtype, is_inexact
from workbench.schema.schema import Attribute

_AXIS = re.compile(r"(^|_)(axis|axes|dims?|perm)(\d|_|$)")
_LABEL = re.compile(r"ignore|blank|pad(ding)?_(id|index|token)")
IGNORED = re.compile(r"ignore|pad(ding)?_(id|index|token)")
_SIGNED = re.compile(r"shift|offset|diag|start|begin|end|stop|step|^pads$|decimals|bias|value")
_SPATIAL = re.compile(r"stride|dilation|pad")
_MOST = 8


def is_size(name: str, value: Any, rank: int) -> bool:
    """Whether it could be a count that has to fit a dimension, like `k` or `window`."""
    return type(value) is int and value > 0 and not (_AXIS.search(name) and value < rank)


def is_axis(name: str) -> bool:
    return bool(_AXIS.search(name))


def alternatives(
    subject: Subject, values: Mapping[str, Any], rank: int, compared: Mapping[str, list[Any]]
) -> dict[str, list[Any]]:
    """By attribute, values other than its own in `values`. `rank` is that of the first input."""
    found = {}
    for attribute in subject.schema.attributes:
        name = attribute.name
        named = [*attribute.type.choices, *compared.get(name, ())]
        others = accepted(attribute, values, _candidates(attribute, values[name], rank))[:_MOST]
        found[name] = accepted(attribute, values, [*named, *others])[: 3 * _MOST]
    return found


def accepted(attribute: Attribute, values: Mapping[str, Any], candidates: Any) -> list[Any]:
    """Those that its type takes and that are new, once each."""
    kept, name = {}, attribute.name
    for candidate in candidates:
        with contextlib.suppress(TypeError):
            attribute.type.convert(candidate)
            if _keeps_order(name, candidate, values):
                kept[repr(candidate)] = candidate
    kept.pop(repr(values[name]), None)
    return list(kept.values())


def _keeps_order(name: str, candidate: Any, values: Mapping[str, Any]) -> bool:
    """Limits such as `low` and `high` must not cross."""
    limits = [
        value
        for other, value in values.items()
        if isinstance(value, int | float) and other != name and _is_limit(other)
    ]
    if not (_is_limit(name) and isinstance(candidate, int | float) and values[name] is not None):
        return True
    return all(np.sign(candidate - limit) == np.sign(values[name] - limit) for limit in limits)


def _is_limit(name: str) -> bool:
    return bool(re.search(r"min|max|^lo|^hi|upper|start|stop|begin|end|^[ab]$", name))


def _candidates(attribute: Attribute, value: Any, rank: int) -> Iterator[Any]:
    is_axis = bool(_AXIS.search(attribute.name))
    if attribute.has_default and not isinstance(attribute.default, np.ndarray):
        yield attribute.default
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, enum.Enum):
        yield from type(value)
    elif is_axis and (value is None or (isinstance(value, int) and -rank <= value < rank)):
        yield from range(-rank, rank)
    elif isinstance(value, int) and _LABEL.search(attribute.name):
        yield from (0, 1)  # It only matters when an input has it.
    elif isinstance(value, int):
        yield from (v for v in (value + 1, value - 1, 2 * value, 1, 3) if value > 0 and v > 0)
        yield from (1, 2) if value == 0 else (value - 1,) if value < -1 else ()
    elif isinstance(value, float):
        yield from _other_floats(value)
    elif _is_integers(value):
        yield from map(type(value), _other_lists(list(value), is_axis, rank))
    elif value is None and re.search("int|float", attribute.type.text):
        yield from (2, 0.7) if "int" in attribute.type.text else (0.7, 2.5)
    elif isinstance(value, np.dtype | type) and _is_float_dtype(value):
        yield from (np.dtype(np.float32), np.dtype(np.float64))


def _is_float_dtype(value: Any) -> bool:
    try:
        return is_inexact(as_dtype(value))
    except TypeError:
        return False


def _other_floats(value: float) -> tuple[float, ...]:
    """They keep the sign, and a fraction stays a fraction."""
    if 0 <= value < 1:
        return 0.3, 0.1, 0.75
    if not np.isfinite(value):
        return ()
    return (1.7 * value, 3 * value) + ((0.6 * value,) if not 1 < value < 2 else ())


def _other_lists(values: list[int], is_axis: bool, rank: int) -> Iterator[list[int]]:
    if not is_axis:
        for i, value in enumerate(values):
            yield [*values[:i], value + 1, *values[i + 1 :]] if value >= 0 else values
        return
    yield from map(list, itertools.islice(itertools.permutations(range(rank), len(values)), 6))
    yield [axis - rank if axis >= 0 else axis + rank for axis in values]


def unusual(name: str, value: Any, rank: int, is_default: bool) -> Iterator[tuple[Any, Doubt]]:
    """Values that may be outside the op's domain, for the reference to take or refuse."""
    signed = bool(_SIGNED.search(name))
    if is_axis(name) and not isinstance(value, float):
        ends = [rank, -rank - 1, None] if isinstance(value, int) else [None, [0], [-1], [-1, 0]]
        yield from ((each, Doubt.FAR) for each in ends)
    elif type(value) is int:
        others = (
            [0, value + 7]
            + ([101, -101] if "shift" in name else [])
            + ([-1, -2, -value - 7] if signed or value < 0 else [])
        )
        yield from ((each, Doubt.BEYOND) for each in others)
    elif type(value) is float:
        floats = ([0.0, 1.0] if not re.search("eps|tol", name) else []) + ([-1.5] if signed else [])
        yield from ((each, Doubt.BEYOND) for each in floats)
    elif _is_integers(value):
        for i, new in itertools.product(range(len(value)), [0, 1, 3] + ([-1] if signed else [])):
            yield type(value)([*value[:i], new, *value[i + 1 :]]), Doubt.BEYOND
        yield type(value)(each + 1 for each in value), Doubt.BEYOND
    elif value is None and is_default and _SPATIAL.search(name):
        lengths = dict.fromkeys([rank - 2, 2 * (rank - 2), rank, 2 * rank])
        guesses = [2, *([2] * n for n in lengths if n > 0), *([0, 1] * n for n in lengths if n > 0)]
        yield from ((each, Doubt.FAR) for each in guesses)


def for_one_more_dimension(values: Mapping[str, Any], spatial: int, more: int) -> dict[str, Any]:
    """The lists with one or two numbers for each spatial dimension, with `more` at 1 or -1."""

    def changed(part: Any) -> Any:
        return part + part[-1:] if more > 0 else part[:-1]

    return {
        name: changed(v[:spatial]) + (changed(v[spatial:]) if v[spatial:] else v[:0])
        for name, v in values.items()
        if _is_integers(v) and len(v) in (spatial, 2 * spatial) and not is_axis(name)
    }


def _is_integers(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(type(v) is int for v in value)
