"""Finding 32-bit arithmetic that wraps, in launches that are too large to run.

The grid's last program runs twice on no memory at all: as it is, and with every integer in 64
bits. If the two touch other addresses, something has wrapped.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.interpreter import frontend
from workbench.interpreter.ir import Operation
from workbench.interpreter.launching import Launch
from workbench.interpreter.machine import Machine
from workbench.interpreter.memory import Memory, Pointer

_MOST_STEPS = 2000


class _Hollow(Memory):
    """Every element is zero. Only the last program runs, and a loop's first and last turns."""

    def __init__(self, launch: Launch) -> None:
        super().__init__(replace(launch), ())
        self.touched: list[tuple[Operation, bytes]] = []
        self._steps = 0

    def programs(self) -> list[tuple[int, ...]]:
        return [tuple(size - 1 for size in self.launch.grid)] if all(self.launch.grid) else []

    def turns(self, operation: Operation, indices: range) -> Sequence[int]:
        return [indices[0], indices[-1]] if len(indices) > 2 else indices

    def decide(self, operation: Operation, outcome: int) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnsupportedError("It waits for a value in memory.")

    def _places(
        self, operation: Operation, verb: str, pointer: Pointer, mask: Any, dtype: np.dtype[Any]
    ) -> list[Any]:
        addresses = np.asarray(pointer.addresses)[... if mask is None else mask]
        self.touched.append((operation, addresses.tobytes()))
        return []


def wrapped_line(launch: Launch) -> str:
    """Return the line at which an offset or a mask of the launch wraps, or nothing."""
    module, overflows = frontend.in_64_bits(launch.source), list[Operation]()
    pairs = zip(module.inside(), launch.code.module.inside(), strict=True)
    arithmetic = ("arith.muli", "arith.addi", "arith.shli")
    was_narrow = {a for a, b in pairs if a.name in arithmetic and b.types[0].dtype == np.int32}

    def note(operation: Operation, result: Any) -> None:
        if operation in was_narrow and np.abs(result).max() >= 2**31:
            overflows.append(operation)
        elif operation.name == "arith.shrui" and not overflows and np.max(result) >= 2**32:
            raise UnsupportedError("It packs bits into 32, which means something else in 64.")

    narrow, wide = _Hollow(launch), _Hollow(launch)
    widened = [np.int64(each) if type(each) is np.int32 else each for each in launch.arguments]
    try:
        Machine(module, note).run(wide, widened)
    except Exception:  # It needs its integers narrow, as for a bitcast, or it needs real values.
        return ""
    with contextlib.suppress(UnsupportedError):
        launch.code.machine.run(narrow, launch.arguments)
    differs = [a for _, a in narrow.touched] != [a for _, a in wide.touched]
    return str(overflows[0].line) if overflows and differs else ""
