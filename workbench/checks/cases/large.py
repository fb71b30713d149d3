"""Large cases for a Triton op, where its launches give reason for them and they cost little."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from workbench.checks.case import HUGE, Case
from workbench.checks.cases.explorer import Explorer
from workbench.checks.cases.family import Tie
from workbench.checks.properties.verdict import try_backward
from workbench.checks.subject import Subject
from workbench.interpreter.inspection import Inspection, Plan, inspecting

#: Each is about four times the last, and just past a power of two.
_SIZES = [4**power + 3 for power in range(2, 11)]
_GROWTH = 2.5
_MOST_ELEMENTS = 2 * HUGE
#: Of one launch. The checks run a case about 15 times.
_MOST_ACCESSES = 2500
_MOST_SECONDS = 0.25


def past_caps(explorer: Explorer, tie: Tie) -> Iterator[object]:
    """Sizes at which a grid or a block stops growing, or other kernels are launched.

    They are found by calling the op with its kernels left out.
    """
    lab, family = explorer.lab, explorer.family
    last: Plan = {}
    growing: set[object] = set()
    for size in _SIZES:
        recipe = explorer.small.resized(tie.at(size))
        if family.elements(recipe.sizes) > _MOST_ELEMENTS or not (case := family.make(recipe)):
            return
        plan, is_last = lab.run(_planned, case)
        grown = {key for key in plan.keys() & last.keys() if plan[key] >= _GROWTH * last[key]}
        if plan and last and (plan.keys() != last.keys() or growing - grown):
            if not lab.run(_is_affordable, case):
                return
            yield explorer.add(recipe)
        if is_last:
            return
        last, growing = plan, grown


def many_tiles(explorer: Explorer) -> Iterator[object]:
    """A matrix product often goes through its tiles in groups of up to 8, the last one short."""
    family, block = explorer.family, max(explorer.blocks[0][1], default=0)
    arrays = family.example.arrays
    ties = [
        tie
        for tie in family.ties
        if any(isinstance(d, tuple) and d[1] >= arrays[d[0]].ndim - 2 for d in tie.members)
    ]
    wide = explorer.small.resized({k: v for tie in ties for k, v in tie.at(block + 3).items()})
    for tie in ties:
        recipe = wide.resized(tie.at(8 * block + 3))
        case = family.make(recipe) if family.elements(recipe.sizes) <= HUGE // 2 else None
        yield case and explorer.lab.run(_is_affordable, case) and explorer.add(recipe)


def sums_in_half(explorer: Explorer, dtype: str) -> bool:
    """Whether it does so for inputs of that dtype, which takes a long sum to go wrong."""
    case = explorer.family.make(replace(explorer.small, dtype=dtype))
    return case is not None and explorer.lab.run(_sums_in_half, case)


def _sums_in_half(subject: Subject, case: Case) -> bool:
    _run(subject, case, watch := Inspection(fill=0))
    return watch.sums_in_half


def _planned(subject: Subject, case: Case) -> tuple[Plan, bool]:
    """Also whether a larger case would cost too much, as when a result grows with its square."""
    began = time.thread_time()
    _run(subject, case, watch := Inspection(fill=0, plan={}))
    is_slow = time.thread_time() - began > _MOST_SECONDS
    return watch.plan or {}, is_slow or not watch.plan or watch.largest > HUGE // 2


def _is_affordable(subject: Subject, case: Case) -> bool:
    _run(subject, case, watch := Inspection(fill=0, most_accesses=_MOST_ACCESSES))
    return not watch.is_cut_short


def _run(subject: Subject, case: Case, watch: Inspection) -> None:
    for backend in subject.backends:
        with inspecting(watch), contextlib.suppress(Exception):  # A check will report it.
            try_backward(subject, case, subject.run(case, backend))
