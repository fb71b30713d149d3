"""An example with what is known about it, and the worker's side of trying one of its cases."""

import math
import random
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psutil

from workbench.calls.call import Call
from workbench.checks import judging
from workbench.checks.findings import Outcome, Scales, Validity
from workbench.checks.judging import Request
from workbench.checks.refusals import Kind, classify
from workbench.checks.search import edits
from workbench.checks.search.case import Case, build
from workbench.checks.search.domains import Domain, Floats, Integers, read_domain
from workbench.checks.search.edits import Cast, Give, Make, Plant, Push, Rank, Resize, Set
from workbench.checks.subject import Subject
from workbench.checks.trial import Trial
from workbench.checks.validity import Departure
from workbench.errors import CallError
from workbench.runtime import isolation
from workbench.runtime.examples import choices_of
from workbench.schema.arrays import describe
from workbench.schema.dtypes import is_inexact

#: The memory that a generated case may take, besides some multiple of its example's.
MOST_BYTES = 2**30


@dataclass
class Family:
    """An example with what is known about it, as plain data that goes with each case."""

    #: That of its example. None if the user's `inputs` function makes its calls.
    index: int | None
    seed: int
    domains: dict[str, Domain] = field(default_factory=dict)
    scales: Scales = field(default_factory=Scales)
    #: The most work that one run of a generated case may do.
    most: float = math.inf
    #: The work of all the example's runs.
    usual: float = math.inf
    has_reference: bool = False
    #: A module's arrays that the reference does not use.
    untied: set[str] = field(default_factory=set)


def parameters_of(subject: Subject, case: Case) -> dict[str, Any]:
    """Return what the user's `inputs` function is called with."""
    chosen = {each.name: each.value for each in case.of(Make)}
    return {
        name: chosen.get(name, each) if isinstance(each, int) else each[chosen.get(name, 0)]
        for name, each in choices_of(subject.name, subject.make).items()
    }


def spell_parameters(subject: Subject, case: Case) -> str:
    return f"inputs({', '.join(f'{k}={v!r}' for k, v in parameters_of(subject, case).items())})"


def _made(subject: Subject, family: Family, case: Case) -> Call | None:
    """Return the call that the `inputs` function makes, or None if it takes too much memory."""
    assert subject.make
    random.seed(family.seed), np.random.seed(family.seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(family.seed)
    isolation.begin("inputs")
    try:
        made = subject.make(**parameters_of(subject, case))
        if not isinstance(made, tuple | dict):
            problem = f"returned {describe(made)}. Return a tuple of arguments or a dict of them."
        else:
            return subject.runner.read(*((made, {}) if isinstance(made, tuple) else ((), made)))
    except CallError as error:
        problem = f"made a call that does not fit: {error._problem}"
    except Exception as error:
        raised = classify(error, ())
        if raised.kind is Kind.COSTLY and case.edits:
            return None
        problem = f"raised {raised}"
    raise CallError(f"[{subject.name}] {spell_parameters(subject, case)} {problem}")


def call_of(
    subject: Subject, family: Family, case: Case, *, is_hollow: bool = False
) -> Call | None:
    """Build the call. If the family has no example, only a worker may."""
    if family.index is not None:
        return build(subject.examples[family.index], family.domains, case, is_hollow=is_hollow)
    if (made := _made(subject, family, case)) is None:
        return None
    domains: dict[str, Domain] = {}
    for label, tensor in made.tensors.items():
        if is_inexact(tensor.dtype) and isinstance(found := read_domain(made, label), Floats):
            known = family.domains.get(label)
            domains[label] = (
                replace(found, low=known.low, high=known.high)
                if isinstance(known, Floats)
                else found
            )
    return build(made, {k: v for k, v in domains.items() if k not in family.untied}, case)


def portable_call(subject: Subject, family: Family, case: Case) -> Call | None:
    """Build the call without the op's own module, which the caller has already."""
    call, hosting = call_of(subject, family, case), subject.runner.program.definition.hosting
    return (
        call
        if call is None or (hosting and hosting.target.is_method)
        else replace(call, module=None)
    )


def departure_of(subject: Subject, family: Family, case: Case, call: Call) -> Departure:
    own = (dim for each in case.of(Resize) for dim in each.tie.dims if dim[0] in call.tensors)
    integers = {
        k: v
        for k, v in family.domains.items()
        if isinstance(v, Integers) and family.index is not None
    }
    floats = [label for label, each in family.domains.items() if isinstance(each, Floats)]
    pushed = tuple(label for each in case.of(Push) for label in each.labels)
    pushed += tuple(
        e.label
        for e in case.of(Plant)
        if e.label in integers and integers[e.label].role in ("", "data") and e.value == 0
    )
    return Departure(
        is_guess=any(each.is_guess for each in case.edits),
        is_of_rank=all(type(each) is Rank for each in case.edits if each.is_guess),
        is_risky=any(each.is_risky for each in case.edits)
        or any(call.tensors[k].is_own for k, _ in own),
        is_cast=bool(case.of(Cast)),
        is_injected=any(
            not math.isfinite(each.value) and each.label in floats for each in case.of(Plant)
        ),
        counts=tuple(
            k
            for k, v in integers.items()
            if v.role == "" and v.most > 1 and not (v.structure or v.is_sorted)
        ),
        pushed=pushed + tuple(k for each in case.of(Cast) for k in each.labels if k in integers),
        changed=tuple(each.name for each in case.of(Set) if type(each.value) in (int, float)),
        fitting=tuple(
            k for k, v in call.constants.items() if type(v) is int and family.index is not None
        ),
    )


def try_case(subject: Subject, family: Family, case: Case, request: Request) -> Outcome:
    """Run in the worker."""
    example = subject.examples[family.index] if family.index is not None else None
    if not case.edits:
        isolation.limit_memory(psutil.virtual_memory().total * 3 // 4)
    elif subject.is_warm:  # A device's runtime maps much memory when it starts.
        isolation.limit_memory(MOST_BYTES + 64 * (example.elements if example else 0))
    isolation.begin("checker")
    try:
        call = call_of(subject, family, case)
    except MemoryError:
        call = None
    if call is None:
        return Outcome(Validity.UNKNOWN)
    is_given = all(type(each) is Make for each in case.edits)
    changed = {each.name for each in (*case.of(Set), *case.of(Give))}
    unheard = (
        sorted(changed & subject.runner.ignored(call)) if changed and family.has_reference else []
    )
    departure = departure_of(subject, family, case, call)
    most = family.most if case.edits else math.inf
    trial = Trial(subject, call, case.seed, family.scales, is_given, most, untied=family.untied)
    trial.has_reference, trial.is_example = family.has_reference and not unheard, not case.edits
    trial.settled = request.settled
    trial.is_safe = not (departure.is_risky or trial.is_empty)
    growth = max(1, call.elements / max(1, example.elements)) if example else math.inf
    trial.is_cheap = trial.is_safe and not departure.pushed and family.usual * growth**2 < most
    if unheard and any(each.is_guess for each in case.edits):
        return Outcome(Validity.UNKNOWN)
    departure = departure._replace(
        is_injected=departure.is_injected or [*request.checks] == ["nonfinite"]
    )
    outcome = judging.examine(trial, departure, request)
    subject.is_warm = True
    if is_given and family.index is None and outcome.refuser == "op":
        words = spell_parameters(subject, case)
        raise CallError(f"[{subject.name}] declines the call that {words} made: {outcome.reason}")
    outcome.unheard = unheard
    outcome.tensors = {
        k: (t.shape, t.dtype.name) for k, t in call.tensors.items() if t.role != "state"
    }
    outcome.constants = {k: edits.spell_constant(v) for k, v in call.constants.items()}
    return outcome
