"""Plain-text cards and tables, and the attribute errors of the objects that print as them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from workbench.errors import suggest


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def card(title: str, fields: dict[str, str | Sequence[str]]) -> str:
    """A title over labelled values. A value may have several lines; empty ones are left out."""
    shown = {k: v.splitlines() if isinstance(v, str) else v for k, v in fields.items() if v}
    width = max(map(len, shown), default=0)
    lines = [
        f"  {'' if i else label:{width}}  {line}".rstrip()
        for label, values in shown.items()
        for i, line in enumerate(values)
    ]
    return "\n".join([title, *lines])


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def no_attribute(owner: object, name: str) -> AttributeError:
    hint = "" if name.startswith("_") else suggest(name, dir(owner))
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}.{hint}")


class Suggesting:
    """Offers the closest name for a misspelt attribute."""

    if not TYPE_CHECKING:  # A type checker would take every name to exist.

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name)
