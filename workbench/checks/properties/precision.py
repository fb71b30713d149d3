"""In low precision, the op stays as near to its own float64 result as rounding allows."""

from dataclasses import replace

from workbench.checks.case import Case, epsilon, magnitude
from workbench.checks.properties.rounding import Comparison, Results, out_of_range
from workbench.checks.properties.verdict import PASSED, SKIPPED, Check, Verdict, try_backward
from workbench.checks.subject import Subject
from workbench.schema.dtypes import is_inexact

# Only gross drift is a fault: there are many reasonable ways to round.
_SLACK_IN_SINGLE, _SLACK_IN_HALF = 16, 2


def _verdict(subject: Subject, case: Case) -> Verdict:
    spacing = epsilon(case.arrays)
    if spacing < 1e-8:
        return SKIPPED
    verdict = _drift(subject, case, spacing)
    if verdict.status == "failed" and case.strained:
        return Verdict(
            "passed",
            "float16 drifts on long or extreme inputs; a float16 example would test that",
        )
    if verdict.status == "failed" and "finfo" in subject.names and case.values != "example":
        return SKIPPED  # It means to compute something else in each dtype.
    return verdict


def _drift(subject: Subject, case: Case, spacing: float) -> Verdict:
    def everything(each: Case) -> Results:
        run = subject.run(each)
        found = run.results() | try_backward(subject, each, run)
        return {label: array for label, array in found.items() if is_inexact(array.dtype)}

    try:
        truth = everything(case.widened())
    except Exception:
        return Verdict("skipped", "the op does not run in float64")
    if subject.is_random:
        return Verdict("skipped", "its random numbers depend on the dtype")
    actual = everything(case)
    if not actual or out_of_range(case, truth, actual):
        return SKIPPED
    dtype = max((a for a in case.arrays if is_inexact(a.dtype)), key=lambda a: epsilon([a])).dtype
    sides = f"in {dtype}", "in float64"
    half = spacing > 1e-4
    slack = _SLACK_IN_SINGLE if not half else _SLACK_IN_HALF * (1 + (case.yardstick.epsilon < 1e-4))
    for label in [label for label in actual if label in truth]:
        if actual[label].shape != truth[label].shape:
            return SKIPPED  # Its shape depends on values, which rounding may change.
        scaled = case
        if label.startswith("the gradient"):
            # Its terms are about as large as those of the largest gradient, or the upstream one.
            scale = max(1.0, magnitude(v for k, v in truth.items() if k.startswith("the gradient")))
            scaled = replace(case, yardstick=replace(case.yardstick, output_scale=scale))
        comparison = Comparison(scaled, everything, sides, slack)
        failure = comparison.mismatch({label: actual[label]}, {label: truth[label]})
        if failure and _is_beyond_tolerances(subject, comparison, actual, truth, label):
            advice = "Accumulate in a wider dtype, or use a form that neither overflows nor cancels"
            return failure._replace(message=f"{failure.message}. {advice}")
    return PASSED


def _is_beyond_tolerances(
    subject: Subject, comparison: Comparison, actual: Results, truth: Results, label: str
) -> bool:
    """The user's own tolerances can only excuse drift."""
    if subject.rtol is None and subject.atol is None:
        return True
    theirs = replace(comparison, rtol=subject.rtol, atol=subject.atol)
    return theirs.mismatch({label: actual[label]}, {label: truth[label]}) is not None


CHECK = Check(
    _verdict,
    "low precision stays near float64",
    idle="the op has no float results in both a low precision and float64",
    compares=True,
)
