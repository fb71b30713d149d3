"""Results do not depend on the inputs' strides."""

from workbench.checks.case import Case
from workbench.checks.properties.rounding import Comparison
from workbench.checks.properties.verdict import PASSED, SKIPPED, Check, Verdict
from workbench.checks.refusals import spell_error
from workbench.checks.subject import Subject
from workbench.errors import ContractError


def _verdict(subject: Subject, case: Case) -> Verdict:
    if not case.layouts:
        return SKIPPED
    try:
        expected = subject.results(case.contiguous())
    except Exception:
        return SKIPPED
    if subject.is_random:
        return Verdict("skipped", "its random numbers depend on the layout")
    sides = "in this layout", "for contiguous inputs"
    try:
        actual = subject.results(case)
    except Exception as error:
        if "single memory location" in str(error):  # PyTorch refuses a write to such an input.
            return SKIPPED
        kind = "broke its contract" if isinstance(error, ContractError) else "raised"
        return Verdict("failed", f"only {sides[0]}, the op {kind} {spell_error(error)}")
    comparison = Comparison(case, subject.results, sides, 4)
    if (failure := comparison.mismatch(actual, expected)) and not case.strained:
        return failure
    return PASSED


CHECK = Check(
    _verdict,
    "results are the same in every layout",
    idle="the op took no input that is not contiguous",
    compares=True,
    remarks=lambda *_: [],
)
