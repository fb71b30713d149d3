"""The op agrees with the reference function, and its backends agree with each other."""

import functools
from collections.abc import Callable

import numpy as np

from workbench.checks.case import Case, epsilon, is_finite
from workbench.checks.cases.values import EXACT
from workbench.checks.properties.rounding import Comparison, Results, out_of_range
from workbench.checks.properties.verdict import PASSED, Check, Verdict, same_bits
from workbench.checks.subject import Subject, declines, spell_error
from workbench.errors import ContractError
from workbench.libraries import to_host
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, labelled

_REFERENCE = "in the reference"


def _reference_results(subject: Subject, case: Case) -> dict[str, Array]:
    """For an op that mutates, the reference may do the same, or return the new values."""
    schema = subject.schema
    inputs, result = subject.call_reference(case)
    mutated = labelled(schema.inputs, schema.mutated(inputs))
    touched = not all(map(same_bits, case.arrays, (a for port in inputs for a in port)))
    results = {f"mutated input {k!r}": v for k, v in mutated.items() if touched or result is None}
    if result is None and mutated:
        return results
    if mutated and all(port.arity is Arity.OPTIONAL for port in schema.outputs):
        new = result if isinstance(result, tuple | list) else [result]
        returned = {f"mutated input {k!r}": to_host(v) for k, v in zip(mutated, new, strict=False)}
        return results or returned
    if schema.make_tuple and isinstance(result, list):
        result = tuple(result)
    outputs = labelled(schema.outputs, schema.ports_of(result, "the reference returned"))
    return {f"output {label!r}": to_host(value) for label, value in outputs.items()} | results


def _against(
    subject: Subject, case: Case, backend: str, expect: Callable[[Case], Results], theirs: str
) -> Verdict:
    """It is enough to match the other side's float64 result, or its result in the case's dtypes."""
    actual, verdicts = subject.results(case, backend), []
    narrow = epsilon(case.arrays) > 1e-8
    tried = [case.widened().contiguous()] * narrow + [case.contiguous()]
    for each in tried:
        try:
            expected = dict(expect(each))
        except ContractError as error:
            return Verdict("failed", error._problem)
        except Exception as error:
            raised = f"the reference raised {spell_error(error)}"
            if case.given and each is tried[-1] and theirs == _REFERENCE:
                return Verdict("failed", f"{raised}. It has to take the op's examples")
            verdicts.append(Verdict("skipped", "" if declines(error) else raised))
            continue
        if out_of_range(case, expected, actual):
            verdicts.append(Verdict("skipped"))
            break
        ours = {k: v for k, v in actual.items() if k in expected or not subject.schema.mutates}
        if not is_finite(case.arrays) and not any(np.isnan(a).any() for a in case.arrays):
            ours = _excused(ours, expected)
        sides = f"on the {backend} backend" if len(subject.backends) > 1 else "here", theirs
        jumps = case.values not in EXACT
        comparison = Comparison(case, expect, sides, 1, subject.rtol, subject.atol, jumps)
        verdicts.append(comparison.mismatch(ours, expected) or PASSED)
        if verdicts[-1] is PASSED:
            return PASSED
    return min(verdicts, key=lambda verdict: verdict.status != "failed")


def _excused(actual: dict[str, Array], expected: Results) -> dict[str, Array]:
    """Where infinities make the other side NaN, as for a row that is all masked, anything goes."""
    return {
        label: np.where(np.isnan(want), want, got).astype(got.dtype)
        if (want := expected.get(label)) is not None and want.shape == got.shape
        else got
        for label, got in actual.items()
    }


def _verdict(subject: Subject, case: Case) -> Verdict:
    if case.strained:
        return Verdict("skipped")
    first, *others = case.backends
    pairs: list[tuple[str, Callable[[Case], Results], str]] = [
        (backend, functools.partial(subject.results, backend=first), f"on the {first} backend")
        for backend in others
    ]
    if subject.reference:
        expect = functools.partial(_reference_results, subject)
        pairs = [(backend, expect, _REFERENCE) for backend in case.backends] + pairs
    verdicts = [_against(subject, case, *pair) for pair in pairs] or [Verdict("skipped")]
    return min(verdicts, key=lambda verdict: ("failed", "passed", "skipped").index(verdict.status))


def _obstacle(subject: Subject) -> str:
    alone = subject.reference is None and len(subject.backends) < 2
    return "no reference function was given, and the op has one backend" * alone


CHECK = Check(
    _verdict,
    "the results agree",
    _obstacle,
    idle="there was nothing to compare with",
    compares=True,
    per_kernel=False,
    remarks=lambda _, seen: [f"on some cases, {each}" for each in seen[:1]],
)
