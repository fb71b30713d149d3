"""The globals that a traced function read. A graph keeps what they stood for, and must say so."""

import operator
from collections.abc import Callable
from typing import Any

from workbench.runtime.digests import CODE_TYPES
from workbench.runtime.snapshot import MISSING, Snapshot


class _Names(Snapshot):
    """It follows code, and does not read data, which may be a model's weights."""

    def _token(self, value: Any) -> str:
        return super()._token(value) if issubclass(type(value), CODE_TYPES) else ""


class Globals:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner = getattr(function, "__func__", None) or getattr(function, "func", function)
        names = _Names()
        names.add("", inner if isinstance(inner, CODE_TYPES) else type(inner))
        found = {
            (id(b.place), b.name): b
            for b in names.bindings()
            if type(b.place) is dict and b.value is not MISSING and not b.sealed
        }.values()
        self._places: list[Any] = [binding.place for binding in found]
        self._names = [binding.name for binding in found]
        self._values = [binding.value for binding in found]

    def take_changed(self) -> list[str]:
        """The names that stand for something else than the last time. Each run asks."""
        now = list(map(dict.get, self._places, self._names))
        if not any(map(operator.is_not, now, self._values)):
            return []
        before, self._values = self._values, now
        return [
            name
            for place, name, old, new in zip(self._places, self._names, before, now, strict=True)
            if new is not old
            and name in place
            and Snapshot().add("", old) != Snapshot().add("", new)
        ]
