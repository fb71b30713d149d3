"""What an op keeps for its checks: sample calls, a reference, valid inputs and waivers."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.code.digests import digest
from workbench.code.listing import spell_value
from workbench.errors import CallError
from workbench.runtime.cells import Cell
from workbench.schema.arrays import describe, with_strides


class Example:
    """A private copy of a call's arguments. Defaults are left out, so that they follow edits."""

    #: For a recorded call, a gradient or None for each of its outputs, as NumPy arrays.
    upstream: Sequence[Any] = ()
    #: For a recorded call of a module, its parameters and buffers as they were.
    own: Mapping[str, Any] = {}
    #: The dtype that autocast was on for, if it was.
    autocast = ""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        keep: Any = with_strides,
        lend: Any = None,
    ) -> None:
        """`keep` makes its own copy, and `lend` the ones that it gives out, if those differ."""
        (self._args, self._kwargs), self._lend = keep((args, kwargs)), lend or keep

    def like(self, other: "Example") -> "Example":
        """Itself, with all that was recorded along with the other."""
        self.upstream, self.own, self.autocast = other.upstream, other.own, other.autocast
        return self

    @functools.cached_property
    def digest(self) -> str:
        return digest((self._args, sorted(self._kwargs.items()))).text

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Fresh copies, which a kernel may write to."""
        return self._lend((self._args, self._kwargs))  # type: ignore[no-any-return]

    def __str__(self) -> str:
        named = (f"{name}={spell_value(value)}" for name, value in self._kwargs.items())
        return f"({', '.join([*map(spell_value, self._args), *named])})"


REFERENCE, INPUTS = "reference function", "inputs function"
CHECK_NAMES = (
    *("shape", "layout", "mutation", "aliasing", "determinism", "reference", "precision"),
    *("gradient", "memory", "nonfinite", "races"),
)


def choices_of(op: str, make: Any) -> dict[str, int | Sequence[Any]]:
    """Return what to try for each parameter of an `inputs` function: a size, or the choices."""
    if not callable(make):
        raise CallError(f"[{op}] got {describe(make)} for inputs. Give it a function.")
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(make).parameters.items():
        default = parameter.default
        is_listed = isinstance(default, tuple | list | range)
        if default is parameter.empty or (is_listed and not len(default)):
            known = "".join(f" {k}={v!r}," for k, v in found.items())
            raise CallError(
                f"[{op}] its inputs function has{known and known + ' and'} no value to try for "
                f"{name!r}. Give it a default: an int for a size, or a tuple of choices."
            )
        found[name] = default if is_listed or type(default) is int else (default,)
    return found


@dataclass(frozen=True)
class Note:
    """It is kept as an example is, and takes the place of one with the same `digest`."""

    #: `REFERENCE`, `INPUTS`, or the name of a check that is waived.
    digest: str
    #: The function, or the reason.
    value: Any


@dataclass
class KeptExample:
    example: Any
    #: The cell, draft or source that gave it.
    giver: object
    #: Given along with the kernel, so the next definition's examples replace it.
    own: bool

    def replaces(self, old: "KeptExample") -> bool:
        cells = isinstance(self.giver, Cell) and isinstance(old.giver, Cell)
        rerun = cells and self.giver.repeats(old.giver)  # type: ignore[attr-defined]
        redefined = self.own and old.own and old.giver is not self.giver
        if isinstance(self.example, Note) and isinstance(old.example, Example):
            return False
        return rerun or redefined or old.example.digest == self.example.digest
