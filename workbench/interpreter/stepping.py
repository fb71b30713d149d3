"""Recording each assignment and each access of one program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.interpreter import buffers, frontend
from workbench.interpreter.buffers import Buffer
from workbench.interpreter.building import Builder
from workbench.interpreter.execution import Execution
from workbench.interpreter.ir import Line, Operation
from workbench.interpreter.launching import Launch
from workbench.interpreter.observers import Observer
from workbench.interpreter.registers import Register, Site, Value, dtype_of
from workbench.interpreter.steps import Access, Assignment, Step
from workbench.schema.dtypes import Array

MOST_STEPS, _MOST_BYTES = 50_000, 256 << 20


class Enough(Exception):
    """The program has ended, or has more steps than are kept."""


class Stepper(Observer):
    """A recorder of one program of one launch, which raises `Enough` once it has its steps."""

    def __init__(self, launch: int, program: int) -> None:
        self._left, self._program, self._bytes = launch + 1, program, 0
        self.steps: list[Step] = []
        self.is_whole = True

    def begin(self, launch: Launch) -> None:
        self._left -= 1
        if not self._left:
            launch.builder = _Showing

    def prepare(self, execution: Execution) -> None:
        if not self._left:
            execution.watched = execution.last = self._program

    def end(self, execution: Execution) -> None:
        if not self._left:
            raise Enough

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self._bytes += step.values.nbytes
        if len(self.steps) >= MOST_STEPS or self._bytes > _MOST_BYTES:
            self.is_whole = False
            raise Enough


class _Showing(Builder):
    shares, shows_variables = False, True

    def __init__(self) -> None:
        super().__init__()
        #: For what comes from a masked load, lane by lane, that mask.
        self._masks: dict[Register, Value] = {}

    def _show(self, make: Callable[..., list[Step]], inputs: Sequence[Value | None]) -> None:
        def show(execution: Execution, *arrays: Any) -> None:
            stepper = next(each for each in execution.observers if isinstance(each, Stepper))
            for each in make(execution, *arrays):
                stepper.add(each)

        self.call(show, inputs, if_watched=True)

    def compute(self, name: str, inputs: Sequence[Value], *rest: Any, **more: Any) -> Value:
        out = super().compute(name, inputs, *rest, **more)
        masks = (self._masks.get(each.register) for each in inputs if each.shape == out.shape)
        if not name.startswith(("copy", "select", "dot")) and (
            mask := next(filter(None, masks), None)
        ):
            self._masks[out.register] = mask
        return out

    def access(
        self, name: str, site: Site, inputs: Sequence[Value | None], numbers: Sequence[int] = ()
    ) -> Value:
        self._show(lambda execution, *arrays: _accesses(execution, site, *arrays), inputs[:2])
        bits = super().access(name, site, inputs, numbers)
        if inputs[1]:
            self._masks[bits.register] = self.copy(inputs[1])
        return bits

    def variable_assigned(self, operation: Operation, value: Value) -> None:
        number, function, name = (
            operation.attributes["prefix"].removeprefix(frontend.VARIABLE).split()
        )
        line, is_signed = Line(self.line.file, int(number)), operation.attributes["isSigned"][0]

        def assignment(execution: Execution, lanes: Any, mask: Any) -> list[Step]:
            mask, tensor = None if mask is None else mask.reshape(lanes.shape).copy(), ""
            if value.element == "ptr":
                index, offsets = buffers.split(lanes)
                buffer = _buffer(execution, int(index.flat[0]))
                tensor = buffer.name if buffer else "memory"
                lanes = offsets // buffer.itemsize if buffer else lanes
            lanes = np.array(lanes, dtype_of(value.element))
            lanes = (
                lanes.view(f"u{lanes.itemsize}")
                if lanes.dtype.kind == "i" and not is_signed
                else lanes
            )
            return [Assignment(line, function, name, lanes, mask, tensor)]

        self._show(assignment, [value, self._masks.get(value.register)])


def _buffer(execution: Execution, index: int) -> Buffer | None:
    return execution.reached[index] if 0 <= index < len(execution.reached) else None


def _accesses(execution: Execution, site: Site, pointers: Array, mask: Array | None) -> list[Step]:
    """Return one for each tensor that the lanes point into."""
    indices, offsets = buffers.split(pointers)
    found: list[Step] = []
    for index in np.unique(indices if mask is None or not mask.any() else indices[mask]):
        if buffer := _buffer(execution, int(index)):
            active = (indices == index) & (True if mask is None else mask)
            at, tensor = np.asarray(offsets[active]), buffer.tensor
            form = tuple(tensor.shape), tensor.stride()
            what = str(site.kind), buffer.name, at // buffer.itemsize, buffer.lacks(at)
            found.append(Access(site.line, *what, pointers.size, *form))
    return found
