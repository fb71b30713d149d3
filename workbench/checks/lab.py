"""Where experiments on an op run: in this process, unless the op could take it down."""

import contextlib
import contextvars
import warnings
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np

from workbench import _native
from workbench.checks import progress
from workbench.checks.subject import Subject
from workbench.interpreter import inspection
from workbench.runtime import limits, looking
from workbench.runtime.cells import notebook

P = ParamSpec("P")
T = TypeVar("T")
Experiment = Callable[Concatenate[Subject, P], T]


class Crash(Exception):
    """An experiment ended its process or hung. The text says how, of the kernel."""


class Hang(Crash):
    def __str__(self) -> str:
        return "the kernel hangs: it did not finish, and was stopped"


class Lab:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def run(self, experiment: Experiment[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """The experiment is a function of a module, so that another process can find it."""

        def scrutinized() -> T:
            _native.allocate_arrays_in_core()
            inspection.current.set(inspection.Inspection(fill=0))
            try:
                self.subject.scrutinize()
                quiet = warnings.catch_warnings(action="ignore")
                with looking.with_stand_ins(), np.errstate(all="ignore"), quiet:
                    return experiment(self.subject, *args, **kwargs)
            except limits.Overdue:
                raise Hang from None
            finally:
                _native.scrutinize(-1, 0, False)

        # It reseeds PyTorch's generator and silences warnings, which a running cell would notice.
        with notebook.idle() if progress.listener.get() else contextlib.nullcontext():
            return contextvars.copy_context().run(scrutinized)

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
