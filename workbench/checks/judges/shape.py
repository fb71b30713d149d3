"""The op runs, and its results have the shapes and dtypes that it declares."""

from collections.abc import Iterator

from workbench.calls.native import NativeRunner
from workbench.checks.findings import Finding
from workbench.checks.refusals import Kind, Raised
from workbench.checks.trial import OP, Run, Trial
from workbench.schema.spec import Spec


def of_error(trial: Trial, kernel: str, error: Raised) -> Finding:
    """Return what it means that a kernel raised on a valid case."""
    name = type(error.error).__name__
    if error.kind is Kind.OUT_OF_BOUNDS:
        hazard = error.error.hazard  # type: ignore[attr-defined]
        return Finding(hazard.check, hazard.message, hazard.place, is_trouble=True)
    if error.kind is Kind.READ_ONLY:
        message = f"the kernel wrote to an input or an attribute that is read-only ({error.error})"
        return Finding("mutation", f"{message}. Work on a copy, or name the input in mutates")
    if not trial.call.is_plain and not trial.plain(kernel, trial.call.contiguous()).error:
        return Finding(
            "layout", f"only in this layout, the op raised {error}", name, is_trouble=True
        )
    if error.kind is Kind.CONTRACT:
        return Finding("shape", error.error._problem, name, is_trouble=True)  # type: ignore[attr-defined]
    message = f"the op raised {error}"
    if not trial.is_given:
        known = "The reference takes the call. " if trial.has_reference else ""
        advice = "If it is not meant for such a call, have the op itself raise ValueError"
        message += f"{chr(10) if chr(10) in message else '. '}{known}{advice}"
    return Finding("shape", message, name, is_trouble=True)


def judge(trial: Trial, kernel: str) -> Iterator[Finding | None]:
    runner, run = trial.subject.runner, trial.plain(kernel)
    if isinstance(runner, NativeRunner):
        if "infer" in runner.program.capabilities or trial.is_thorough:
            with trial.running(OP, trial.call) as raised:
                runner.call_shielded(trial.call, kernel)
            errors = (each for each in raised if not run.written)
            yield from (
                of_error(trial, kernel, e)
                for e in errors
                if e.kind in (Kind.CONTRACT, Kind.READ_ONLY)
            )
        if "infer" in runner.program.capabilities:
            yield None
        return
    with trial.running(OP, trial.call) as raised:
        declared = runner.declared(trial.call)
    if raised:
        yield Finding("shape", f"the rule for its shapes raised {raised[0]}", is_trouble=True)
        return
    first = runner.program.backends[0]
    if not declared and kernel != first and not trial.plain(first).error:
        declared = "the first kernel", list(_specs(trial.plain(first)).values())
    if declared or runner.differentiates:
        yield None
    who, specs = declared or ("", [])
    found = _specs(run)
    if who and len(specs) != len(found):
        yield Finding(
            "shape", f"{who} gives {len(specs)} outputs, but the kernel returned {len(found)}"
        )
    for spec, (label, actual) in zip(specs, found.items(), strict=False):
        sizes = zip(spec.shape, actual.shape, strict=False)
        is_alike = spec.ndim == actual.ndim and all(a in (None, b) for a, b in sizes)
        if not is_alike or (spec.dtype != actual.dtype and who != "the first kernel"):
            message = f"{who} gives {spec} for output {label!r}, but the kernel returned {actual}"
            yield Finding(
                "shape", f"{message}. Change one of them so that they agree", label, is_trouble=True
            )


def _specs(run: Run) -> dict[str, Spec]:
    return {k: Spec(y.shape, y.dtype) for k, y in run.outputs.items() if y is not None}
