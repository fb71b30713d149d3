"""Functions that run when a workbench is reset."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from workbench.code.origins import importing_module
from workbench.errors import DefinitionError
from workbench.runtime.cells import Cell
from workbench.runtime.locks import interruptibly
from workbench.schema.arrays import describe


class Hook:
    """A function that `wb.reset()` runs. It can still be called as itself."""

    def __init__(self, function: Callable[[], object], when: str, cell: Cell | None) -> None:
        try:
            inspect.signature(function).bind()
        except TypeError:
            raise DefinitionError(
                f"on_reset got {getattr(function, '__name__', describe(function))}. Give it a "
                "function that can be called with no arguments, and say when=... by keyword."
            ) from None
        except ValueError:
            pass  # A built-in, such as a dict's clear, whose signature is unknown.
        functools.update_wrapper(self, function, updated=())
        self._function, self._cell = function, cell
        self._name: str = getattr(function, "__qualname__", type(function).__name__)
        path = (importing_module() or {}).get("__file__")
        self._file = os.path.realpath(path) if isinstance(path, str) else None
        self._when = when
        self._removed = False

    def __call__(self) -> Any:
        return self._function()

    def remove(self) -> None:
        """Stop running it on reset. Removing it twice does nothing."""
        self._removed = True

    def __repr__(self) -> str:
        name = self._name.rpartition("<locals>.")[2]
        return f"{name} ({'removed' if self._removed else self._when + ' reset'})"


def add_hook(hooks: list[Hook], new: Hook) -> list[Hook]:
    """The hooks with `new` in place of those that it is a new version of."""
    return [*(old for old in hooks if not old._removed and not _replaces(new, old)), new]


def due(hooks: list[Hook], when: str | None = None) -> list[Hook]:
    return [hook for hook in hooks if not hook._removed and when in (None, hook._when)]


def without_copies(hooks: list[Hook], from_files: list[Hook]) -> list[Hook]:
    """The hooks, less those left by an ordinary import of a file that a source now has."""
    loaded = {hook._file for hook in from_files} - {None}
    return [hook for hook in hooks if hook._file not in loaded]


def run(hooks: list[Hook]) -> list[BaseException]:
    """Run them all, whatever they raise, and return that."""
    failures: list[BaseException] = []
    for hook in hooks:
        try:
            interruptibly(hook)
        except BaseException as error:
            error.add_note(f"in reset hook {hook!r}; the reset went on")
            failures.append(error)
    return failures


def raise_first(failures: list[BaseException]) -> None:
    for other in failures[1:]:
        failures[0].add_note(f"Another hook failed too: {other!r}")
    if failures:
        raise failures[0]


def _replaces(new: Hook, old: Hook) -> bool:
    if new._cell and new._cell.repeats(old._cell):
        return True
    if new._function == old._function:
        return new._when == old._when
    # An edited cell cannot be recognised, but a function's name can, if it has one of its own.
    named = inspect.isfunction(new._function) and new._name.isidentifier() and new._name != "_"
    same_run = new._cell is not None and new._cell is old._cell
    return named and not same_run and (new.__module__, new._name) == (old.__module__, old._name)
