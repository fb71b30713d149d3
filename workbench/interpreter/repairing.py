"""Noticing each step that makes a NaN or an infinity, and putting a finite value in its place."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from workbench.interpreter.building import Builder
from workbench.interpreter.execution import Execution
from workbench.interpreter.launching import Launch
from workbench.interpreter.observers import Observer, Place
from workbench.interpreter.registers import Label, Site, Value, is_float

#: The steps that only move values.
_MOVING = ("copy", "select", "gather", "take_lane", "put_lane")


class Repairs(Observer):
    """A repairer of all such steps but the first `kept`, for NumPy's or PyTorch's arrays."""

    def __init__(self, kept: float = math.inf, *, of_infinities: bool = False) -> None:
        """With `of_infinities`, the steps are those that make a NaN of anything else."""
        self._kept, self._of_infinities, self._launch = kept, of_infinities, -1
        self.count = 0
        #: That of the last step that was left alone.
        self.place: Place | None = None

    def is_bad(self, array: Any) -> Any:
        return array != array if self._of_infinities else array - array != 0

    def tainted(self, inputs: Sequence[Any], *, by_lane: bool) -> Any:
        """Return where a step's result has a bad input, or else whether any of it does."""
        found = (self.is_bad(each) if by_lane else self.is_bad(each).any() for each in inputs)
        return functools.reduce(operator.or_, found)

    def step(self, out: Any, tainted: Any, place: Callable[[], Place]) -> None:
        if (made := self.is_bad(out) & ~tainted).any():
            self.count += 1
            if self.count > self._kept:
                out[made] = 1
            elif self.count == self._kept:
                self.place = place()

    def begin(self, launch: Launch) -> None:
        launch.builder = _Repairing
        self._launch += 1

    def lanes(self, execution: Execution, site: Site, out: Any, *inputs: Any) -> None:
        by_lane = all(each.size == out.size for each in inputs) and "dot" not in site.name
        tainted = self.tainted(
            [x.reshape(out.shape) if by_lane else x for x in inputs], by_lane=by_lane
        )
        self.step(out, tainted, lambda: Place(site.line, self._launch, execution.program))


class _Repairing(Builder):
    shares = False

    def emit(
        self,
        name: str,
        out: Value | None,
        inputs: Sequence[Value | None] = (),
        *rest: Any,
        **more: Any,
    ) -> None:
        super().emit(name, out, inputs, *rest, **more)
        floats = [each for each in inputs if each and is_float(each.element)]
        if not (out and floats and is_float(out.element)) or name.startswith(_MOVING):
            return
        site, end = self.site(), Label()

        def tell(execution: Execution, *arrays: Any) -> None:
            for each in execution.observers:
                if isinstance(each, Repairs):
                    each.lanes(execution, site, *arrays)

        super().emit(f"jump_if_finite.{out.held}", None, [out], [end], lanes=out.lanes)
        self.call(tell, [out, *floats])
        self.place(end)
