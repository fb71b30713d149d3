"""Small helpers for wording: counts, and errors for misspelt attributes."""

from typing import TYPE_CHECKING, Any

from workbench.errors import suggest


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
