"""The data that a traced function read. A graph is traced again when it changes."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from workbench.code.digests import Opaque
from workbench.code.probes import item
from workbench.code.walk import Walk
from workbench.code.watch import Watch


class _Traced(Walk):
    def __init__(self, function: Any, held: set[int], homes: list[Any], **options: Any) -> None:
        self._held = held
        super().__init__([function], **options)
        for home in homes:  # Defining the function itself again is a change too.
            self._take(
                item(home, function.__name__, home.get(function.__name__), function.__name__), ()
            )

    def is_passed_on(self, value: Any) -> bool:
        return id(value) in self._held or isinstance(value, Opaque)


def watch(function: Callable[..., Any], constants: list[Any], homes: list[Any]) -> Watch:
    """The graph holds the very arrays in `constants`, and so sees the writes to them."""
    held = {id(each) for array in constants for each in (array, array.base) if each is not None}
    return Watch(functools.partial(_Traced, function, held, homes), _loop_variables(function))


def homes_of(function: Any) -> list[dict[str, Any]]:
    """Return the globals of the modules that have the function under its own name."""
    name = getattr(function, "__name__", "")
    modules = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
    return [home for home in modules if home.get(name) is function]


def newest(function: Any, homes: list[dict[str, Any]]) -> Any:
    """Return the function as it was last defined. Its name may stand for something else by now."""
    bound = (home.get(function.__name__) for home in homes)
    alike = (f for f in bound if inspect.isfunction(f) and f.__name__ == function.__name__)
    return next((each for each in alike if each is not function), function)


def _loop_variables(function: Any) -> set[str]:
    """Those that it closes over. A graph for each turn of a loop is meant to keep that turn's."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    while frame and not any(each is code for each in frame.f_code.co_consts):
        frame = frame.f_back
    steps = itertools.pairwise(dis.get_instructions(frame.f_code)) if frame and code else ()
    return {b.argval for a, b in steps if (a.opname, b.opname) == ("FOR_ITER", "STORE_DEREF")}
