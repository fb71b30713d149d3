"""Writing a kernel's instructions. A subclass of `Builder` can add to them, as for a debugger."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from workbench.interpreter.ir import Line, Operation, Type
from workbench.interpreter.registers import (
    Instruction,
    Kind,
    Label,
    Register,
    Site,
    Value,
    dtype_of,
    held_as,
)

Shape = tuple[int, ...]


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Builder:
    #: Whether what is the same in all programs is computed once, before them.
    shares = True
    #: Whether the TTIR is to have a `tt.print` for each assignment of a variable.
    shows_variables = False

    def __init__(self) -> None:
        self.shared: list[Instruction] = []
        self.body: list[Instruction] = []
        self.sites: list[Site] = []
        #: The operation that is being lowered, and the innermost line of the user's around it.
        self.operation = Operation("", [], [], [], {})
        self.line = Line()
        self._known: dict[object, Register] = {}

    # What a subclass may change

    def emit(
        self,
        name: str,
        out: Value | None,
        inputs: Sequence[Value | None] = (),
        numbers: Sequence[Any] = (),
        site: Site | None = None,
        lanes: int | None = None,
        function: Callable[..., Any] | None = None,
    ) -> None:
        lanes = (out.lanes if out else 1) if lanes is None else lanes
        instruction = Instruction(name, out, inputs, lanes, numbers, site, self.line, function)
        (self.shared if out and out.register.is_shared else self.body).append(instruction)

    def access(
        self, name: str, site: Site, inputs: Sequence[Value | None], numbers: Sequence[int] = ()
    ) -> Value:
        """Load, store or update raw bits. The inputs begin with the pointers and the mask."""
        assert inputs[0]
        site.is_masked = inputs[1] is not None
        out = self.new(inputs[0].shape, f"i{8 * dtype_of(site.element).itemsize}")
        result = None if name == "store" else out
        self.emit(f"{name}.{out.element}", result, inputs, numbers, site, out.lanes)
        return out

    def turns(self, bounds: Sequence[Value], site: Site) -> tuple[Value, Value]:
        """Return a variable with a loop's count of turns, and its step. All have 64 bits."""
        self.emit("turns", count := self.new((), "i64"), bounds, site=site)
        return count, bounds[2]

    def widened(self, kind: Type) -> Type:
        """Return the type to compute a value in."""
        return kind

    def variable_assigned(self, operation: Operation, value: Value) -> None:
        """Handle one of the prints that `shows_variables` asks for."""

    def lowered(self, operation: Operation, results: Sequence[Any]) -> None:
        """Add to an operation, whose instructions have all been written."""

    # Values

    def new(self, shape: Shape, element: str, pointee: str = "", *, shared: bool = False) -> Value:
        size = math.prod(shape) * int(held_as(element)[1:]) // 8
        return Value(Register(size, shared), shape, element, pointee)

    def compute(
        self,
        name: str,
        inputs: Sequence[Value],
        shape: Shape,
        element: str,
        numbers: Sequence[int] = (),
        lanes: int | None = None,
    ) -> Value:
        """Return the result of a step that depends only on its inputs and cannot fail."""
        shared = self.shares and all(each.register.is_shared for each in inputs)
        key = name, math.prod(shape), *numbers, *(each.register for each in inputs)
        if shared and key in self._known:
            return Value(self._known[key], shape, element)
        self.emit(
            name, out := self.new(shape, element, shared=shared), inputs, numbers, None, lanes
        )
        if shared:
            self._known[key] = out.register
        return out

    def alike(self, *values: Value) -> list[Value]:
        """Return them broadcast to one shape."""
        if len({each.shape for each in values}) == 1:
            return list(values)
        shape = np.broadcast_shapes(*(each.shape for each in values))
        return [self.broadcast(each, shape) for each in values]

    def map(self, step: str, *values: Value, element: str = "") -> Value:
        """Apply a step to each lane. With no type in its name, it is that of the first value."""
        alike, name = self.alike(*values), step if "." in step else f"{step}.{values[0].held}"
        return self.compute(name, alike, alike[0].shape, element or values[0].element)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        chosen = self.map(f"select.{a.raw}", condition, a, b, element=a.element)
        return chosen._replace(pointee=a.pointee)

    def constant(self, number: Any, element: str, shape: Shape = (), step: int = 0) -> Value:
        held = held_as(element)
        if held[0] == "f":
            number = np.asarray(number, dtype_of(held)).view(dtype_of(f"i{held[1:]}"))
        bits = (int(number) + 2**63) % 2**64 - 2**63
        return self.compute(f"fill.i{held[1:]}", [], shape, element, [bits, step])

    def broadcast(self, value: Value, shape: Shape) -> Value:
        if value.lanes == math.prod(shape):
            return value._replace(shape=shape)
        own = (1,) * (len(shape) - len(value.shape)) + value.shape
        steps = [step if size > 1 else 0 for size, step in zip(own, strides_of(own), strict=True)]
        return self.take(value, shape, steps)

    def take(self, value: Value, shape: Shape, strides: Sequence[int], start: int = 0) -> Value:
        """Return a copy of a strided view."""
        numbers = [0, start, *_axes(shape, strides_of(shape), strides)]
        taken = self.compute(f"copy.{value.raw}", [value], shape, value.element, numbers)
        return taken._replace(pointee=value.pointee)

    def put(self, into: Value, value: Value, strides: Sequence[int], start: int = 0) -> None:
        """Copy a value to a strided view of a variable."""
        numbers = [start, 0, *_axes(value.shape, strides, strides_of(value.shape))]
        self.emit(f"copy.{value.raw}", into, [value], numbers, lanes=value.lanes)

    def variable(self, like: Value) -> Value:
        return self.new(like.shape, like.element, like.pointee)

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """Assign all at once, so that two variables may change places."""
        pairs = [(a, b) for a, b in zip(variables, values, strict=True) if a.register != b.register]
        changed = {variable.register for variable, _ in pairs}
        pairs = [(a, self.copy(b) if b.register in changed else b) for a, b in pairs]
        for variable, value in pairs:
            self.put(variable, value, strides_of(value.shape))

    def copy(self, value: Value) -> Value:
        self.put(copy := self.variable(value), value, strides_of(value.shape))
        return copy

    # Effects

    def site(self, kind: Kind | None = None, **facts: Any) -> Site:
        self.sites.append(Site(len(self.sites), self.operation.name, self.line, kind, **facts))
        return self.sites[-1]

    def require(self, holds: Value, words: str, error: type[Exception] | None = None) -> None:
        site = self.site(words=words, error=error)
        self.emit("require", None, [holds], site=site, lanes=holds.lanes)

    def call(
        self,
        function: Callable[..., Any],
        inputs: Iterable[Value | None],
        *,
        if_watched: bool = False,
    ) -> None:
        """Call Python with the execution and the inputs, which are only good until it returns."""
        self.emit("call", None, list(inputs), [0, if_watched], function=function)

    def by_numpy(
        self, function: Callable[..., Any], inputs: Sequence[Value], shape: Shape, element: str
    ) -> Value:
        """Return the result of a function of arrays, for what the executor has no step for."""
        out = self.new(shape, element)
        self.emit("call", out, inputs, [0, False], function=lambda _, *arrays: function(*arrays))
        return out

    def place(self, label: Label) -> Label:
        label.position = len(self.body)
        return label


def _axes(shape: Sequence[int], to: Sequence[int], source: Sequence[int]) -> list[int]:
    """Return the numbers of a copy's axes, with those merged that can be."""
    axes: list[list[int]] = []
    for size, to_step, step in zip(shape, to, source, strict=True):
        if axes and axes[-1][1:] == [size * to_step, size * step]:
            axes[-1] = [axes[-1][0] * size, to_step, step]
        elif size > 1:
            axes.append([size, to_step, step])
    return [number for axis in [[1, 1, 1]] * (2 - len(axes)) + axes for number in axis]
