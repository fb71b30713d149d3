"""Worker processes, such as a `DataLoader`'s, which keep the copy of an op that they began with."""

import sys
import weakref
from typing import Any


class Workers:
    """Those that have a copy of one op."""

    def __init__(self) -> None:
        self._sent: weakref.WeakSet[Any] = weakref.WeakSet()
        #: The ones that began before the op did, or that the user has been told of.
        self._known = set(_running())

    def note_pickled(self) -> None:
        context = sys.modules.get("multiprocessing.context")
        if starting := context and context.get_spawning_popen():
            self._sent.add(starting)

    def take_new(self) -> set[int]:
        """The ids of those that are running, each only once."""
        new = {
            pid
            for pid, popen in _running().items()
            if pid not in self._known and (popen.method == "fork" or popen in self._sent)
        }
        self._known |= new
        return new


def _running() -> dict[int, Any]:
    module = sys.modules.get("multiprocessing.process")
    children = module.active_children() if module else []
    return {child.pid: child._popen for child in children if hasattr(child._popen, "method")}
