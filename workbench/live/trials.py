"""Running a revision that nobody has called, and that may never return."""

import os
import signal
import warnings
from collections.abc import Callable
from typing import TypeVar

from workbench.runtime import limits, looking
from workbench.runtime.program import Program

T = TypeVar("T")


def attempt(program: Program, call: Callable[[], T], *, again: bool = False) -> T:
    """Under a time limit, raise `TimeoutError`; at once if it has before, unless `again`."""
    looking.drop_stand_ins()
    if (seconds := limits.allowed()) is None:
        return call()
    failure = TimeoutError(f"[{program.name}] revision {program.number} did not return.")
    if program.trial.returns is False and not again:
        raise failure
    untried, program.trial.returns = not program.trial.returns, bool(program.trial.returns)
    # Nothing can stop Numba's code, which keeps the GIL, so it is tried where it can be killed.
    if untried and "numba" in program.fingerprint.snapshot.packages() and _hangs(call, seconds):
        raise failure
    try:
        result = limits.limited(call)
    except limits.Overdue:
        program.trial.returns = False
        raise failure from None
    except Exception:
        program.trial.returns = True
        raise
    program.trial.returns = True
    return result


def _hangs(call: Callable[[], object], seconds: float) -> bool:
    with warnings.catch_warnings(action="ignore"):  # On forking beside threads.
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            silence = os.open(os.devnull, os.O_WRONLY)
            for descriptor in (1, 2):
                os.dup2(silence, descriptor)
            call()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM
