"""The sample calls that an op keeps."""

from dataclasses import dataclass
from typing import Any

from workbench.code.digests import digest
from workbench.code.listing import spell_value
from workbench.schema.arrays import copied


class Example:
    """A private copy of a call's arguments. Defaults are left out, so that they follow edits."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], copy: Any = copied) -> None:
        self._args, self._kwargs, self._copy = copy(args), copy(kwargs), copy
        self.digest = digest((self._args, sorted(self._kwargs.items()))).text

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Fresh copies, which a kernel may write to."""
        return self._copy(self._args), self._copy(self._kwargs)

    def __str__(self) -> str:
        named = (f"{name}={spell_value(value)}" for name, value in self._kwargs.items())
        return f"({', '.join([*map(spell_value, self._args), *named])})"


@dataclass
class KeptExample:
    example: Example
    #: The cell, draft or source that gave it.
    giver: object
    #: Given along with the kernel, so the next definition's examples replace it.
    own: bool
