"""What every callback's context has: a lifetime, and a getter that works only inside it."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from workbench.dialects.ge.runtime import Scope
from workbench.dialects.ge.shapes import expired
from workbench.errors import StaleError

C = TypeVar("C", bound="Context")


class _Running(threading.local):
    context: "Context | None" = None


_running = _Running()


class Context:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def _live(self) -> None:
        if not self._scope.alive:
            raise expired(self)

    def _run(self, callback: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run a callback as the one that this is the context of, and then expire."""
        outer, _running.context = _running.context, self
        try:
            return callback(*args, **kwargs)
        finally:
            _running.context, self._scope.alive = outer, False


def running(kind: type[C], getter: str, callback: str) -> C:
    context = _running.context
    if not isinstance(context, kind):
        raise StaleError(f"{getter}() is available only inside {callback}.")
    return context
