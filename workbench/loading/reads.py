"""Noticing the files that a module opens while it runs, such as a table or a config."""

import contextlib
import importlib.util
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from workbench.code import opening, origins

#: Each is given a module's globals, an absolute path, and whether it is opened for writing.
listeners: list[Callable[[dict[str, Any], str, bool], None]] = []
#: The globals of the modules being run, with the threads from before each began.
running: list[tuple[dict[str, Any], list[threading.Thread]]] = []


def _on_open(frame: FrameType | None, path: str, writing: bool) -> None:
    namespace = _opener(frame)
    if namespace is None or not origins.is_users(namespace):
        return
    with contextlib.suppress(ValueError):
        path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
    for listener in listeners:
        listener(namespace, path, writing)


def _opener(frame: FrameType | None) -> dict[str, Any] | None:
    """Return the module for which a file is being opened."""
    while frame:
        scope, name = frame.f_globals, frame.f_code.co_name
        if name == "<module>" and scope.get("__spec__") and scope["__name__"] != "__main__":
            return scope
        if opening.is_not_for_user(frame):
            return None
        frame = frame.f_back
    thread = threading.current_thread()
    return next((scope for scope, before in running[::-1] if thread not in before), None)


opening.listeners.append(_on_open)
