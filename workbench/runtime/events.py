"""What has happened in a workbench, for views and exports to follow. A call is not an event."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

_KEPT = 200


class Event(NamedTuple):
    time: float
    #: One word, such as "added" or "failed".
    kind: str
    summary: str


class Events:
    def __init__(self) -> None:
        self.log: deque[Event] = deque(maxlen=_KEPT)
        self.subscribers: list[Callable[[], None]] = []

    def subscribe(self, wake: Callable[[], None]) -> Callable[[], None]:
        """Return the undo. `wake` runs under locks and on any thread, so it may run no op."""
        self.subscribers.append(wake)
        return lambda: self.subscribers.remove(wake)

    def emit(self, kind: str, summary: str) -> None:
        self.log.append(Event(time.time(), kind, summary))
        self.touch()

    def touch(self) -> None:
        """Something has changed that is not worth a line in the log."""
        for wake in tuple(self.subscribers):
            wake()


def some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
