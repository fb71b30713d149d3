"""Worker processes, such as a `DataLoader`'s, which keep the copy of an op that they began with."""

import select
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
    """`active_children` would reap one that has ended, and a `join` elsewhere then misses it."""
    children = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
    started = [popen for child in children if hasattr(popen := child._popen, "sentinel")]
    return {popen.pid: popen for popen in started if _is_running(popen)}


def _is_running(popen: Any) -> bool:
    ended = select.poll()
    ended.register(popen.sentinel)
    return popen.returncode is None and not ended.poll(0)
