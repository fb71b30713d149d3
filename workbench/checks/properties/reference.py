"""The op agrees with the reference function, and its backends agree with each other."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.checks.case import DOUBLE, Case, epsilon, is_finite
from workbench.checks.cases.values import EXACT
from workbench.checks.properties.rounding import Comparison, Results, out_of_range
from workbench.checks.properties.verdict import (
    PASSED,
    SKIPPED,
    Check,
    Verdict,
    same_bits,
    unless_injected,
)
from workbench.checks.refusals import could_be_deliberate, spell_error
from workbench.checks.subject import Subject
from workbench.errors import ContractError
from workbench.libraries import to_host
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Arity, flat, labelled

_REFERENCE = "in the reference"
_NARROWER = {"float64": "float32", "int64": "int32", "complex128": "complex64"}


def reference_results(subject: Subject, case: Case) -> dict[str, Array | None]:
    """None for an output that it does not cover.

    For an op that mutates, the reference may do the same, or return the new values.
    """
    schema = subject.schema
    inputs, result = subject.call_reference(case)
    mutated = labelled(schema.inputs, schema.mutated(inputs))
    touched = mutated and not all(map(same_bits, case.arrays, flat(inputs)))
    results: dict[str, Array | None] = {
        f"mutated input {k!r}": v for k, v in mutated.items() if touched or result is None
    }
    if result is None and mutated:
        return results
    if mutated and all(port.arity is Arity.OPTIONAL for port in schema.outputs):
        new = result if isinstance(result, tuple | list) else [result]
        return results or {
            f"mutated input {k!r}": to_host(v) for k, v in zip(mutated, new, strict=False)
        }
    if schema.make_tuple and isinstance(result, list):
        result = tuple(result)
    outputs = labelled(schema.outputs, schema.ports_of(result, "the reference returned"))
    return {f"output {k!r}": v if v is None else to_host(v) for k, v in outputs.items()} | results


def _covered(subject: Subject, case: Case) -> Results:
    return {k: v for k, v in reference_results(subject, case).items() if v is not None}


def pairs(subject: Subject, case: Case) -> list[tuple[str, Callable[[Case], Results], str]]:
    """Each kernel, with what it has to agree with and the words for that."""
    first, *others = case.backends
    by_first = functools.partial(subject.results, backend=first)
    found: list[Any] = [(backend, by_first, f"on the {first} backend") for backend in others]
    if case.configuration[0] and not subject.reference:
        untuned = lambda each: subject.results(replace(each, configuration=(0, "")), first)  # noqa: E731
        found += [(each, untuned, "with the first configuration") for each in case.backends]
    if subject.reference:
        expect = functools.partial(_covered, subject)
        return [(backend, expect, _REFERENCE) for backend in case.backends] + found
    return found


def _against(
    subject: Subject, case: Case, backend: str, expect: Callable[[Case], Results], theirs: str
) -> Verdict:
    """It is enough to match the other side's result in the case's dtypes, or its float64 one."""
    actual, verdicts = subject.results(case, backend), []
    sides = f"on the {backend} backend" if len(subject.backends) > 1 else "here", theirs
    narrow = epsilon(case.arrays) > DOUBLE
    for index in range(1 + narrow):
        try:
            expected = dict(expect((case.widened() if index else case).contiguous()))
        except ContractError as error:
            return Verdict("failed", error._problem)
        except Exception as error:
            if not index:
                verdicts.append(_unanswered(case, error, theirs))
            if verdicts[0].status == "failed":
                return verdicts[0]
            continue
        # Few Triton kernels provide for float64.
        has_dtypes = not (index or (subject.interprets and 0 < epsilon(case.arrays) < DOUBLE))
        if has_dtypes and (failure := _other_dtype(case, actual, expected, expect, sides)):
            return failure
        if case.strained:
            return SKIPPED
        if out_of_range(case, expected, actual):
            verdicts.append(SKIPPED)
            if index:
                return SKIPPED
            continue
        whole = not subject.schema.mutates and theirs != _REFERENCE
        ours = {k: v for k, v in actual.items() if k in expected or whole}
        if len(ours) < len(actual) and _lacks_outputs(subject, case, actual):
            ours = actual
        if not is_finite(case.arrays) and not any(np.isnan(a).any() for a in case.arrays):
            ours = _excused(ours, expected)
        jumps = case.values not in EXACT
        comparison = Comparison(case, expect, sides, 1, subject.rtol, subject.atol, jumps)
        verdicts.insert(
            0, comparison.mismatch(ours, expected) or (PASSED if ours or not actual else SKIPPED)
        )
        if verdicts[0] is PASSED:
            return PASSED
    return verdicts[0]


def _lacks_outputs(subject: Subject, case: Case, actual: Results) -> bool:
    """Whether the reference has fewer results, and not just None for some."""
    given = reference_results(subject, case)
    lists = [port.name for port in subject.schema.outputs if port.arity is Arity.DYNAMIC]
    return any(
        k not in given and k.startswith(tuple(f"output '{n}[" for n in lists)) for k in actual
    )


def _unanswered(case: Case, error: Exception, theirs: str) -> Verdict:
    raised = spell_error(error).partition("\n")[0]
    if theirs != _REFERENCE:
        return SKIPPED
    if case.given:
        return Verdict("failed", f"the reference raised {raised}. It has to take the op's examples")
    if could_be_deliberate(error):
        return Verdict("skipped", f"the op returns a result where the reference refuses ({raised})")
    return Verdict("skipped", f"the reference raised {raised}")


def _other_dtype(
    case: Case,
    actual: Results,
    expected: Results,
    expect: Callable[[Case], Results],
    sides: tuple[str, str],
) -> Verdict | None:
    """Where the other side keeps the dtype of the first input of its kind, so must the op."""
    for label, want in expected.items():
        got, inexact = actual.get(label, want), is_inexact(want.dtype)
        kin = [a.dtype for a in case.arrays if is_inexact(a.dtype) == inexact]
        if got.dtype == want.dtype or kin[:1] != [want.dtype] or not (got.size or case.given):
            continue
        if inexact and not is_inexact(got.dtype):
            continue  # A reference often leaves whole numbers as floats.
        if "dtype" in case.twists and want.dtype.name in ("bfloat16", "bool"):
            continue  # NumPy's own arithmetic does not keep these.
        if want.dtype.name in _NARROWER:  # It is the default, and may be what it always gives.
            less = np.dtype(_NARROWER[want.dtype.name])
            narrowed = (a.astype(less) if a.dtype == want.dtype else a for a in case.arrays)
            try:
                if expect(case.with_arrays(narrowed))[label].dtype != less:
                    continue
            except Exception:
                continue
        message = f"{label} is {got.dtype} {sides[0]}, but {want.dtype} {sides[1]}, like the input"
        return Verdict("failed", message, arrays={"got": got, "expected": want})
    return None


def _excused(actual: dict[str, Array], expected: Results) -> dict[str, Array]:
    """Where infinities make the other side NaN, as for a row that is all masked, anything goes."""
    return {
        label: np.where(np.isnan(want), want, got).astype(got.dtype)
        if (want := expected.get(label)) is not None and want.shape == got.shape
        else got
        for label, got in actual.items()
    }


def _verdict(subject: Subject, case: Case) -> Verdict:
    verdicts = [_against(subject, case, *pair) for pair in pairs(subject, case)] or [SKIPPED]
    return min(verdicts, key=lambda verdict: ("failed", "passed", "skipped").index(verdict.status))


def obstacle(subject: Subject) -> str:
    alone = subject.reference is None and len(subject.backends) < 2 and not subject.interprets
    return "no reference function was given, and the op has one backend" if alone else ""


CHECK = Check(
    _verdict,
    "the results agree",
    obstacle,
    idle="there was nothing to compare with",
    compares=True,
    per_kernel=False,
    remarks=lambda _, seen: [f"on some cases, {each}" for each in seen[:2]],
    weight=3,
    takes=unless_injected,
)
