"""The globals that a traced function read. A graph keeps what they stood for, and must say so."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from workbench.code.digests import CODE_TYPES
from workbench.code.snapshot import MISSING, Snapshot
from workbench.graphs.values import map_leaves


class _Names(Snapshot):
    """It follows code, and does not read data, which may be a model's weights."""

    def _token(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, CODE_TYPES):
            return super()._token(value)
        if kind is functools.partial or kind is MethodType:
            return self._token(value.__func__ if kind is MethodType else value.func)
        wrapped = inspect.getattr_static(value, "__wrapped__", None)  # A graph has its function.
        return self._token(wrapped) if callable(wrapped) else ""


class Globals:
    def __init__(self, function: Callable[..., Any]) -> None:
        names = _Names()
        for code in (function, type(function)):
            names.add("", code)
        read = [(b.place, b.name, b.value) for b in names.bindings() if not b.sealed]
        name = getattr(function, "__name__", "")
        modules = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
        own = [(place, name, function) for place in modules if place.get(name) is function]
        found = {
            (id(place), name): (place, name, value)
            for place, name, value in [*read, *own]
            if type(place) is dict and value is not MISSING
        }
        self._places = [place for place, _, _ in found.values()]
        self._names = [name for _, name in found]
        self._values = [value for _, _, value in found.values()]

    def take_changed(self) -> list[str]:
        """The names that stand for something else than the last time. Each run asks."""
        now = list(map(dict.get, self._places, self._names))
        if not any(map(operator.is_not, now, self._values)):
            return []
        before, self._values = self._values, now
        each = zip(self._places, self._names, before, now, strict=True)
        return sorted({name for place, name, *pair in each if name in place and _differ(*pair)})


def _differ(old: Any, new: Any) -> bool:
    """An equal array does, since the graph will not see the writes to it."""
    if old is new:
        return False
    leaves: list[Any] = []
    map_leaves(leaves.append, new)
    plain = all(
        type(leaf).__module__ == "builtins" or isinstance(leaf, type | np.generic | np.dtype)
        for leaf in leaves
    )
    return not plain or Snapshot().add("", old) != Snapshot().add("", new)
