"""What an op keeps for its checks: sample calls, a reference and waivers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.code.digests import digest
from workbench.code.listing import spell_value
from workbench.runtime.cells import Cell
from workbench.schema.arrays import with_strides


class Example:
    """A private copy of a call's arguments. Defaults are left out, so that they follow edits."""

    #: For a recorded call, a gradient or None for each of its outputs, as NumPy arrays.
    upstream: Sequence[Any] = ()
    #: For a recorded call of a module, its parameters and buffers as they were.
    own: Mapping[str, Any] = {}
    #: Whether it was recorded under autocast, and so may mix dtypes.
    autocast = False

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], copy: Any = with_strides
    ) -> None:
        self._args, self._kwargs, self._copy = copy(args), copy(kwargs), copy

    def like(self, other: "Example") -> "Example":
        """Itself, with all that was recorded along with the other."""
        self.upstream, self.own, self.autocast = other.upstream, other.own, other.autocast
        return self

    @functools.cached_property
    def digest(self) -> str:
        return digest((self._args, sorted(self._kwargs.items()))).text

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Fresh copies, which a kernel may write to."""
        return self._copy(self._args), self._copy(self._kwargs)

    def __str__(self) -> str:
        named = (f"{name}={spell_value(value)}" for name, value in self._kwargs.items())
        return f"({', '.join([*map(spell_value, self._args), *named])})"


REFERENCE = "reference function"
CHECK_NAMES = (
    *("shape", "layout", "mutation", "aliasing", "determinism", "reference", "precision"),
    *("gradient", "memory", "nonfinite", "races"),
)


@dataclass(frozen=True)
class Note:
    """It is kept as an example is, and takes the place of one with the same `digest`."""

    #: `REFERENCE`, or the name of a check that is waived.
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
