"""Members of an enum that has been defined again. Users hold them across edits."""

import enum
from collections.abc import Callable
from typing import Any

from workbench.code.snapshot import Snapshot
from workbench.errors import CallError


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__.replace("__mp_main__", "__main__"), kind.__qualname__


def _is_same_member(member: enum.Enum, other: object) -> Any:
    if type(other) is type(member) or _name(type(other)) != _name(type(member)):
        return NotImplemented
    return isinstance(other, enum.Enum) and other.name == member.name


def equate_with_successors(namespace: dict[str, Any]) -> None:
    """Have a retired module's members equal their namesakes, wherever they are held."""
    for kind in list(namespace.values()):
        own = isinstance(kind, enum.EnumType) and kind.__module__ == namespace["__name__"]
        if own and kind.__eq__ is object.__eq__:
            kind.__eq__ = _is_same_member


def with_own_members(op: str, snapshot: Snapshot, function: Callable[..., Any]) -> Any:
    """The function, given the members of the enums that it knows in place of their namesakes."""
    kinds = {_name(cls): cls for cls, _ in snapshot.classes.values() if issubclass(cls, enum.Enum)}
    if not kinds:
        return function

    def own(value: Any) -> Any:
        if type(value) in (list, tuple):
            items = list(map(own, value))
            same = all(new is old for new, old in zip(items, value, strict=True))
            return value if same else type(value)(items)
        kind = kinds.get(_name(type(value))) if isinstance(value, enum.Enum) else None
        if kind is None or id(type(value)) in snapshot.classes:
            return value
        if value.name not in kind.__members__ and not issubclass(kind, enum.Flag):
            raise CallError(f"[{op}] got {value}, which {kind.__name__} no longer has.")
        return kind[value.name] if value.name in kind.__members__ else kind(value.value)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(own, args), **{name: own(each) for name, each in kwargs.items()})

    return call
