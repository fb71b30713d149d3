"""The playground's controls, made from an op's schema and its example."""

import ast
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import ipywidgets as widgets
import numpy as np

from workbench.code.listing import spell_value
from workbench.errors import CallError
from workbench.schema.dtypes import Array, as_dtype
from workbench.schema.schema import Arity, Attribute, Input
from workbench.schema.spec import Spec
from workbench.views import parts

_DTYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "bool")
_MOST_ELEMENTS = 2**27
#: Of floats. Each is given a generator and a size.
_FILLS: dict[str, Callable[[np.random.Generator, int], Array]] = {
    "ramp": lambda _, size: np.linspace(-3, 3, size),
    "normal": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.random(size),
    "ones": lambda _, size: np.ones(size),
    "zeros": lambda _, size: np.zeros(size),
}
_STARTS = {"int": 1, "float": 1.0, "bool": False, "str": "", "dtype": np.dtype(np.float32)}


class Control(NamedTuple):
    widget: Any
    read: Callable[[], Any]


def first_value(attribute: Attribute) -> Any:
    """For an op with no example."""
    if attribute.has_default:
        return attribute.default
    return next(iter(attribute.type.choices), _STARTS.get(attribute.type.text))


def for_attribute(
    attribute: Attribute, value: Any, rank: int, changed: Callable[[], None]
) -> Control:
    choices = [*attribute.type.choices]
    read: Callable[[Any], Any] = lambda given: given  # noqa: E731
    if isinstance(value, bool):
        widget = widgets.Checkbox(value=value, indent=False)
    elif "Literal" in attribute.type.text and value in choices:
        widget = widgets.Dropdown(options=[repr(c) for c in choices], value=repr(value))
        read = {repr(choice): choice for choice in choices}.__getitem__
    elif type(value) is int and abs(value) < 2**31:
        is_axis = attribute.name in ("axis", "dim") and -rank <= value < rank
        low, high = (-rank, rank - 1) if is_axis else (min(0, 2 * value), max(8, 2 * value))
        widget = widgets.IntSlider(value, min=low, max=high)
    elif type(value) is float and math.isfinite(value):
        widget = _float_slider(value)
    elif isinstance(value, str):
        widget = widgets.Text(value, continuous_update=False)
    elif isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        widget, read = _dtypes(np.dtype(value)), as_dtype
    else:
        start = spell_value(value)
        widget = widgets.Text(start, continuous_update=False, disabled="<" in start)
        read = lambda text: value if text == start else _literal(attribute.name, text)  # noqa: E731
    widget.add_class("wb-fill")
    shown = [widget, widget := _exact(widget)] if widget.has_trait("readout") else [widget]
    parts.on_input(widget, changed)
    return Control(
        parts.row(parts.label(attribute.name, "wb-name"), *shown), lambda: read(widget.value)
    )


def _exact(slider: Any) -> Any:
    """A field beside a slider. It takes any value, and stretches the slider to it."""
    field = (widgets.IntText if isinstance(slider.value, int) else widgets.FloatText)(slider.value)
    slider.readout = False

    is_log = slider.has_trait("base")

    def steps_apart() -> float:
        if not is_log:
            return float(abs(slider.value - field.value) / slider.step)
        return (
            abs(math.log10(slider.value / field.value)) / slider.step
            if field.value > 0
            else math.inf
        )

    def follow(_: object) -> None:
        with parts.drawing():
            if not is_log:
                slider.min, slider.max = min(slider.min, field.value), max(slider.max, field.value)
            slider.value = field.value

    def lead() -> None:
        # The browser rounds the slider to its step and reports that, which is not a move.
        is_at_an_end = (
            is_log
            and not 10.0**slider.min <= field.value <= 1
            and slider.value in (10.0**slider.min, 1)
        )
        if steps_apart() > 0.501 and not is_at_an_end:
            field.value = round(slider.value, 12) or slider.value

    field.observe(follow, "value")
    parts.on_input(slider, lead)
    return field.add_class("wb-short")


def _float_slider(value: float) -> Any:
    size = math.floor(math.log10(abs(value))) if value else 0
    if value > 0 and size < -2:
        return widgets.FloatLogSlider(value=value, min=max(size - 3, -320), max=0)
    reach = 1.0 if 0 <= value < 1 else min(4 * max(abs(value), 0.25), 1e308)
    low, step = -reach if value < 0 else 0, 10.0 ** (math.floor(math.log10(reach)) - 2)
    return widgets.FloatSlider(value, min=low, max=reach, step=step)


def _dtypes(dtype: np.dtype[Any]) -> Any:
    return widgets.Dropdown(options=[*dict.fromkeys([*_DTYPES, dtype.name])], value=dtype.name)


def _literal(name: str, text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        raise CallError(
            f"{name} is {text!r}. Write a Python literal, such as (1, 2) or None."
        ) from None


def for_input(
    port: Input, example: list[Array] | None, beside: Spec, changed: Callable[[], None]
) -> Control:
    """It reads as the port's list of arrays. `beside` is for one that has no example."""
    absent = port.arity is Arity.OPTIONAL and not example
    starts: list[Array | None] = (
        [*example] if example else [None] * (1 + (port.arity is Arity.DYNAMIC))
    )
    rows = [
        _Array(port.label(i), start, beside, port.arity is Arity.OPTIONAL, absent, changed)
        for i, start in enumerate(starts[:8])
    ]
    children = [each.widget for each in rows]
    if port.arity is not Arity.DYNAMIC:
        return Control(children[0], rows[0].read)
    count = widgets.IntSlider(2 if example is None else len(example), max=max(8, len(starts)))
    parts.on_input(count.add_class("wb-fill"), changed)

    def read() -> list[Array]:
        beyond = [[start] for start in starts[8:] if start is not None]
        given = [each.read() for each in rows] + beyond
        return [array for i in range(count.value) for array in given[i % len(given)]]

    counter = parts.row(parts.label(f"len({port.name})", "wb-name"), count)
    return Control(widgets.VBox([counter, *children]), read)


class _Array:
    def __init__(
        self,
        name: str,
        example: Array | None,
        beside: Spec,
        optional: bool,
        absent: bool,
        changed: Callable[[], None],
    ) -> None:
        self._name, self._example = name, example
        like = beside if example is None else example
        fills = (
            (["example"] if example is not None else [])
            + [*_FILLS]
            + (["absent"] if optional else [])
        )
        self._shape = widgets.Text(
            ", ".join(map(str, like.shape)),
            placeholder="scalar",
            continuous_update=False,
        )
        self._dtype = _dtypes(like.dtype)
        self._fill = widgets.Dropdown(options=fills, value="absent" if absent else fills[0])
        fields = (
            self._shape.add_class("wb-fill"),
            self._dtype.add_class("wb-short"),
            self._fill.add_class("wb-short"),
        )
        has_range = example is not None and example.dtype.kind in "iu" and example.size
        ends = (example.min(), example.max()) if example is not None and has_range else (0, 3)
        self._range = widgets.Text("{}, {}".format(*ends), continuous_update=False).add_class(
            "wb-short"
        )
        self._integers = parts.row(
            parts.label("", "wb-name"), parts.label("integers from, to"), self._range
        )
        parts.reveal(self._integers, False)
        inputs = (parts.on_input(each, changed) for each in (*fields, self._range))
        self.widget = widgets.VBox(
            [parts.row(parts.label(name, "wb-name"), *list(inputs)[:-1]), self._integers]
        )

    def read(self) -> list[Array]:
        if self._fill.value == "absent":
            return []
        words = self._shape.value.translate(str.maketrans("()[],x", "      ")).split()
        if not all(map(str.isdecimal, words)) or math.prod(map(int, words)) > _MOST_ELEMENTS:
            raise CallError(
                f"The shape of {self._name} is {self._shape.value!r}. Write sizes such as 3, 4, "
                f"of at most {_MOST_ELEMENTS:,} elements in all."
            )
        shape, dtype = tuple(map(int, words)), as_dtype(self._dtype.value)
        is_ranged = dtype.kind in "iu" and self._fill.value in ("ramp", "normal", "uniform")
        parts.reveal(self._integers, is_ranged)
        if self._fill.value != "example" or self._example is None:
            rng, size = np.random.default_rng(list(self._name.encode())), math.prod(shape)
            values = self._drawn(rng, size) if is_ranged else _FILLS[self._fill.value](rng, size)
            values = (
                values > values.mean() if dtype.kind == "b" and size and np.ptp(values) else values
            ).reshape(shape)
        else:
            values = (
                self._example if shape == self._example.shape else np.resize(self._example, shape)
            )
        return [values.astype(dtype, copy=False)]

    def _drawn(self, rng: np.random.Generator, size: int) -> Array:
        ends = [int(each) for each in re.findall(r"-?\d+", self._range.value)]
        if len(ends) != 2 or not -(2**62) < ends[0] <= ends[1] < 2**62:
            raise CallError(
                f"The range of {self._name} is {self._range.value!r}. Write its least and its "
                "greatest value, such as 0, 9."
            )
        low, high = ends
        if self._fill.value == "normal":
            return np.asarray(
                np.rint(rng.normal((low + high) / 2, (high - low) / 6, size)).clip(low, high)
            )
        is_ramp = self._fill.value == "ramp"
        return (
            low + np.arange(size) % (high - low + 1)
            if is_ramp
            else rng.integers(low, high + 1, size)
        )
