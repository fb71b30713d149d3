"""Stopping users' code that does not return."""

import contextlib
import ctypes
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from workbench import _native
from workbench.runtime.locks import Lock

T = TypeVar("T")
_SIGNAL = signal.SIGVTALRM
# A call may always take this many times as long as the longest before it.
_SLACK = 10


class Overdue(BaseException):
    """Not an `Exception`, so that the code which it stops does not catch it."""


def raise_in(thread: int, kind: type[BaseException]) -> None:
    """It comes at the thread's next Python instruction."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))


def _take_back() -> None:
    """By raising it here. After a plain cancel, Python 3.11 hangs under any profiler."""
    try:
        while True:
            raise_in(threading.get_ident(), Overdue)
    except Overdue:
        pass


class _Watchdog:
    """It stops Python code and C++ kernels on the thread that makes it.

    Only on the main thread can it also end a wait, such as a sleep.
    """

    def __init__(self, seconds: float, first: float) -> None:
        self._seconds, self._next = seconds, first
        self._thread, self._deadline = threading.get_ident(), math.inf
        self._lock, self._ended = Lock(), threading.Event()
        self._on_main = threading.current_thread() is threading.main_thread()
        self._handler = signal.signal(_SIGNAL, self._on_signal) if self._on_main else None
        self._watcher = threading.Thread(target=self._watch, name="workbench-limit", daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._ended.set()
        self._watcher.join()
        if self._on_main:
            signal.signal(_SIGNAL, self._handler or signal.SIG_DFL)

    def run(self, function: Callable[[], T]) -> T:
        if self._deadline < math.inf or threading.get_ident() != self._thread:
            return function()
        began, seconds = time.monotonic(), self._next
        deadline = began + seconds
        try:
            self._deadline = deadline
            result = function()
            self._disarm()
        except BaseException as error:
            self._disarm()
            if time.monotonic() < deadline:
                raise
            overdue = Overdue(f"it did not return within {seconds:.3g} seconds")
            raise overdue.with_traceback(error.__traceback__) from None
        self._next = self._seconds = max(self._seconds, _SLACK * (time.monotonic() - began))
        return result

    def _disarm(self) -> None:
        with self._lock:
            overdue, self._deadline = time.monotonic() > self._deadline, math.inf
            if overdue and not self._on_main:
                _take_back()

    def _on_signal(self, *_: Any) -> None:
        if time.monotonic() > self._deadline:
            raise Overdue

    def _watch(self) -> None:
        while not self._ended.wait(0.2):
            with self._lock:
                if time.monotonic() <= self._deadline:
                    continue
                if self._on_main:
                    signal.pthread_kill(self._thread, _SIGNAL)
                else:
                    raise_in(self._thread, Overdue)
            _native.stop_kernels(self._thread)


_watchdog: ContextVar[_Watchdog | None] = ContextVar("watchdog", default=None)


@contextlib.contextmanager
def allowing(seconds: float, *, first: float | None = None) -> Iterator[None]:
    """Set the time for each `limited` call on this thread. The `first` may have to compile."""
    with contextlib.closing(_Watchdog(seconds, first or seconds)) as watchdog:
        token = _watchdog.set(watchdog)
        try:
            yield
        finally:
            _watchdog.reset(token)


def allowed() -> float | None:
    watchdog = _watchdog.get()
    return watchdog._next if watchdog else None


def limited(function: Callable[[], T]) -> T:
    """Inside `allowing`, it raises `Overdue`, whatever the function makes of being stopped."""
    watchdog = _watchdog.get()
    return watchdog.run(function) if watchdog else function()
