"""A kernel that works on addresses stays inside its arrays, and its programs do not race."""

from collections.abc import Iterator
from typing import Any

from workbench.calls.call import GARBAGE, ZERO_STRIDE
from workbench.checks.findings import Finding
from workbench.checks.judges.state import first_difference
from workbench.checks.refusals import Kind
from workbench.checks.trial import Fence, Run, Trial
from workbench.interpreter.observers import Hazard


def train(trial: Trial, kernel: str) -> Iterator[Finding]:
    """Make the kernel's trained run, with every observer. Yield the hazards that they see.

    The run is dirty unless the trial is thorough, so that one run shows most faults.
    """
    found, how, compiling = list[Hazard](), dict[str, Any](), None
    if trial.reach.launches:
        from workbench.interpreter import hazards

        how["observers"] = [hazards.Tuning(found)]
        # Any write to an input with no stride races, and the mutation check reports it.
        if all(each.layout != ZERO_STRIDE for each in trial.call.tensors.values()):
            how["observers"].append(hazards.Races(found))
        if trial.is_example:
            how["observers"].append(compiling := hazards.Compiling(found))
        if not trial.is_thorough:
            how["observers"].append(hazards.UndefinedLanes(GARBAGE * (-1) ** trial.seed))
    how |= {} if trial.is_thorough else {"fill": GARBAGE}
    trial.train(kernel, fence=Fence.BEFORE, **how)
    found += compiling.remarks() if compiling else ()
    for each in found:
        yield Finding(each.check, each.message, each.place, "failed" if each.is_fault else "remark")


def races(trial: Trial, kernel: str) -> Iterator[None]:
    if trial.reach.launches:
        yield None


def memory(trial: Trial, kernel: str) -> Iterator[Finding | None]:
    """Yield accesses out of bounds, and results that depend on undefined memory.

    What it finds in native code is the end of the worker, which the search reports.
    """
    trained = trial.trained(kernel)
    if trial.reach.launches or trial.subject.can_overrun:
        yield None
    for raised in (trained.error, trained.backward_error):
        if raised and raised.kind is Kind.OUT_OF_BOUNDS:
            hazard = raised.error.hazard  # type: ignore[attr-defined]
            yield Finding(hazard.check, hazard.message, hazard.place, is_trouble=True)
            return
    if trial.is_thorough and trial.subject.can_overrun:
        trial.run(kernel, trial.call, trial.wanted(kernel), fence=Fence.AFTER)
    if trial.is_thorough and trial.reach.launches:
        yield from _undefined(trial, kernel, trained)


def _undefined(trial: Trial, kernel: str, clean: Run) -> Iterator[Finding]:
    from workbench.interpreter.hazards import UndefinedLanes, Unwritten

    def differs(*observers: Any, fill: int = 0) -> str:
        run = trial.run(kernel, trial.call, trial.wanted(kernel), observers=observers, fill=fill)
        errors = (each.kind for each in (run.error, run.backward_error) if each)
        return (
            "an address"
            if Kind.OUT_OF_BOUNDS in errors
            else first_difference(clean.results, run.results)
        )

    lanes = UndefinedLanes(GARBAGE)
    if not (differs(lanes, fill=GARBAGE) or (lanes.loads and differs(UndefinedLanes(-GARBAGE)))):
        return
    if differs():  # Equal calls differ, which is for the determinism check.
        return
    trial.fresh.clear()
    if label := differs(unwritten := Unwritten(GARBAGE, trial.fresh), fill=GARBAGE):
        message = f"{label} depends on memory that was never written. {unwritten.words}"
        yield Finding("memory", message.strip(), f"unwritten {label}")
    for load, words in [*lanes.loads.items(), (None, next(iter(lanes.loads.values()), ""))]:
        if label := differs(UndefinedLanes(GARBAGE, load)) or differs(
            UndefinedLanes(-GARBAGE, load)
        ):
            advice = "A GPU may leave anything in those lanes. Give `other`, or use tl.where."
            yield Finding(
                "memory",
                f"{label} depends on masked-out lanes. {words}\n{advice}",
                f"lanes {label}",
            )
            return
