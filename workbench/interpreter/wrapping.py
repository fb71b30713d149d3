"""Finding 32-bit arithmetic that wraps, in launches that are too large to run.

The grid's last program runs twice on no memory at all: as it is, and with every integer in 64
bits. If the two touch other addresses, something has wrapped.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter.building import Builder
from workbench.interpreter.execution import Execution
from workbench.interpreter.ir import Line, Operation, Type
from workbench.interpreter.launching import Launch
from workbench.interpreter.observers import KernelFault
from workbench.interpreter.registers import Site, Value, dtype_of

_MOST_ACCESSES = 2000
_GROWING = ("arith.muli", "arith.addi", "arith.shli")


class _Run(Execution):
    def __init__(self, launch: Launch, builder: type[Builder]) -> None:
        super().__init__(launch, builder=builder)
        self.first = math.prod(launch.grid) - 1
        self.addresses: list[bytes] = []
        self.overflows: list[Line] = []

    def tick(self, work: int, started: int) -> None:
        if len(self.addresses) > _MOST_ACCESSES or work > 2**29:
            raise UnsupportedError("It waits for a value in memory, or goes on for long.")


class _Hollow(Builder):
    """A builder for which every element is zero, and a loop takes only its first and last turns."""

    def access(
        self, name: str, site: Site, inputs: Sequence[Value | None], numbers: Sequence[int] = ()
    ) -> Value:
        def note(run: _Run, pointers: Any, mask: Any) -> None:
            run.addresses.append(pointers[... if mask is None else mask].tobytes())
            run.tick(0, 0)

        assert inputs[0]
        self.call(note, inputs[:2])
        return self.constant(0, f"i{8 * dtype_of(site.element).itemsize}", inputs[0].shape)

    def turns(self, bounds: Sequence[Value], site: Site) -> tuple[Value, Value]:
        count, step = super().turns(bounds, site)
        leap = self.map("mul", step, self.map("sub", count, self.constant(1, "i64")))
        return self.copy(self.map("min", count, self.constant(2, "i64"))), leap

    def require(self, holds: Value, words: str, error: type[Exception] | None = None) -> None:
        """Require nothing, since what the kernel requires of real values is not met here."""


class _Wide(_Hollow):
    def widened(self, kind: Type) -> Type:
        return kind._replace(element="i64") if kind.element == "i32" else kind

    def lowered(self, operation: Operation, results: Sequence[Any]) -> None:
        line, shifts = self.line, operation.name == "arith.shrui"

        def note(run: _Run, result: Any) -> None:
            if not shifts and np.abs(result).max() >= 2**31:
                run.overflows.append(line)
            elif shifts and not run.overflows and result.max() >= 2**32:
                raise UnsupportedError("It packs bits into 32, which means something else in 64.")

        if (shifts or operation.name in _GROWING) and operation.operand_types[0].element == "i32":
            self.call(note, results)


def wrapped_line(launch: Launch) -> str:
    """Return the line at which an offset or a mask of the launch wraps, or nothing."""
    if not all(launch.grid):
        return ""
    try:
        (wide := _Run(launch, _Wide)).run()
    except Exception:  # It needs its integers narrow, as for a bitcast, or it needs real values.
        return ""
    if not wide.overflows:
        return ""
    narrow = _Run(launch, _Hollow)
    with contextlib.suppress(UnsupportedError, KernelFault):
        narrow.run()
    return str(wide.overflows[0]) if narrow.addresses != wide.addresses else ""
