"""Results do not depend on the inputs' strides."""

import functools

from workbench.checks.case import Case
from workbench.checks.judges.rounding import Comparison
from workbench.checks.judges.verdict import PASSED, SKIPPED, Judge, Verdict, on
from workbench.checks.subject import Subject, spell_error
from workbench.errors import ContractError


def _verdict(subject: Subject, case: Case) -> Verdict:
    if not case.layouts:
        return SKIPPED
    for backend in case.backends:
        try:
            expected = subject.results(case.contiguous(), backend)
        except Exception:
            return SKIPPED
        sides = f"in this layout{on(subject, backend)}", "for contiguous inputs"
        try:
            actual = subject.results(case, backend)
        except Exception as error:
            kind = "broke its contract" if isinstance(error, ContractError) else "raised"
            return Verdict("failed", f"only {sides[0]}, the op {kind} {spell_error(error)}")
        comparison = Comparison(case, functools.partial(subject.results, backend=backend), sides, 4)
        if (failure := comparison.mismatch(actual, expected)) and not case.strained:
            return failure
    return PASSED


JUDGE = Judge(
    _verdict,
    "results are the same in every layout",
    idle="the op took no input that is not contiguous",
    compares=True,
)
