"""The user's classes in a pickled op, which have to be the classes of the op's arguments too.

cloudpickle gives each class an id, and makes it once in each process. It then overwrites the
class's members, which must not happen to the live class in the process that made the pickle.
Stored pickles name the functions that begin with `load_`.
"""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from workbench.code.snapshot import Snapshot

#: The process in which a class is the user's own, or 0 if it came out of a pickle.
_HOMES: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()


def reduce(cls: type, reduced: tuple[Any, ...], *, copy: bool) -> tuple[Any, ...]:
    """From cloudpickle's reduction. A `copy` is a new class wherever it is loaded."""
    make, arguments, state, _, _, fill = reduced
    # PyTorch's metaclass makes these for each `autograd.Function`.
    state = (
        {k: v for k, v in state[0].items() if k not in ("_backward_cls", "_bw_module")},
        state[1],
    )
    if copy:
        return make, (*arguments[:-2], None, arguments[-1]), state, None, None, fill
    _HOMES.setdefault(cls, os.getpid())
    identity = cls.__module__, cls.__qualname__, _digest(cls)
    return load_class, (identity, make, arguments), (fill, state), None, None, load_members


def _digest(cls: type) -> str:
    return Snapshot().add("", cls)


def load_class(identity: tuple[str, str, str], make: Callable[..., type], arguments: Any) -> type:
    """Plain pickle sends a class by its name, so an equal class of that name is taken for it."""
    module, name, digest = identity
    here = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(here, type) and _HOMES.get(here) != 0 and _digest(here) == digest:
        _HOMES[here] = os.getpid()
        return here
    cls = make(*arguments)
    if _HOMES.get(cls) == os.getpid() and _digest(cls) != digest:  # It has changed since.
        return make(*arguments[:-2], None, arguments[-1])
    return cls


def load_members(cls: type, state: tuple[Callable[[type, Any], object], Any]) -> None:
    if _HOMES.get(cls) != os.getpid():
        _HOMES[cls] = 0
        fill, members = state
        fill(cls, members)
