"""Finding programs of one launch that would race on a GPU, although here they run in turn."""

from collections import defaultdict
from typing import Any

import numpy as np

from workbench.interpreter.launching import Launch, spell_program
from workbench.interpreter.memory import Access, Kind
from workbench.interpreter.observers import Hazard, Observer
from workbench.schema.dtypes import Array

#: By kind of access, the kinds that it conflicts with.
_RIVALS = {
    Kind.READ: (Kind.WRITE, Kind.ATOMIC),
    Kind.WRITE: (Kind.WRITE, Kind.READ, Kind.ATOMIC),
    Kind.ATOMIC: (Kind.WRITE, Kind.READ),
}


class Races(Observer):
    def __init__(self, found: list[Hazard]) -> None:
        self._found = found
        #: The operations that have been reported, each with whether its race was harmless.
        self._reported: set[tuple[Any, bool]] = set()

    def begin(self, launch: Launch) -> None:
        #: Each access is known by its place here. None is at 0.
        self._accesses: list[Any] = [None]
        #: By storage and kind, an access to each element: the last write, or else the first.
        self._marks: dict[tuple[int, Kind], Array] = {}
        #: By the address of a lock, the programs that it has seen.
        self._passed: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)

    def begin_program(self, launch: Launch) -> None:
        #: The first access of the running program, and the programs known to come before it.
        self._start, self._before = len(self._accesses), set[tuple[int, ...]]()

    def access(self, launch: Launch, access: Access) -> None:
        kind, buffer, indices = access.kind, access.buffer, np.reshape(access.indices, -1)
        addresses = indices * access.dtype.itemsize + buffer.start
        if kind is Kind.ATOMIC and indices.size == 1:
            # One whose result is used may take a lock, or count the programs that are done.
            passed = self._passed[int(addresses[0])]
            self._before |= passed if access.is_used else set()
            passed |= {launch.program, *self._before}
        storage = buffer.tensor.untyped_storage()
        key = storage.data_ptr()
        places = (addresses - key) // buffer.itemsize
        for rival in (each for each in _RIVALS[kind] if (key, each) in self._marks):
            marks = self._marks[key, rival].take(places, mode="clip")
            if (lanes := np.flatnonzero((marks > 0) & (marks < self._start))).size:
                self._judge(launch, access, rival, lanes, marks)
        self._accesses.append((launch.program, access.operation))
        if (key, kind) not in self._marks:
            self._marks[key, kind] = np.zeros(storage.nbytes() // buffer.itemsize + 1, np.int32)
        marks = self._marks[key, kind]
        places = places if kind is Kind.WRITE else places[marks.take(places, mode="clip") == 0]
        marks.put(places, len(self._accesses) - 1, mode="clip")

    def _judge(
        self, launch: Launch, access: Access, rival: Kind, lanes: Array, marks: Array
    ) -> None:
        """Other programs have made accesses of the kind `rival` to those lanes."""
        same = np.zeros(marks.shape, bool)
        if access.values is not None and rival is not Kind.ATOMIC:
            before, after = (np.reshape(each, -1) for each in (access.before(), access.values))
            same = (before == after) | ((before != before) & (after != after))
        for harmless in (False, True)[: 1 + (rival is Kind.WRITE)]:
            if (access.operation, harmless) in self._reported:
                continue
            for lane in lanes[same[lanes] == harmless]:
                program, theirs = self._accesses[marks[lane]]
                if program in self._before:
                    continue
                offset = np.reshape(access.indices, -1)[lane]
                what = f"{access.kind} {access.buffer.name!r} at offset {offset}, which program "
                what += f"{spell_program(program)} "
                what += "also writes, with the same value" if harmless else rival
                words = launch.say(what, access.operation)
                if theirs.line != access.operation.line:
                    words += f"\nThe other access is at {theirs.line}"
                if not harmless:
                    words += "\nPrograms run in any order. "
                    words += "Use an atomic, or give each its own elements."
                place = f"{launch.kernel} {access.buffer.name}"
                self._found.append(Hazard("races", place, words, is_fault=not harmless))
                self._reported.add((access.operation, harmless))
                break
