"""In low precision, the op stays as near to its own float64 result as rounding allows."""

import contextlib
import re
from dataclasses import replace

from workbench.checks.case import DOUBLE, HALF, ZERO_STRIDE, Case, count_short, epsilon, magnitude
from workbench.checks.properties.rounding import Comparison, Results, out_of_range
from workbench.checks.properties.verdict import PASSED, SKIPPED, Check, Verdict, try_backward
from workbench.checks.subject import Subject
from workbench.schema.dtypes import is_inexact

# Only gross drift is a fault: there are many reasonable ways to round.
_SLACK_IN_SINGLE, _SLACK_IN_HALF = 16, 2


def _verdict(subject: Subject, case: Case) -> Verdict:
    verdict, remark = _judged(subject, case), subject.inspection.remarks.get("precision")
    return verdict._replace(message=remark) if remark and verdict.status != "failed" else verdict


def _judged(subject: Subject, case: Case) -> Verdict:
    spacing = epsilon(case.arrays)
    if spacing < DOUBLE or (ZERO_STRIDE in case.layouts and not case.given):  # Its rank is 1.
        return SKIPPED
    verdict = _drift(subject, case, spacing)
    if verdict.status == "failed" and case.strained:
        return Verdict(
            "passed",
            "float16 drifts on long or extreme inputs; a float16 example would test that",
        )
    if verdict.status == "failed" and case.values != "example" and _goes_by_dtype(subject):
        return SKIPPED
    return verdict


def _goes_by_dtype(subject: Subject) -> bool:
    """Whether it means to compute something else in each dtype, as PyTorch's RMSNorm does."""
    target = repr(subject.twin.target.code) if subject.twin else ""
    is_torchs = (
        subject.twin
        and not subject.uses_addresses
        and (
            "rms_norm" in subject.names
            or re.search(r"RMSNorm\(\(.*eps=None", target)
            or (not subject.names and "rms_norm" in target)
        )
    )
    return bool(is_torchs) or "finfo" in subject.names


def _drift(subject: Subject, case: Case, spacing: float) -> Verdict:
    def everything(each: Case) -> Results:
        run = subject.run(each)
        found = run.results() | try_backward(subject, each, run)
        return {label: array for label, array in found.items() if is_inexact(array.dtype)}

    for wide in ("float64", "float32")[: 1 + (spacing > HALF)]:
        with contextlib.suppress(Exception):
            truth = everything(case.widened(wide))
            break
    else:
        subject.run(case)  # It may have a remark.
        return Verdict("skipped", "the op does not run in float64")
    if subject.is_random:
        return Verdict("skipped", "its random numbers depend on the dtype")
    actual = everything(case)
    if not actual or out_of_range(case, truth, actual):
        return SKIPPED
    dtype = max((a for a in case.arrays if is_inexact(a.dtype)), key=lambda a: epsilon([a])).dtype
    sides = f"in {dtype}", f"in {wide}"
    half = spacing > HALF
    slack = _SLACK_IN_SINGLE if not half else _SLACK_IN_HALF * (1 + (case.yardstick.epsilon < HALF))
    is_fair_sum = half and subject.interprets and case.values == "equal" and not case.strained
    if is_fair_sum or (case.values == "positive" and case.yardstick.epsilon > HALF):
        slack = 1  # Nothing cancels in such sums, so only a narrow accumulator makes them drift.
    # The gradient of a loss is tiny on the rows that a model is sure of, and must still be right.
    has_labels = any(a.dtype.kind in "iu" for a in case.arrays)
    least = (
        0.0 if half and subject.interprets and has_labels and case.values == "confident" else 1.0
    )
    for label in [label for label in actual if label in truth]:
        if actual[label].shape != truth[label].shape:
            return SKIPPED  # Its shape depends on values, which rounding may change.
        scaled = case
        if label.startswith("the gradient"):
            if case.values == "equal" and not half:
                continue  # Equal terms round the same way, so their errors add up.
            if half and count_short(case.arrays) > case.yardstick.short:
                continue  # A norm's gradient over so few values is what is left when terms cancel.
            # Its terms are about as large as those of the largest gradient, or the upstream one.
            scale = max(
                least, magnitude(v for k, v in truth.items() if k.startswith("the gradient"))
            )
            # It has been through more roundings and products than an output.
            scale *= (
                1 if half else 4 * max(1.0, magnitude(case.arrays) / case.yardstick.input_scale)
            )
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
    remarks=lambda _, seen: seen[:2],
)
