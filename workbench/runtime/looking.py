"""Running an op for a diff, a check, a timing or a view, which must change nothing."""

import contextlib
import functools
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Literal

from workbench import _native


def active() -> bool:
    """Whether this thread is only looking. A warning that it gives does not count as given."""
    return _native.rehearsal() is not None


@contextlib.contextmanager
def with_stand_ins() -> Iterator[None]:
    """This thread's calls go to fresh stand-ins for the user's holders, however deep they are."""
    rehearsal = _native.Rehearsal()
    before = _native.swap_rehearsal(rehearsal)
    try:
        yield
    finally:
        _native.swap_rehearsal(before)


def drop_stand_ins() -> None:
    if rehearsal := _native.rehearsal():
        rehearsal.clear()


def save_generators() -> Callable[[], None]:
    """Return a function that puts the global generators of random numbers back as they are."""
    undos: list[Any] = [functools.partial(random.setstate, random.getstate())]
    if numpy := sys.modules.get("numpy.random"):
        undos.append(functools.partial(numpy.set_state, numpy.get_state(legacy=False)))
    if hasattr(torch := sys.modules.get("torch"), "get_rng_state") and torch:
        undos.append(functools.partial(torch.set_rng_state, torch.get_rng_state()))
        if torch.cuda.is_initialized():
            states = torch.cuda.get_rng_state_all()
            undos.append(functools.partial(torch.cuda.set_rng_state_all, states))

    def restore() -> None:
        for undo in undos:
            undo()

    return restore


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Stand-ins, and the generators put back unless an outer scope sees to that."""
    restore = None if active() else save_generators()
    try:
        with with_stand_ins():
            yield
    finally:
        if restore:
            restore()


def own_warning_filters(action: Literal["ignore"] | None = None) -> AbstractContextManager[Any]:
    """The filters are the whole process's, so only the main thread may touch them."""
    on_main = threading.current_thread() is threading.main_thread()
    return warnings.catch_warnings(action=action) if on_main else contextlib.nullcontext()
