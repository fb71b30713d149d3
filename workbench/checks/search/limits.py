"""What a Triton op does at sizes too large to run, worked out on tensors with no memory."""

import contextlib
import importlib
import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.calls.call import Call
from workbench.checks.findings import Finding, Reach
from workbench.checks.search.case import Case
from workbench.checks.search.edits import Resize, Tie
from workbench.checks.search.family import Family, call_of
from workbench.checks.subject import Subject
from workbench.checks.tracing import Branch
from workbench.checks.trial import OP, Trial
from workbench.interpreter.observers import Observer

#: A fault on tensors of fewer elements is a failure, and otherwise a remark.
_MOST_ELEMENTS = 2**31
#: A grid axis that counts blocks overflows only on a dimension so long that it is a remark.
_LONGEST = 10**6
#: The most elements of a case that is really made, and the longest block that Triton compiles.
_MOST_MADE, _LONGEST_BLOCK = 2**21, 2**20
_MOST_LAUNCHES = 200


class _Planner(Observer):
    wants_results = False

    def __init__(self) -> None:
        self.launches: list[Any] = []

    def begin(self, launch: Any) -> None:
        self.launches.append(launch)
        if len(self.launches) > _MOST_LAUNCHES:
            raise OverflowError("It works in chunks, which stay as they are.")


class Plan(NamedTuple):
    """The launches of a forward and a backward pass, which were not run."""

    launches: list[Any]
    branches: frozenset[Any]

    def numbers(self) -> dict[object, Any]:
        """Return each kernel's grid and constants."""
        return {
            (each.kernel, place): value
            for each in self.launches
            for place, value in [*enumerate(each.grid), *each.source.constants.items()]
        }

    @property
    def elements(self) -> int:
        return max((b.size for each in self.launches for b in each.buffers), default=0)

    @property
    def block(self) -> int:
        constants = (v for each in self.launches for v in each.source.constants.values())
        return max((v for v in constants if type(v) is int and not v & (v - 1)), default=0)


def plan_of(trial: Trial, kernel: str, call: Call) -> Plan | None:
    planner, runner = _Planner(), trial.subject.runner
    importlib.import_module("torch._dynamo")  # Meta tensors would, and more slowly under a trace.
    trial = replace(trial, call=call, reach=Reach(), most=20_000, is_dry=True)
    with trial.running(OP, call, [planner]) as raised:
        live = runner.start(call, kernel, trial.wanted(kernel))
        with contextlib.suppress(Exception):
            assert live.pullback
            live.pullback(
                {k: live.outputs[k].new_empty(live.outputs[k].shape) for k in live.differentiable}
            )
    branches = frozenset(each for each in trial.reach.features if type(each) is Branch)
    return None if raised else Plan(planner.launches, branches)


def faults(plan: Plan) -> list[Finding]:
    """Return what a GPU would refuse or get wrong in those launches."""
    from workbench.interpreter.launching import MOST_ON_AN_AXIS
    from workbench.interpreter.wrapping import wrapped_line

    found = []
    for launch in {each.kernel: each for each in plan.launches}.values():
        kernel = f"Triton kernel {launch.kernel}"
        if not launch.fits_a_grid:
            words = (
                f"{kernel} has the grid {launch.grid}, and a GPU takes at most {MOST_ON_AN_AXIS}"
            )
            found.append(
                Finding("memory", f"{words}. Put the long dimension on the first axis", "grid")
            )
        elif plan.block <= 2**16:
            with contextlib.suppress(Exception):  # The other checks see whether it compiles.
                if line := wrapped_line(launch):
                    found.append(
                        Finding(
                            "memory",
                            f"{kernel} wraps in 32 bits. Cast the index to tl.int64 before {line}",
                            "wraps",
                        )
                    )
    return found


class Limits(NamedTuple):
    #: The sizes at which the wrapper has just changed its plan, and that are small enough to run.
    turns: list[int]
    #: A failure with the size that shows it, or a remark.
    findings: list[tuple[int, Finding]]


def probe(subject: Subject, family: Family, base: Case, tie: Tie) -> Limits:
    """Run in the worker. Double one tie for as long as the op takes that."""
    kernel = _kernel(subject)
    usual = call_of(subject, family, base)
    assert usual
    trial = Trial(subject, usual, 0, family.scales, False)
    hollow = call_of(subject, family, base, is_hollow=True)
    is_hollow = bool(hollow and plan_of(trial, kernel, hollow))  # Or it looks at values.

    def at(size: int) -> tuple[Call, Plan] | None:
        case = base.plus(Resize(tie, size))
        call = call_of(subject, family, case, is_hollow=True)
        if call and not is_hollow:
            call = call_of(subject, family, case) if call.elements <= _MOST_MADE else None
        plan = call and plan_of(trial, kernel, call)
        return (call, plan) if call and plan and plan.launches else None

    plans: dict[int, tuple[Call, Plan]] = {}
    for size in (tie.unit * (2**n + 1) for n in range(2, 34)):
        if (
            not (found := at(size))
            or found[1].elements > 4 * _MOST_ELEMENTS
            or any(each.grid[0] >= 2**31 for each in found[1].launches)
        ):
            break
        plans[size] = found
        if found[1].block > _LONGEST_BLOCK:
            break
    return Limits(_turns(plans), _verdict(plans, tie))


def _turns(plans: dict[int, tuple[Call, Plan]]) -> list[int]:
    """Return the sizes at which the wrapper's plan changes.

    A plan changes where a number stops growing, or a kernel, a flag or a branch is new.
    """
    found, growing = [], set[object]()
    for (_, (_, old)), (size, (call, new)) in itertools.pairwise(plans.items()):
        before, after = old.numbers(), new.numbers()
        changed = {key for key in after if repr(after[key]) != repr(before.get(key))}
        counted = {key for key in changed if type(after[key]) is int and key in before}
        if growing - counted or changed - counted or new.branches - old.branches:
            found += [size] if call.elements <= _MOST_MADE else []
        growing = counted
    return found


def _verdict(plans: dict[int, tuple[Call, Plan]], tie: Tie) -> list[tuple[int, Finding]]:
    (label, axis), sizes = tie.dims[0], list(plans)
    where = f"dimension {axis} of {label!r}"
    sized = [n for n in sizes if plans[n][1].block <= 2**16]
    below = [n for n in sized if plans[n][1].elements < _MOST_ELEMENTS]
    overflowing = next(
        (n for n in sizes if not all(e.fits_a_grid for e in plans[n][1].launches)), math.inf
    )
    if overflowing <= _LONGEST and plans[int(overflowing)][1].elements < _MOST_ELEMENTS:
        return [(int(overflowing), each) for each in faults(plans[int(overflowing)][1])[:1]]
    below = [n for n in below if n < overflowing]
    if below and faults(plans[below[-1]][1]):
        size = next(n for n in below if faults(plans[n][1]))
        return [(size, each) for each in faults(plans[size][1])[:1]]
    if overflowing < math.inf:
        limit, why = (
            f"a size between {int(overflowing) // 2:,} and twice that in {where}",
            "a grid axis passes 65,535",
        )
    elif sizes and plans[sizes[-1]][1].block > _LONGEST_BLOCK:
        limit, why = (
            f"a size of {(sizes[-1] - tie.unit):,} in {where}",
            "its block is too long for Triton",
        )
    elif sized and sized[-1] not in below and (found := faults(plans[sized[-1]][1])):
        line = " ".join(found[0].message.partition(" before ")[2].split())
        limit, why = "2**31 elements in a tensor", f"offsets wrap at {line}"
    else:
        return []
    return [
        (0, Finding("memory", f"it holds up to {limit}. Past that {why}", "holds up to", "remark"))
    ]


def judge(subject: Subject, family: Family) -> list[Finding]:
    """Run in the worker, on an example whose tensors have no memory."""
    (call,) = subject.examples
    plan = plan_of(Trial(subject, call, 0, family.scales, False), _kernel(subject), call)
    return faults(plan) if plan else []


def _kernel(subject: Subject) -> str:
    """Return a kernel that may launch Triton's."""
    definition = subject.runner.program.definition
    return next(k for k in reversed(subject.kernels) if not definition.kernels[k].launches)
