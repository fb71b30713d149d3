"""Guards against other threads, forks and Ctrl-C."""

import contextlib
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from typing import Any

_LOCKS: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A re-entrant lock that a forked child does not inherit from another thread."""

    def __init__(self) -> None:
        self.inner = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self.inner.acquire()

    def __exit__(self, *_: object) -> None:
        self.inner.release()


def _renew_locks() -> None:
    for lock in _LOCKS:
        if lock.inner.acquire(blocking=False):
            lock.inner.release()
        else:
            lock.inner = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. It is for bookkeeping, never for users' code."""
    on_main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if on_main else None
    if not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *args: held.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
