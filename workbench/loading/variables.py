"""Noticing that one module has written into another, as with a table of plug-ins."""

from types import FunctionType, ModuleType
from typing import Any

from workbench.code import origins

_MOST_ITEMS = 1000


def shallow_state(namespace: dict[str, Any]) -> object:
    """A value that changes when a variable is rebound, or something a few levels inside it is."""
    text = getattr(namespace.get("__loader__"), "data", None)
    finds_subclasses = isinstance(text, bytes) and b"__subclasses__" in text
    return [
        (
            name,
            _state(value, 3),
            finds_subclasses and isinstance(value, type) and len(type.__subclasses__(value)),
        )
        for name, value in namespace.copy().items()
        if not name.startswith("__") and not isinstance(value, ModuleType)
    ]


def _state(value: Any, depth: int) -> object:
    kind, inside = type(value), None
    if isinstance(value, dict | list | set):
        inside = value
    elif kind is FunctionType:
        inside = vars(value).get("registry")  # That of functools.singledispatch.
    elif origins.is_users_class(value if isinstance(value, type) else kind):
        inside = getattr(value, "__dict__", None)
    if inside is None or depth == 0:
        return id(value)
    items = inside.values() if hasattr(inside, "values") else inside
    few = len(inside) <= _MOST_ITEMS
    return (
        id(value),
        len(inside),
        [_state(item, depth - 1) for item in list(items)] if few else None,
    )
