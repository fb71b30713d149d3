"""Small helpers for wording: counts, and errors for misspelt attributes and wrong arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from workbench.errors import CallError, suggest

F = TypeVar("F", bound=Callable[..., Any])


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def no_attribute(owner: object, name: str) -> AttributeError:
    hint = "" if name.startswith("_") else suggest(name, dir(owner))
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}.{hint}")


def saying_what_it_takes(message: Callable[[Any], str]) -> Callable[[F], F]:
    """Make a method refuse arguments that do not fit with `message(self)`, not Python's words."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except TypeError:
                try:
                    inspect.signature(method).bind(self, *args, **kwargs)
                except TypeError:
                    raise CallError(message(self)) from None
                raise

        return cast(F, checked)

    return decorate


class Suggesting:
    """Offers the closest name for a misspelt attribute."""

    if not TYPE_CHECKING:  # A type checker would take every name to exist.

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name)
