"""Noticing the files that a module opens while it runs, such as a table or a config."""

import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from workbench import _native
from workbench.code import origins

_NOT_DATA = ("/dev/", "/proc/", "/sys/")

#: Each is given a module's globals, an absolute path, and whether it is opened for writing.
listeners: list[Callable[[dict[str, Any], str, bool], None]] = []
#: The globals of the modules being run, with the threads from before each began.
running: list[tuple[dict[str, Any], list[threading.Thread]]] = []


@functools.cache
def install() -> None:
    """It cannot be undone."""
    _native.on_open(_on_open)


def _on_open(file: Any, mode: Any, flags: int) -> None:
    writing = flags & os.O_ACCMODE != os.O_RDONLY
    if isinstance(file, int) or (mode is None and not writing):  # As `rmtree` opens a folder.
        return
    namespace = _opener(sys._getframe().f_back)
    if namespace is None or not origins.is_users(namespace):
        return
    try:
        path = os.path.abspath(os.fsdecode(file))
        if path.endswith(".pyc"):
            path = importlib.util.source_from_cache(path)
    except (OSError, TypeError, ValueError):
        return
    if not (path.startswith(_NOT_DATA) or "\0" in path or origins.is_installed(path)):
        for listener in listeners:
            listener(namespace, path, writing)


def _opener(frame: FrameType | None) -> dict[str, Any] | None:
    """The module for which a file is being opened. Not one that an import or we ourselves read."""
    while frame:
        scope, name = frame.f_globals, frame.f_code.co_name
        if name == "<module>" and scope.get("__spec__") and scope["__name__"] != "__main__":
            return scope
        package = str(scope.get("__name__")).partition(".")[0]
        if name == "_find_and_load" or package in ("workbench", "linecache"):
            return None
        frame = frame.f_back
    thread = threading.current_thread()
    return next((scope for scope, before in running[::-1] if thread not in before), None)
