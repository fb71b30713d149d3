"""How a check, or anything else, watches Triton launches. It subclasses `Observer`."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.errors import CrashError

if TYPE_CHECKING:
    from workbench.interpreter.ir import Operation
    from workbench.interpreter.launching import Launch
    from workbench.interpreter.memory import Access


class OutOfBounds(CrashError):
    """The access was not made."""

    #: The kernel's line, which tells one such fault from another.
    place = ""


class Hazard(NamedTuple):
    """Something about a launch that would go wrong on a GPU, or that its author should know."""

    #: The name of the check that it belongs to.
    check: str
    #: The same for each report of one fault.
    place: str
    message: str
    is_fault: bool = True


class Observer:
    """Each method does nothing, and any of them may raise to end the launch."""

    #: If any observer says no, launches are announced and not run.
    wants_results = True

    def choose(self, configurations: Sequence[str]) -> int:
        """Return which of an autotuner's configurations runs, counted round if there are fewer."""
        return 0

    def begin(self, launch: "Launch") -> None:
        """The kernel is about to run."""

    def begin_program(self, launch: "Launch") -> None:
        """`launch.program` is about to run."""

    def decide(self, operation: "Operation", outcome: int) -> None:
        """A branch went one way, a loop made that many turns, or a mask let lanes through.

        A mask's outcome is 0 for none, 1 for some and 2 for all.
        """

    def access(self, launch: "Launch", access: "Access") -> None:
        """Elements inside a tensor are about to be read or written."""

    def undefined(self, launch: "Launch", operation: "Operation", name: str, lanes: Any) -> None:
        """A load from `name` has a mask and no `other`. The observer may fill `lanes`."""

    def end(self, launch: "Launch") -> None:
        """Every program has run."""


current: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextlib.contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    """Tell these, and no others, of the launches that the block makes on this thread."""
    token = current.set(observers)
    try:
        yield
    finally:
        current.reset(token)
