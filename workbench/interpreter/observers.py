"""How a check, a debugger or anything else watches Triton launches. It subclasses `Observer`."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from workbench.errors import CrashError
from workbench.interpreter.ir import Line

if TYPE_CHECKING:
    from workbench.interpreter.execution import Execution
    from workbench.interpreter.launching import Launch


class Hazard(NamedTuple):
    """Something about a launch that would go wrong on a GPU, or that its author should know."""

    #: The name of the check that it belongs to.
    check: str
    #: The same for each report of one fault.
    place: str
    message: str
    is_fault: bool = True
    kernel: str = ""
    line: Line = Line()


class Place(NamedTuple):
    """A step of a call. One of PyTorch's own has no launch."""

    line: Line
    #: Its number among the call's launches.
    launch: int | None = None
    program: tuple[int, ...] = ()


class KernelFault(CrashError):
    """A Triton kernel has done what is undefined on a GPU. An access out of bounds is not made."""

    hazard: Hazard

    @staticmethod
    def of(hazard: Hazard) -> "KernelFault":
        fault = KernelFault(hazard.message)
        fault.hazard = hazard
        return fault

    def at_its_line(self) -> "KernelFault":
        """Return it with a traceback that has the kernel's line, in place of the interpreter's."""
        (file, number), name = self.hazard.line, self.hazard.kernel
        statement = ast.parse("raise fault")
        for node in (statement.body[0], statement.body[0].exc):  # type: ignore[attr-defined]
            # With no columns, nothing is underlined.
            vars(node).update(lineno=number, end_lineno=number, col_offset=-1, end_col_offset=-1)
        try:
            code = compile(statement, file, "exec").replace(co_name=name)
            exec(code, {"fault": self.with_traceback(None)})
        except KernelFault:
            assert self.__traceback__
            self.__traceback__ = self.__traceback__.tb_next
        return self


class Observer:
    """A watcher of launches. Each method does nothing, and any may raise to end the launch."""

    #: If any observer says no, launches are announced and not run.
    wants_results = True
    #: If any says no, a kernel that is too large for the GPU runs all the same.
    judges_fit = True

    def choose(self, configurations: Sequence[str]) -> int:
        """Return which of an autotuner's configurations runs, counted round if there are fewer."""
        return 0

    def compiling(self) -> AbstractContextManager[None]:
        """Return a context for Triton's compiler to run in."""
        return contextlib.nullcontext()

    def begin(self, launch: "Launch") -> None:
        """Called before the kernel is compiled and run. This is when to set `launch.builder`."""

    def prepare(self, execution: "Execution") -> None:
        """Called before the first program. This is when to set what the execution is to track."""

    def progress(self, execution: "Execution") -> None:
        """Called every few milliseconds, and once more when it has ended, even with an `error`."""

    def end(self, execution: "Execution") -> None:
        """Called when every program has run."""

    def notice(self, hazard: Hazard) -> None:
        """Called with a hazard that a simulation has found, before it raises any fault."""


_current: ContextVar[tuple[Observer, ...] | None] = ContextVar("observers", default=None)
#: Those of the launches that no others are observing, on any thread.
everywhere: list[Observer] = []


def active() -> Sequence[Observer]:
    return everywhere if (found := _current.get()) is None else found


@contextlib.contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    """Tell these, and no others, of the launches that the block makes on this thread."""
    token = _current.set(observers)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in active():
            stack.enter_context(each.compiling())
        yield
