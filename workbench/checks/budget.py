"""The time that a check may take."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from workbench.errors import CallError

VARIABLE = "WORKBENCH_CHECK_SECONDS"
_SECONDS = 20.0


_stretch = ContextVar("stretch", default=1)


@contextlib.contextmanager
def stretched(factor: int) -> Iterator[None]:
    token = _stretch.set(factor)
    try:
        yield
    finally:
        _stretch.reset(token)


def seconds() -> float:
    text = os.environ.get(VARIABLE) or str(_SECONDS)
    try:
        if float(text) > 0:
            return float(text) * _stretch.get()
    except ValueError:
        pass
    raise CallError(f"{VARIABLE} is {text!r}. Set it to a number of seconds, or to inf.")


class Budget:
    def __init__(self, seconds: float, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` keeps a progress bar moving."""
        self._end, self.tick = time.monotonic() + seconds, tick
        self._wholes: list[Budget] = []

    def share(self, fraction: float) -> "Budget":
        """Of the time that is left."""
        part = Budget(fraction * (self._end - time.monotonic()), self.tick)
        part._wholes = [self, *self._wholes]
        return part

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        for each in (self, *self._wholes):
            each._end += time.monotonic() - began

    @property
    def is_spent(self) -> bool:
        self.tick()
        return time.monotonic() > self._end
