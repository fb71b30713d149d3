"""Other values for an op's attributes, of the kind that its example shows."""

import dis
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.checks.subject import Subject
from workbench.code.bytecode import nested_code
from workbench.schema.dtypes import as_dtype, is_inexact
from workbench.schema.schema import Attribute

_AXIS = re.compile(r"(^|_)(axis|axes|dims?|perm)(\d|_|$)")
_LABEL = re.compile(r"ignore|blank|pad(ding)?_(id|index|token)")
_MOST = 8


def is_size(name: str, value: Any, rank: int) -> bool:
    """Whether it could be a count that has to fit a dimension, like `k` or `window`."""
    return type(value) is int and value > 0 and not (_AXIS.search(name) and value < rank)


def alternatives(subject: Subject, values: Mapping[str, Any], rank: int) -> dict[str, list[Any]]:
    """By attribute, values other than its own in `values`. `rank` is that of the first input."""
    found = {}
    for attribute in subject.schema.attributes:
        name, kept = attribute.name, {}
        for candidate in _candidates(subject, attribute, values[name], rank):
            try:
                attribute.type.convert(candidate)
            except TypeError:
                continue
            if repr(candidate) != repr(values[name]) and _keeps_order(name, candidate, values):
                kept[repr(candidate)] = candidate
        found[name] = list(kept.values())[:_MOST]
    return found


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


def _candidates(subject: Subject, attribute: Attribute, value: Any, rank: int) -> Iterator[Any]:
    is_axis = bool(_AXIS.search(attribute.name))
    yield from attribute.type.choices
    if attribute.has_default and not isinstance(attribute.default, np.ndarray):
        yield attribute.default
    if isinstance(value, bool):
        yield not value
    elif is_axis and (value is None or (isinstance(value, int) and -rank <= value < rank)):
        yield from range(-rank, rank)
    elif isinstance(value, int) and _LABEL.search(attribute.name):
        yield from (0, 1)  # It only matters when an input has it.
    elif isinstance(value, int):
        yield from (v for v in (value + 1, value - 1, 2 * value, 1, 3) if value > 0 and v > 0)
        yield from (1, 2) if value == 0 else (value - 1,) if value < -1 else ()
    elif isinstance(value, float):
        yield from _other_floats(value)
    elif isinstance(value, str):
        yield from _compared_with(subject, attribute.name)
    elif isinstance(value, list | tuple) and value and all(type(v) is int for v in value):
        yield from map(type(value), _other_lists(list(value), is_axis, rank))
    elif value is None and attribute.type.text:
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


def _compared_with(subject: Subject, name: str) -> Iterator[str]:
    """The strings that the op's code compares the attribute with, as in `mode == "mean"`."""
    for state in subject.program.fingerprint.snapshot.functions.values():
        for code in nested_code(state.code) if state.users else ():
            steps = list(dis.get_instructions(code))
            for load, constant, test in zip(steps, steps[1:], steps[2:], strict=False):
                loaded = load.argval if isinstance(load.argval, tuple) else (load.argval,)
                if (
                    "FAST" in load.opname
                    and loaded[-1:] == (name,)
                    and constant.opname == "LOAD_CONST"
                    and test.opname in ("COMPARE_OP", "CONTAINS_OP")
                ):
                    given = constant.argval
                    options = given if isinstance(given, tuple | frozenset) else [given]
                    yield from sorted(each for each in options if isinstance(each, str))
