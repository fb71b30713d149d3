"""The errors that the workbench raises, and the way it warns."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any


class WorkbenchError(Exception):
    """The base of every error that the workbench raises."""

    @property
    def _problem(self) -> str:
        """The message, without the name of the op that it begins with."""
        return str(self).partition("] ")[2] if str(self).startswith("[") else str(self)


class DefinitionError(WorkbenchError, TypeError):
    """A signature, annotation or rule cannot be accepted."""


class CallError(WorkbenchError, TypeError):
    """The arguments do not fit the schema."""


class ContractError(WorkbenchError, ValueError):
    """A result disagrees with the schema or the `infer` rule."""

    #: The shapes at fault: a gradient's and its input's, or the one that a `Spec` refused.
    _shapes: Sequence[Any] = ()


class UnsupportedError(WorkbenchError, NotImplementedError):
    """The op lacks the capability asked for."""


class InUseError(WorkbenchError, RuntimeError):
    """Something is still using what was to be unregistered or reset."""


class ExistsError(InUseError, FileExistsError):
    """A save would replace a file that holds something else."""


class StaleError(WorkbenchError, RuntimeError):
    """A handle or holder is used after its end."""


class LoadError(WorkbenchError, ImportError):
    """A source cannot be loaded. The cause is chained."""


class BuildError(WorkbenchError, RuntimeError):
    """A kernel cannot be compiled."""

    #: The files that the compiler read, in which the mistake may be.
    _read: Sequence[str] = ()


class InvalidError(WorkbenchError, ValueError):
    """A dialect refuses a value, as its framework would."""


class KernelError(WorkbenchError, RuntimeError):
    """A native kernel threw an exception, or returned a status other than 0."""


class CrashError(WorkbenchError, RuntimeError):
    """A C++ or Triton kernel faulted, and the process was kept alive."""


class CheckError(WorkbenchError, AssertionError):
    """An op failed a check."""


class MissingError(UnsupportedError, ImportError):
    """An optional dependency is not installed."""


class RangeError(WorkbenchError, IndexError):
    """There is no such element, output or program."""


class NotFoundError(WorkbenchError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes.


def require(package: str, extra: str) -> None:
    import importlib.util

    if importlib.util.find_spec(package) is None:
        raise MissingError(f'{package} is not installed. Run: pip install "op-workbench[{extra}]"')


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence to append that offers the closest choice, or nothing."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices if not choice.startswith("_")}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def warn(message: str) -> None:
    """Warn without a path in the text, which would differ between runs of a notebook."""
    warnings.warn_explicit(message, UserWarning, "<workbench>", 0, module="workbench")
