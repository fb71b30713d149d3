"""Guards against other threads, forks, exit and Ctrl-C."""

import _thread
import contextlib
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from workbench import _native

T = TypeVar("T")


class WeakSet(weakref.WeakSet[T]):
    """One that can be gone through while another thread adds to it."""

    data: set[weakref.ref[T]]

    def __iter__(self) -> Iterator[T]:
        return (item for ref in self.data.copy() if (item := ref()) is not None)


_AWAITED: dict[int, weakref.ref[Any]] = {}


def when_collected(owner: object, action: Callable[[], object]) -> None:
    """Unlike `weakref.finalize`, it does nothing at exit, where that one races with threads."""
    awaited, exiting = _AWAITED, sys.is_finalizing  # By then the globals may be gone.

    def run(ref: weakref.ref[Any]) -> None:
        del awaited[id(ref)]
        if not exiting():
            action()

    ref = weakref.ref(owner, run)
    awaited[id(ref)] = ref


_LOCKS: WeakSet[Any] = WeakSet()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that a forked child does not inherit from another thread.

    Entering and leaving stay in C: Ctrl-C could land in a Python method, and leave it held.
    """

    def __init__(self) -> None:
        _LOCKS.add(self)


def _renew_locks() -> None:
    for lock in _LOCKS:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_renew_locks)


class _Holding:
    """A handler for SIGINT that keeps it for the one that it stands in for."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler
        self.held: tuple[Any, ...] = ()

    def __call__(self, *arguments: Any) -> None:
        self.held = arguments

    def give_way(self) -> None:
        signal.signal(signal.SIGINT, self.handler)
        _native.rearm_signals()
        held, self.held = self.held, ()
        if held:
            self.handler(*held)


def _handler() -> Any:
    on_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if on_main else None


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. A `finally` alone is not safe from it."""
    handler = _handler()
    if not callable(handler) or isinstance(handler, _Holding):
        yield
        return
    holding = _Holding(handler)
    signal.signal(signal.SIGINT, holding)
    try:
        yield
    finally:
        if callable(holding.handler):
            holding.give_way()


def interruptibly(function: Callable[[], Any]) -> Any:
    """Run users' code, or wait, inside `uninterrupted`."""
    holding = _handler()
    if not isinstance(holding, _Holding):
        return function()
    try:
        holding.give_way()
        return function()
    finally:
        try:
            _hold_again(holding)
        except KeyboardInterrupt:
            _hold_again(holding)
            raise


def _hold_again(holding: _Holding) -> None:
    if (handler := signal.getsignal(signal.SIGINT)) is not holding:
        holding.handler = handler  # type: ignore[assignment]  # The code may have set its own.
        if callable(handler):
            signal.signal(signal.SIGINT, holding)
