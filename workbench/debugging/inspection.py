"""The caller's side of a debugger: one call of an op as it is now, and a worker to ask about it."""

import functools
import inspect
import operator
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from workbench import errors
from workbench.calls.call import Call
from workbench.calls.samples import runner_for
from workbench.checks.findings import Scales
from workbench.checks.search.case import Case
from workbench.checks.search.explorer import EXAMPLE_SECONDS
from workbench.checks.search.family import Family, call_of
from workbench.checks.subject import Subject
from workbench.code.watch import Watch
from workbench.debugging.facts import Launched, Overview, Steps
from workbench.debugging.session import Session
from workbench.hosted.defining import define
from workbench.interpreter.observers import Place
from workbench.interpreter.steps import Assignment
from workbench.live.op import Op
from workbench.runtime import kept
from workbench.runtime.basis import Basis
from workbench.runtime.examples import REFERENCE
from workbench.runtime.isolation import Lost, Worker
from workbench.schema.dtypes import Array

T = TypeVar("T")
#: The workers that were used last. The others are closed, and start again when they are needed.
_recent: deque[Worker] = deque()
_MOST_WORKERS = 3
_lock = threading.RLock()


def _following(value: Any) -> Callable[[], Any]:
    """Return a function for what now has the name of a function or class, as after an edit."""
    name, home = (
        getattr(value, "__name__", ""),
        sys.modules.get(getattr(value, "__module__", "") or ""),
    )
    scope = getattr(value and inspect.unwrap(value), "__globals__", None) or getattr(
        home, "__dict__", {}
    )
    found = scope.get(name)
    is_named = found is value or getattr(found, "__qualname__", None) == getattr(
        value, "__qualname__", ""
    )
    if isinstance(value, Op) or not (is_named and callable(value)):
        return lambda: value
    return lambda: found if callable(found := scope.get(name)) else value


class Inspection:
    def __init__(
        self,
        subject: Subject,
        target: Any,
        reference: Any,
        call: Call | None = None,
        kernel: str = "",
        seed: int = 0,
        scales: Scales = Scales(),  # noqa: B008
        is_given: bool = True,
    ) -> None:
        """By default, the call is the last example, and the kernel is the one that calls run."""
        self.subject, self._kernel, self._more = subject, kernel, (seed, scales, is_given)
        self._call = call or _example_of(subject)
        self._code = _following(target), _following(reference)
        self._seen, self._has_changed = (target, reference), False
        #: It counts the runs of other code.
        self.generation = 0
        self._start()

    def _start(self) -> None:
        subject, program = self.subject, self.subject.runner.program
        self.kernel = self._kernel if self._kernel in program.backends else program.chosen
        make = functools.partial(Session, subject, self._call, self.kernel, *self._more)
        self._worker = Worker(make, spawn=subject.needs_spawn, tick=lambda: None)
        self._finalizer = weakref.finalize(self, self._worker.close)
        self._basis, self._answers = Basis(subject.runner.op._lineage), dict[object, Any]()
        self._reference = Watch(functools.partial(kept.WithFiles, [subject.runner.reference]))
        self.generation += 1

    def close(self) -> None:
        self._worker.close()

    def is_outdated(self) -> bool:
        is_same = all(now() is then for now, then in zip(self._code, self._seen, strict=True))
        self._has_changed = self._has_changed or bool(self._reference.take_changed())
        return self._has_changed or not (is_same and self._basis.holds())

    def refresh(self) -> None:
        """Follow any edit."""
        with _lock:
            op, old = self.subject.runner.op, self.subject.runner
            op._program()
            if not self.is_outdated():
                return
            target, reference = (now() for now in self._code)
            if isinstance(target, Op):
                op = target
            elif target is not self._seen[0]:
                op = define(old.library, target, op.name, bench=op._bench)
            given = (
                op._catalog.notes(op._lineage).get(REFERENCE) if reference is None else reference
            )
            runner = runner_for(op, op._program(), given)
            self.subject = replace(self.subject, runner=runner)
            self._seen, self._has_changed = (target, reference), False
            self._finalizer()
            self._start()

    def ask(self, question: Callable[..., T], *args: Any) -> T:
        """Call a method of the worker's `Session`. The latest answer to each is kept."""
        with _lock:
            if self._answers.get(question, [None])[0] != args:
                self._answers[question] = args, self._in_worker(question, *args)
            return self._answers[question][1]  # type: ignore[no-any-return]

    def _in_worker(self, question: Callable[..., T], *args: Any) -> T:
        worker, was_used = self._worker, self._worker.is_used
        if worker not in _recent:
            _recent.append(worker)
            if len(_recent) > _MOST_WORKERS:
                _recent.popleft().close()
        try:
            return worker.run(question, *args, seconds=EXAMPLE_SECONDS)
        except Lost as lost:
            if was_used and not lost.hung:  # It ends with the thread that started it.
                return self._in_worker(question, *args)
            raise errors.CrashError(f"[{self.subject.name}] the call {lost}.") from None

    @property
    def overview(self) -> Overview:
        try:
            return self.ask(Session.overview)
        except errors.CrashError as error:
            self._answers[Session.overview] = (), Overview([], {}, f"T{error._problem[1:]}")
            return self.overview

    def spell_call(self) -> str:
        return self._call.spell(self.subject.name)

    def launch(self, index: int) -> "Launch":
        return Launch(self, index, self.overview.launches[index])

    def origin_at(self, place: Place | None) -> "Origin | None":
        if place is None:
            return None
        if place.launch is None:
            return Origin(None, None, place.line.number, place.line.source)
        return Origin(
            self.launch(place.launch),
            (*place.program, 0, 0)[:3],
            place.line.number,
            place.line.source,
        )

    def element(self, index: Any, output: Any) -> tuple[str, tuple[int, ...]]:
        """Return a result's label, and the index with none of it negative."""
        results, name = self.overview.results, self.subject.name
        by_name = {k: k for k in results} | dict(enumerate(results))
        if not isinstance(output, int | str) or output not in by_name:
            have = (
                f"They are 0 to {len(results) - 1}: {', '.join(results)}."
                if results
                else f"There is none. {self.overview.problem}"
            )
            raise errors.RangeError(f"[{name}] has no output {output!r}. {have}")
        label = by_name[output]
        return label, _within(
            index, results[label], f"[{name}] {label} has no index", negatives=True
        )


def _example_of(subject: Subject) -> Call:
    if subject.examples:
        return subject.examples[-1]
    with Worker(subject.take_over, spawn=subject.needs_spawn, tick=lambda: None) as worker:
        call = worker.run(call_of, Family(None, 0), Case())
    assert call
    return call


def _within(
    given: Any, sizes: Sequence[int], words: str, *, negatives: bool = False
) -> tuple[int, ...]:
    try:
        index = tuple(map(operator.index, given if isinstance(given, tuple | list) else [given]))
    except TypeError:
        index = (-1,) * (len(sizes) + 1)
    index += () if negatives else (0,) * (len(sizes) - len(index))
    if len(index) != len(sizes) or not all(
        (-n if negatives else 0) <= i < n for i, n in zip(index, sizes, strict=True)
    ):
        last = tuple(n - 1 for n in sizes)
        have = f"They go from {(0,) * len(sizes)} to {last}." if all(sizes) else "It is empty."
        raise errors.RangeError(f"{words} {given!r}. {have}")
    return tuple(i % n for i, n in zip(index, sizes, strict=True))


class Launch:
    """One launch of a Triton kernel.

    Attributes
    ----------
    kernel : str
        The kernel's name.
    grid : tuple of three ints
    arguments : dict
        By name, as they were before the launch. Tensors are NumPy arrays, in which
        memory that nothing has written holds 77.
    """

    def __init__(self, inspection: Inspection, index: int, facts: Launched) -> None:
        self._inspection, self._index = inspection, index
        self.kernel, self.grid = facts.kernel, facts.grid

    def _current(self) -> Inspection:
        (inspection := self._inspection).refresh()
        kernels = [each.kernel for each in inspection.overview.launches[self._index :][:1]]
        if kernels != [self.kernel]:
            raise errors.StaleError(
                f"[{inspection.subject.name}] was edited, and no longer makes this launch."
            )
        self.grid = inspection.overview.launches[self._index].grid
        return inspection

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self._current().ask(Session.arguments, self._index))

    def values(self, program: int | Sequence[int]) -> dict[str, list[Array]]:
        """Return, by variable, its value each time that the program assigned it.

        A helper's variable is named `helper.name`. A pointer is an offset, in elements.
        """
        found: dict[str, list[Array]] = {}
        steps = self._steps(program)
        if not steps.is_whole:
            errors.warn(f"Only the program's first {len(steps.steps):,} steps are kept.")
        for each in (step for step in steps.steps if isinstance(step, Assignment)):
            name = each.name if each.function == self.kernel else f"{each.function}.{each.name}"
            found.setdefault(name, []).append(each.values.copy())
        return found

    def _steps(self, program: Any) -> Steps:
        inspection = self._current()
        at = _within(
            program, self.grid, f"[{inspection.subject.name}] {self.kernel} has no program"
        )
        return inspection.ask(
            Session.steps, self._index, int(np.ravel_multi_index(at, self.grid, order="F"))
        )

    def __index__(self) -> int:
        return self._index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Launch) and (other._inspection, other._index) == (
            self._inspection,
            self._index,
        )

    def __hash__(self) -> int:
        return self._index

    def __repr__(self) -> str:
        return f"<launch {self._index}: {self.kernel}, grid {self.grid}>"


class Origin(NamedTuple):
    """A step of a call. For PyTorch code, `launch` and `program` are None."""

    launch: Launch | None
    program: tuple[int, ...] | None
    line: int
    source: str
