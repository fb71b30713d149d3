"""`wb.op` and the like: a workbench's methods, as functions that act on the current one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from workbench.live.workbench import Workbench, current

F = TypeVar("F", bound=Callable[..., Any])


def _on_current(method: F) -> F:
    name = method.__name__

    @functools.wraps(getattr(Workbench, name))
    def function(*args: Any, **kwargs: Any) -> Any:
        return getattr(current(), name)(*args, **kwargs)

    function.__module__, function.__qualname__ = "workbench", name
    vars(function)["__signature__"] = inspect.signature(method)
    return cast(F, function)


op = _on_current(current().op)
load = _on_current(current().load)
watch = _on_current(current().watch)
reload = _on_current(current().reload)
reset = _on_current(current().reset)
dashboard = _on_current(current().dashboard)
on_reset = _on_current(current().on_reset)
