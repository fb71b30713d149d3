"""Choosing the cases to check, with the most telling first."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from workbench.checks import case as cases
from workbench.checks.budget import Budget
from workbench.checks.case import Case, Yardstick
from workbench.checks.cases import optional
from workbench.checks.cases.admission import admit
from workbench.checks.cases.beyond import Beyond
from workbench.checks.cases.explorer import Explorer, Stop, Trial, attempt
from workbench.checks.cases.family import Family
from workbench.checks.cases.variations import Variations
from workbench.checks.lab import Crash, Lab


class Survey(NamedTuple):
    #: The example comes first. If it does not run, nothing follows.
    trials: list[Trial]
    #: Whether there was time to make every case.
    is_whole: bool


def survey(lab: Lab, example: Case, budget: Budget, *, varies: bool = True) -> Survey:
    schema, arrays = lab.subject.schema, example.arrays
    example, found = admit(lab, replace(example, given=True))
    stick = Yardstick(
        cases.magnitude(arrays) or 1.0,
        found.output_scale or 1.0,
        cases.epsilon(arrays),
        cases.count_short(arrays),
    )
    example = replace(example, yardstick=stick)
    if not found.runs:
        family = Family(schema, example)
        return Survey([Trial(family, family.original, found)], True)
    explorer = Explorer(lab, optional.complete(lab, example, found), found, budget)
    if set(example.strides) - {cases.CONTIGUOUS} and not explorer.family.absent:
        strided = replace(explorer.family.original, layout=cases.AS_GIVEN)
        explorer.trials.append(attempt(lab, explorer.family, strided))
    if not varies:
        return Survey(explorer.trials, True)
    with contextlib.suppress(Stop, Crash):
        explorer.learn()
        near, far = Variations(explorer), Beyond(explorer)
        _in_turn([*near.first(), *far.first()])
        _in_turn([*near.later(), *far.later()])
        return Survey(explorer.trials, True)
    return Survey(explorer.trials, not budget.is_spent)


def _in_turn(kinds: list[Iterable[object]]) -> None:
    """Each step of one adds a case or a few, so that any start of the list has some of each."""
    for _ in itertools.zip_longest(*kinds):
        pass
