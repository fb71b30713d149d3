"""Finding programs of one launch that would race on a GPU, although here they run in turn."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.interpreter.inspection import Inspection
from workbench.interpreter.ir import Operation
from workbench.schema.dtypes import Array

if TYPE_CHECKING:
    from workbench.interpreter.memory import Buffer, Memory

_READ, _WRITE, _ATOMIC = "reads", "writes", "atomically updates"


class Races:
    def __init__(self, memory: "Memory", watch: Inspection) -> None:
        self._memory, self._watch = memory, watch
        #: Each access is known by its place here. None is at 0.
        self._accesses: list[Any] = [None]
        #: The first access of the running program.
        self._start = 1
        #: By storage and kind, an access to each element: the last write, or else the first.
        self._marks: dict[tuple[int, str], Array] = {}
        #: The programs that are known to come before this one, and those that each lock has seen.
        self._before: set[tuple[int, ...]] = set()
        self._passed: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)

    def begin_program(self) -> None:
        self._start, self._before = len(self._accesses), set()

    def read(self, operation: Operation, buffer: "Buffer", indices: Array, dtype: Any) -> None:
        self._access(_READ, (_WRITE, _ATOMIC), operation, buffer, indices, dtype)

    def write(self, operation: Operation, buffer: "Buffer", indices: Array, values: Array) -> None:
        same = np.asarray(buffer.view(values.dtype)[indices] == values)
        self._access(
            _WRITE, (_WRITE, _READ, _ATOMIC), operation, buffer, indices, values.dtype, same
        )

    def atomic(
        self, operation: Operation, buffer: "Buffer", indices: Array, dtype: Any, synchronizes: bool
    ) -> None:
        """One whose result is used may take a lock, or count the programs that are done."""
        if indices.size == 1:
            passed = self._passed[buffer.start + int(indices[0]) * dtype.itemsize]
            self._before |= passed if synchronizes else set()
            passed |= {self._memory.program, *self._before}
        self._access(_ATOMIC, (_WRITE, _READ), operation, buffer, indices, dtype)

    def _access(
        self,
        kind: str,
        rivals: tuple[str, ...],
        operation: Operation,
        buffer: "Buffer",
        indices: Array,
        dtype: Any,
        same: Array | None = None,
    ) -> None:
        storage, indices = buffer.tensor.untyped_storage(), np.reshape(indices, -1)
        key, unit = storage.data_ptr(), buffer.itemsize
        places = (indices * dtype.itemsize + buffer.start - key) // unit
        for rival in (each for each in rivals if (key, each) in self._marks):
            marks = self._marks[key, rival].take(places, mode="clip")
            for lane in np.flatnonzero((marks > 0) & (marks < self._start)):
                program, theirs = self._accesses[marks[lane]]
                harmless = same is not None and rival != _ATOMIC and same.reshape(-1)[lane]
                if program in self._before or (harmless and "races" in self._watch.remarks):
                    continue
                if harmless and rival == _READ:
                    continue
                access = f"{kind} {buffer.name!r} at offset {indices[lane]}"
                self._report(access, operation, rival, program, theirs, harmless=bool(harmless))
                if not harmless:
                    break
        self._accesses.append((self._memory.program, operation))
        if (key, kind) not in self._marks:
            self._marks[key, kind] = np.zeros(storage.nbytes() // unit + 1, np.int32)
        marks = self._marks[key, kind]
        places = places if kind == _WRITE else places[marks.take(places, mode="clip") == 0]
        marks.put(places, len(self._accesses) - 1, mode="clip")

    def _report(
        self,
        access: str,
        operation: Operation,
        rival: str,
        program: tuple[int, ...],
        theirs: Operation,
        *,
        harmless: bool,
    ) -> None:
        from workbench.interpreter.memory import spell_program

        what = f"{access}, which program {spell_program(program)} "
        what += "also writes, with the same value" if harmless else rival
        words = self._memory.say(what, operation)
        if theirs.line != operation.line:
            words += f"\nThe other access is at {theirs.line}"
        if harmless:
            self._watch.remarks.setdefault("races", words)
        else:
            advice = "Programs run in any order. Use an atomic, or give each its own elements."
            self._watch.faults.setdefault("races", f"{words}\n{advice}")
