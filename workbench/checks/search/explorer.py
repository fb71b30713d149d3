"""Trying cases through the worker, within an amount of work, and keeping what they show."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from workbench.calls.call import Call
from workbench.calls.runner import REFERENCE
from workbench.checks import trial
from workbench.checks.coverage import Coverage
from workbench.checks.findings import Finding, Outcome, Validity
from workbench.checks.judging import Request
from workbench.checks.search.case import Case
from workbench.checks.search.edits import Edit
from workbench.checks.search.family import Family, try_case
from workbench.checks.subject import Subject
from workbench.checks.tracing import COMPILING
from workbench.errors import CallError, UnsupportedError
from workbench.runtime.isolation import Lost, Worker

T = TypeVar("T")
#: The CPU time that one call may take: of an example, and at least of any other case.
EXAMPLE_SECONDS, CASE_SECONDS = 120.0, 10.0
#: The work of a compilation, and of starting a worker again.
_COMPILATION, _RESTARTING = 80_000, 250_000


class Stop(Exception):
    """The work that was allowed for something is spent."""


class Failure(NamedTuple):
    finding: Finding
    family: Family
    case: Case
    #: The edits without which it does not fail, and words for those.
    needed: tuple[Edit, ...] = ()
    apart: str = ""
    #: The finding on the case as it was first found, since a small one shows no pattern.
    first: Finding | None = None
    #: The call, if only a worker can make it.
    call: Call | None = None
    #: Whether its tensors are too large to make.
    is_hollow: bool = False


@dataclass
class Found:
    """All that a search has to tell. It is plain data."""

    failures: list[Failure] = field(default_factory=list)
    #: By check, status and key, the first finding that is no failure.
    notes: dict[tuple[str, str, str], Finding] = field(default_factory=dict)
    #: By check, on how many cases it had something to look at.
    judged: Counter[str] = field(default_factory=Counter)
    coverage: Coverage = field(default_factory=Coverage)
    is_cut_short: bool = False

    def note(self, finding: Finding) -> None:
        key = finding.message if finding.key == "write seen" else finding.key
        self.notes.setdefault(
            (finding.check, finding.status, key), finding._replace(arrays={}, wrong=None)
        )


class Explorer:
    def __init__(self, subject: Subject, seconds: float, tick: Callable[[], None]) -> None:
        """`seconds` is the user's cap on the generated cases."""
        self.subject, self.found, self._tick = subject, Found(), tick
        self.worker = Worker(subject.take_over, spawn=subject.needs_spawn, tick=tick)
        self.spent, self.allowed, self.cases = 0.0, math.inf, 0
        self._seconds, self._end = seconds, math.inf
        self._patience, self._compiled = CASE_SECONDS, set[Any]()
        #: The slots of the edits that have made a case hang. Each such case costs a long wait.
        self.retired: set[object] = set()
        self.seeds = itertools.count(1)

    def start_clock(self) -> None:
        self._end = time.monotonic() + self._seconds

    def in_worker(self, function: Callable[..., T], *args: Any) -> T:
        return self.worker.run(function, *args, seconds=self._patience)

    def ask(self, family: Family, case: Case, request: Request) -> Outcome:
        """Try a case, and keep nothing but its cost."""
        self._tick()
        if case.edits and time.monotonic() > self._end:
            self.found.is_cut_short = True
            raise Stop
        if case.edits and self.spent > self.allowed:
            raise Stop
        if any(each.slot in self.retired for each in case.edits[-1:]):
            return Outcome(Validity.UNKNOWN)
        outcome = self._survive(family, case, request)
        self.spent += outcome.reach.work + _COMPILATION * len(
            outcome.reach.compiled - self._compiled
        )
        self._compiled |= outcome.reach.compiled
        self.retired |= {each.slot for each in case.edits[-1:] if outcome.hung}
        return outcome

    def _survive(self, family: Family, case: Case, request: Request) -> Outcome:
        seconds, was_used = self._patience if case.edits else EXAMPLE_SECONDS, self.worker.is_used
        # A worker that has just started has its imports and compilations before it.
        seconds = seconds if was_used else max(seconds, EXAMPLE_SECONDS * self.worker.spawn)
        try:
            outcome = self.worker.run(try_case, family, case, request, seconds=seconds)
        except Lost as lost:
            self.spent += _RESTARTING
            if lost.step == "inputs":
                raise CallError(f"[{self.subject.name}] its inputs function {lost}.") from None
            # An earlier case may have damaged the process, or a fork may lack a thread.
            if was_used and not (lost.hung or lost.is_final or "crash" in request.known):
                return self._survive(family, case, request)
            if not case.edits and not (lost.spun or self.worker.spawn) and self._can_spawn(lost):
                return self._survive(family, case, request)
            return self._after(lost, family, case, request)
        if outcome.lacks_a_driver and not (case.edits or self.subject.interprets):
            self.subject.expect_launches()
            self.worker.close()
            return self._survive(family, case, request) if self.subject.interprets else outcome
        if not case.edits:
            self._patience = max(self._patience, 10 * self.worker.cpu_seconds())
        return outcome

    def _can_spawn(self, lost: Lost) -> bool:
        if self.subject.has_native_code and not lost.hung:
            return False  # Its own crash is the likely one.
        self.worker.spawn = True
        try:
            self.worker.run(bool)
        except UnsupportedError:
            self.worker.spawn = False
        self.worker.is_used = False
        return self.worker.spawn

    def _after(self, lost: Lost, family: Family, case: Case, request: Request) -> Outcome:
        subject, (who, _, index) = self.subject, lost.step.partition(":")
        if who == REFERENCE and not case.edits:
            family.has_reference = False
            outcome = self._survive(family, case, request)
            outcome.findings.append(
                Finding("reference", f"the reference {lost}. It has to take the op's examples")
            )
            return outcome
        if who == COMPILING and lost.hung and case.edits:  # As when a long loop is unrolled.
            return Outcome(
                Validity.UNKNOWN, reason="Triton takes too long to compile it", hung=True
            )
        if who in (REFERENCE, trial.STRAY):
            words = (
                f"the reference {lost}"
                if who == REFERENCE
                else f"the op {lost}, but nothing says that it is meant for the case"
            )
            return Outcome(Validity.UNKNOWN, reason=words, hung=lost.hung)
        check = "memory" if subject.can_overrun or subject.interprets else "shape"
        kernel = subject.kernels[int(index)] if index and subject.kernels[1:] else ""
        message = f"{'backward' if who == trial.BACKWARD else 'the kernel'} {lost}"
        found = Finding(
            check, message, "hang" if lost.hung else "crash", kernel=kernel, is_trouble=True
        )
        return Outcome(findings=[found] if check in request.checks else [], hung=lost.hung)
