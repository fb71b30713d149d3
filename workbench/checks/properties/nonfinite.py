"""NaN and infinities come out where they do in the reference.

Most differences can be defended on both sides, and are remarks. Two cannot: a NaN made of masked
scores, and any difference from a reference that itself tests for such values.
"""

from collections.abc import Callable

import numpy as np

from workbench.checks.case import Case, epsilon, is_finite, magnitude, widen
from workbench.checks.cases import constants
from workbench.checks.properties import reference
from workbench.checks.properties.rounding import Results, differences
from workbench.checks.properties.verdict import (
    PASSED,
    SKIPPED,
    Check,
    Verdict,
    heat_map,
    spell_number,
)
from workbench.checks.subject import Subject
from workbench.schema.dtypes import Array, is_inexact

_TESTS_FOR_NAN = {"isnan", "nan_to_num", "nanmax", "nanmin", "nansum", "nanmean", "fmax", "fmin"}
_TESTS_FOR_INFINITY = {"isinf", "isneginf", "isposinf", "isfinite"}


def _verdict(subject: Subject, case: Case) -> Verdict:
    verdicts = [_against(subject, case, *pair) for pair in reference.pairs(subject, case)]
    ranked = sorted(verdicts, key=lambda v: (v.status != "failed", not v.message))
    return ranked[0] if ranked else SKIPPED


def _against(
    subject: Subject, case: Case, backend: str, expect: Callable[[Case], Results], theirs: str
) -> Verdict:
    try:
        actual, expected = subject.results(case, backend), expect(case)
    except Exception:
        return SKIPPED
    has_nan = any(np.isnan(a).any() for a in case.arrays if is_inexact(a.dtype))
    for label, want in expected.items():
        if (got := actual.get(label)) is None or got.shape != want.shape:
            continue
        errors = differences(got, want)
        near = max(1e-3, 30 * epsilon([got, want])) * max(1.0, magnitude([want]))
        if not (wrong := errors > near).any():
            continue
        at = np.unravel_index(np.argmax(errors), errors.shape)
        ours = f"on the {backend} backend" if len(subject.backends) > 1 else "here"
        said = f"{label} has {spell_number(got[at])} {ours}, and {spell_number(want[at])} {theirs}"
        message = f"with {'NaN' if has_nan else 'an infinity'} in an input, {said}"
        defined = not np.isnan(widen(want)).any()
        tests = _TESTS_FOR_NAN if has_nan else _TESTS_FOR_INFINITY
        if (defined and not has_nan and _is_masking(case, expect, label, want)) or (
            subject.reference
            and (has_nan or defined)
            and constants.of_reference(subject, case).mentions & tests
        ):
            picture = heat_map(label, np.where(wrong, errors, 0))
            return Verdict("failed", message, picture, arrays={"got": got, "expected": want})
        return Verdict("passed", message)
    return PASSED


def _is_masking(case: Case, expect: Callable[[Case], Results], label: str, want: Array) -> bool:
    """Whether -inf takes elements out of a row, as it does for a softmax or a maximum."""
    index = next(i for i, a in enumerate(case.arrays) if not is_finite([a]))
    masked = np.isneginf(widen(case.arrays[index]))
    if not masked.any() or masked.all(-1).any():
        return False

    def with_fill(value: float) -> Array:
        arrays = case.arrays
        arrays[index] = np.where(masked, value, arrays[index]).astype(arrays[index].dtype)
        return widen(expect(case.with_arrays(arrays))[label])

    same = want.shape == masked.shape
    kept = ~masked if same else np.full(want.shape, True)
    finite, low, high = widen(want)[kept], with_fill(-1e4)[kept], with_fill(3.0)[kept]
    # The masked elements must matter to the others: one by one, -inf is no mask.
    return bool(np.allclose(finite, low, 1e-3, 1e-3) and not np.allclose(low, high, 1e-3, 1e-3))


CHECK = Check(
    _verdict,
    "NaN and infinities come out as they may",
    reference.obstacle,
    idle="the op has no float input to put them in",
    compares=True,
    per_kernel=False,
    takes=lambda case: "nonfinite" in case.twists,
)
