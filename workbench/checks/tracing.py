"""Watching where a run goes: the branches of its Python, and all that its Triton kernels decide."""

import contextlib
import dis
import functools
import itertools
import math
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from workbench.checks.findings import Reach
from workbench.checks.refusals import TooCostly, is_library
from workbench.code.bytecode import nested_code
from workbench.code.listing import is_cell
from workbench.interpreter.observers import Observer
from workbench.runtime import isolation

#: The name of the worker's step while Triton compiles a kernel.
COMPILING = "compiling"
_PLAIN = (str, int, float)
_TESTS = ("COMPARE_OP", "CONTAINS_OP", "IS_OP")
#: After this many instructions, a run's lines are only counted.
_MOST_INSTRUCTIONS = 3000
#: The work of a line of Python, of a Triton launch, of one of its programs at the least, and of
#: one lane of one of its steps.
_LINE, _LAUNCH, _PROGRAM, _LANE = 0.7, 800, 0.5, 0.001


class Branch(NamedTuple):
    """One way out of a two-way decision."""

    #: Words for its line, and what tells it from other decisions there.
    place: str
    which: object
    way: bool
    #: Whether a report names it if the other way is never taken. A guard's way only raises.
    is_named: bool = True


def spell_place(file: str, line: int | None) -> str:
    return f"line {line} of its cell" if is_cell(file) else f"{os.path.basename(file)}:{line}"


@functools.cache
def _jumps(code: CodeType, file: str) -> dict[int, tuple[str, int, bool]]:
    """Return each conditional jump's place, target and whether it is a guard, by its offset."""
    steps = list(dis.get_instructions(code))

    def raises(offset: int) -> bool:
        ends = ("RAISE", "RETURN", "JUMP", "POP_JUMP", "STORE")
        names = (s.opname for s in steps if s.offset >= offset and s.opname.startswith(ends))
        return next(names, "").startswith("RAISE")

    jumps = [s for s in steps if "JUMP" in s.opname and "_IF_" in s.opname and s.positions]
    lines = {s.offset: s.positions.lineno for s in jumps if s.positions}
    guards = {lines[s.offset] for s in jumps if raises(s.argval) or raises(s.offset + 2)}
    return {
        s.offset: (spell_place(file, lines[s.offset]), s.argval, lines[s.offset] in guards)
        for s in jumps
    }


class Tracer(Observer):
    """An observer that adds one run to `reach`, and stops a run that does more than `most` work."""

    #: If not, only the worker's limit on CPU time ends a loop in Python.
    stops_loops = True
    judges_fit = False

    def __init__(
        self, reach: Reach, configuration: int, most: float, *, is_op: bool, is_dry: bool
    ) -> None:
        self._is_dry = is_dry
        self._reach, self._configuration, self._is_op = reach, configuration, is_op
        self._most, self._instructions = reach.work + most, 0
        #: The code that ran, with its globals and the values that its parameters first had.
        self._ran: dict[CodeType, tuple[Mapping[str, Any], dict[str, Any]]] = {}
        self._decisions: set[tuple[Any, int]] = set()

    def _spend(self, work: float) -> None:
        self._reach.work += work
        if self._reach.work > self._most:
            raise TooCostly

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before `settrace`.
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(None)
            for site, outcome in self._decisions:
                place = spell_place(*site.line)
                is_branch = site.name in ("scf.if", "cf.cond_br")
                self._reach.features.add(
                    Branch(place, "", bool(outcome), self._is_op)
                    if is_branch
                    else (place, (site.name, site.number), outcome)
                )

    def _enter(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code not in self._ran:
            if is_library(frame.f_globals) or _is_machinery(frame):
                return None
            self._reach.has_own_code |= self._is_op
            self._ran[code] = frame.f_globals, _plain_among(frame.f_locals)
        jumps, pending = _jumps(code, code.co_filename), None
        frame.f_trace_opcodes = bool(jumps) and self._instructions < _MOST_INSTRUCTIONS

        def step(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal pending
            if event == "line" and (self.stops_loops or self._reach.work + _LINE < self._most):
                self._spend(_LINE)
            elif event == "opcode":
                if pending is not None:
                    place, target, is_guard = jumps[pending]
                    is_named = self._is_op and not is_guard
                    self._reach.features.add(
                        Branch(place, pending, frame.f_lasti == target, is_named)
                    )
                pending = frame.f_lasti if frame.f_lasti in jumps else None
                self._instructions += 1
                frame.f_trace_opcodes = self._instructions < _MOST_INSTRUCTIONS
            return step

        return step

    def choose(self, configurations: Sequence[str]) -> int:
        if self._is_op and len(configurations) > len(self._reach.configurations):
            self._reach.configurations = list(configurations)
        return self._configuration

    def compiling(self) -> contextlib.AbstractContextManager[None]:
        return isolation.during(COMPILING)

    def begin(self, launch: Any) -> None:
        reach, source, function = self._reach, launch.source, launch.source.kernel.fn
        specialisation = launch.kernel, source.key
        reach.compiled.add(specialisation)
        self._ran.setdefault(function.__code__, (function.__globals__, _plain_among(launch.named)))
        if not self._is_dry and reach.work + math.prod(launch.grid) * _PROGRAM > self._most:
            raise TooCostly
        if self._is_op:
            reach.constexprs |= {v for v in source.constants.values() if type(v) is int}
            reach.features |= {specialisation, (launch.kernel, *(min(n, 3) for n in launch.grid))}
            reach.integers |= {*launch.grid, *(v for v in launch.named.values() if type(v) is int)}

    def prepare(self, execution: Any) -> None:
        self._reach.launches += self._is_op and all(execution.launch.grid)
        self._reach.work += _LAUNCH
        self._counted = 0

    def progress(self, execution: Any) -> None:
        isolation.begin()  # The interpreter's own slowness is no hang.
        pairs = zip(execution.code.sites, execution.counts["outcomes"].tolist(), strict=True)
        self._decisions |= {
            (site, n) for site, ways in pairs if ways for n in range(4) if ways >> n & 1
        }
        self._reach.work += _LANE * (execution.work - self._counted)
        self._counted = execution.work
        if not execution.error:
            self._spend(0)

    def end(self, execution: Any) -> None:
        self._reach.blocks |= execution.code.blocks

    def note_constants(self, arguments: Mapping[str, Any]) -> None:
        """Add what the code that ran compares those arguments with, and anything else with."""
        found = defaultdict(list, self._reach.constants)
        for outer, (scope, held) in self._ran.items():
            for variable, group in (
                pair for code in nested_code(outer) for pair in _groups(code, scope)
            ):
                for name, value in arguments.items():
                    holds = variable in held and repr(held[variable]) == repr(value)
                    if holds or (type(value) is str and value in group):
                        found[name] += group
                found[""] += [each for each in group if not isinstance(each, str)]
        self._reach.constants = {k: list(dict.fromkeys(v)) for k, v in found.items()}


def _is_machinery(frame: FrameType) -> bool:
    """True for Python's frozen and generated code, and for all that an import runs."""
    if frame.f_code.co_filename.startswith("<frozen ") or not frame.f_builtins:
        return True
    callers = (str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
    inside = itertools.takewhile(lambda name: not name.startswith(__package__), callers)
    return any(name.endswith(("importlib", "importlib._bootstrap")) for name in inside)


def _plain_among(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in values.items() if each is None or type(each) in _PLAIN}


def _groups(code: CodeType, scope: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each variable with the constants that it is tested against, and each table of words."""
    by_variable: dict[str, list[Any]] = defaultdict(list)
    variable, steps = "", list(dis.get_instructions(code))
    for step, following in zip(steps, [*steps[1:], steps[0]], strict=True):
        value = step.argval
        if step.opname == "LOAD_GLOBAL":
            value = scope.get(value, ())
            value = value.value if type(value).__name__ == "constexpr" else value
        elif step.opname not in ("LOAD_CONST", "LOAD_SMALL_INT"):
            if "LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF":
                variable = value[-1] if isinstance(value, tuple) else value
            elif step.opname == "LOAD_ATTR":
                variable = ""
            continue
        is_many = type(value) in (tuple, list, set, frozenset, dict) and len(value) <= 32
        items = sorted((v for v in (value if is_many else [value]) if type(v) in _PLAIN), key=repr)
        if following.opname in _TESTS:
            by_variable[variable] += items
        elif is_many and following.opname != "CALL_KW" and all(type(v) is str for v in items):
            yield "", items
    yield from by_variable.items()
