"""Reaching the wrappers that hold a layer's `forward` on the instance, as accelerate's hooks do."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from workbench.code.objects import attributes
from workbench.code.snapshot import contents


class Rebinder:
    """A replacer of one function in all that an instance's own `forward` holds."""

    def __init__(self, is_old: Callable[[Any], bool], new: Any) -> None:
        self._is_old, self._new, self._seen = is_old, new, {id(new)}

    def rebind(self, instance: Any) -> None:
        self._instance = instance
        if "forward" in vars(instance):
            self._in_table(vars(instance))

    def _in_table(self, table: dict[str, Any]) -> None:
        table |= {k: new for k, old in table.items() if (new := self._replaced(old)) is not old}

    def _replaced(self, value: Any) -> Any:
        if self._is_old(value):
            return self._new
        if type(value) is MethodType and value.__self__ is self._instance:
            function = self._replaced(value.__func__)
            return value if function is value.__func__ else MethodType(function, value.__self__)
        is_layer = hasattr(type(value), "forward")
        if callable(value) and not (is_layer or isinstance(value, type) or id(value) in self._seen):
            self._seen.add(id(value))
            self._look_into(value)
        return value

    def _look_into(self, value: Any) -> None:
        if type(value) is FunctionType:
            if value.__code__.co_argcount and value.__defaults__:
                value.__defaults__ = tuple(map(self._replaced, value.__defaults__))
            for cell in value.__closure__ or ():
                if (new := self._replaced(old := contents(cell))) is not old:
                    cell.cell_contents = new
        elif isinstance(value, functools.partial):
            function, *args = map(self._replaced, (value.func, *value.args))
            value.__setstate__((function, tuple(args), value.keywords, vars(value)))  # type: ignore[attr-defined]
            self._in_table(value.keywords)
        elif type(value) is MethodType:
            self._replaced(value.__self__)
        self._in_table(attributes(value))
