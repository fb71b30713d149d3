"""The checks that compare results: reference, precision, layout and nonfinite."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import Call, Tensor
from workbench.calls.numbers import HALF, TF32, differences, spell_number, widen
from workbench.calls.runner import REFERENCE
from workbench.checks.findings import Finding, heat_map
from workbench.checks.tolerance import Comparison
from workbench.checks.trial import OP, Results, Run, Trial, paired
from workbench.schema.dtypes import Array, is_inexact

Findings = Iterator[Finding | None]
_ADVICE = "Accumulate in a wider dtype, or use a form that neither overflows nor cancels"
_DRIFT = Finding(
    "precision",
    "float16 drifts on long or extreme inputs; a float16 example would test that",
    "drift",
    "remark",
)


def standard_for(trial: Trial, kernel: str) -> str | None:
    """Return what the kernel has to agree with: the reference, or else the first kernel."""
    first = trial.subject.kernels[0]
    if trial.has_reference:
        return REFERENCE
    return first if kernel != first and not trial.plain(first).error else None


def comparison(trial: Trial, check: str, kernel: str, standard: str, run: Run) -> Comparison:
    """Compare with a standard's values, or if the run has gradients, with those too."""
    ours = f"on the {kernel} backend" if len(trial.subject.kernels) > 1 else "here"
    theirs = "in the reference" if standard == REFERENCE else f"on the {standard} backend"

    def expect(call: Call) -> Results | None:
        if run.is_random and call is not trial.call:  # Random numbers depend on the dtype.
            return None
        return trial.expected(standard, run, call, bool(run.gradients))

    return Comparison(trial, check, expect, (ours, theirs))


def allowing_tf32(compared: Comparison, kernel: str, actual: Results) -> Iterator[Finding]:
    """Yield the mismatches, but for those that a device's rounding to TF32 explains."""
    trial, lenient = compared.trial, replace(compared, least_epsilon=TF32)
    for found in compared.mismatches(actual):
        got = actual[found.key]
        if (
            got.dtype != np.float32
            or not _is_slight(found)
            or trial.epsilon > HALF
            or any(lenient.mismatches({found.key: got}))
        ):
            yield found
            continue
        with trial.running(OP, trial.call):
            if trial.subject.runner.device_uses_tf32(trial.call, kernel):
                words = "float32 results are only as exact as TF32, which the device uses here"
                found = Finding("precision", words, "TF32", "remark")
        if found.status == "failed" and _is_slight(found, 256):
            words = "That is the size of rounding to TF32, as a GPU does in float32 matrix products"
            found = found._replace(message=f"{found.message}. {words}")
        yield found


def _is_slight(found: Finding, times: int = 16) -> bool:
    got, want = found.arrays["got"], found.arrays["expected"]
    most = numbers.magnitude([want]) / times
    return bool(got.shape == want.shape and differences(got, want).max() < most)


def reference(trial: Trial, kernel: str) -> Findings:
    run, standard = trial.plain(kernel), standard_for(trial, kernel)
    if not standard:
        if trial.call.configuration:
            untuned = functools.partial(_untuned, trial, kernel, run)
            sides = "here", "with the first configuration"
            yield from (
                None,
                *Comparison(trial, "reference", untuned, sides).mismatches(run.values),
            )
        return
    compared, theirs = comparison(trial, "reference", kernel, standard, run), trial.plain(standard)
    if not theirs.error and paired(run.outputs, theirs.outputs) is None:
        a, b = (sum(y is not None for y in each.outputs.values()) for each in (run, theirs))
        ours, other = compared.sides
        yield Finding("reference", f"there are {a} results {ours}, but {b} {other}", "count")
        return
    covered = run.values.keys() & (compared.narrow or compared.truth).keys()
    if covered or not run.values:
        yield None
    yield from _dtypes(trial, run.values, compared.narrow or {}, compared.sides)
    for each in allowing_tf32(compared, kernel, run.values):
        yield _DRIFT if is_excused(compared, kernel, each) else each
    first = trial.subject.kernels[0]
    if (rest := {k: v for k, v in run.values.items() if k not in covered}) and first not in (
        kernel,
        standard,
    ):
        yield from comparison(trial, "reference", kernel, first, run).mismatches(rest)


def _untuned(trial: Trial, kernel: str, run: Run, call: Call) -> Results | None:
    return trial.expected(kernel, run, replace(call, configuration=0), False)


def _dtypes(trial: Trial, actual: Results, expected: Results, sides: tuple[str, str]) -> Findings:
    """Compare the results' dtypes.

    A narrower float or another integer type fails. A wider float is a remark.
    """
    inputs = [each.dtype for each in trial.call.tensors.values()]
    for label, want in expected.items():
        got = actual.get(label, want)
        if got.dtype == want.dtype or not (got.size or trial.is_given):
            continue
        message = f"{label} is {got.dtype} {sides[0]}, but {want.dtype} {sides[1]}"
        floats = [each for each in inputs if is_inexact(each)]
        if got.dtype.kind in "iu" and want.dtype.kind in "iu":
            # NumPy widens a sum of narrow integers, whether or not a reference means it to.
            is_fault = trial.is_given or want.dtype in inputs or got.dtype not in inputs
        elif is_inexact(got.dtype) and is_inexact(want.dtype):
            # A reference often computes in float64, and leaves its result so.
            is_fault = got.itemsize <= want.itemsize and floats[:1] == [want.dtype]
            is_fault &= want.dtype.name != "bfloat16" or got.dtype.name == "float16"
            if got.itemsize > want.itemsize:
                yield Finding("reference", message, f"dtype of {label}", "remark")
        else:
            is_fault = is_inexact(got.dtype) and inputs[:1] == [want.dtype]
        if is_fault and not _is_always(trial, label, want):
            yield Finding(
                "reference", message, f"dtype of {label}", arrays={"got": got, "expected": want}
            )


def _is_always(trial: Trial, label: str, want: Array) -> bool:
    """True if the reference gives float64 for any input, and so says nothing about dtypes."""
    if want.dtype != np.float64 or not trial.has_reference:
        return False
    narrow = trial.call.each(lambda t: Tensor.of(t.values.astype(np.float32)) if t.is_real else t)
    return all(y.dtype != np.float32 for y in trial.run(REFERENCE, narrow).values.values())


def precision(trial: Trial, kernel: str) -> Findings:
    """Yield the results that lose too much to rounding.

    Where there is a standard, an op that is near it is as precise as it has to be.
    """
    plain, trained = trial.plain(kernel), trial.trained(kernel)
    actual = {k: v for k, v in (trained.results | plain.values).items() if is_inexact(v.dtype)}
    if not (actual and trial.wider) or plain.is_random:
        return
    wrong: list[Finding] = []
    if standard := standard_for(trial, kernel):
        compared = comparison(
            trial, "precision", kernel, standard, trained if trained.gradients else plain
        )
        settled = {key for _, key in trial.settled}
        found = allowing_tf32(
            compared, kernel, {k: v for k, v in actual.items() if k not in settled}
        )
        wrong = [e for e in found if e.status == "failed" and not is_excused(compared, kernel, e)]
        covered = (
            (compared.narrow or compared.truth).keys() - {each.key for each in wrong} - settled
        )
        actual = {label: each for label, each in actual.items() if label not in covered}
        yield None
        if not actual:
            return
    if not (widest := trial.widest(kernel)):
        for each in wrong:  # With nothing wider to tell by, a gross error is a wrong formula.
            got, want = each.arrays["got"], each.arrays["expected"]
            if got.shape == want.shape and (
                not trial.is_given or differences(got, want).max() < numbers.magnitude([want]) / 4
            ):
                yield each._replace(message=f"{each.message}. {_ADVICE}")
        return
    yield None
    for each in _drift(trial, kernel, widest[0], actual):
        if each.status == "remark" or each.key in (other.key for other in wrong):
            yield each
        elif _is_strained(trial, kernel):
            yield _DRIFT
        elif _drifts_away_from_zero(trial, kernel, each.key):
            yield each


def _drift(trial: Trial, kernel: str, wide: Call, actual: Results) -> Iterator[Finding]:
    """Compare with the op's own results in a wider dtype."""
    run = trial.trained(kernel)
    floats = [
        [t for t in call.tensors.values() if is_inexact(t.dtype)] for call in (trial.call, wide)
    ]
    a, b = (max(each, key=lambda t: numbers.epsilon([t])).dtype for each in floats)
    sides = f"in {trial.call.autocast or a}", f"in {b}"

    def expect(call: Call) -> Results | None:
        if call is wide:
            return trial.trained(kernel, call).results
        return trial.expected(kernel, run, call, bool(run.gradients))

    # Only gross drift is a fault: there are many reasonable ways to round.
    compared = Comparison(trial, "precision", expect, sides, wide, 16)
    for each in allowing_tf32(compared, kernel, actual):
        if each.status != "failed":
            yield each
        elif not any(_is_reordered(y, compared.truth.get(k, y)) for k, y in run.values.items()):
            yield each._replace(message=f"{each.message}. {_ADVICE}")


def _is_reordered(got: Array, want: Array) -> bool:
    """True if rounding has chosen another order or other signs, as it may for eigenvectors."""
    if got.shape != want.shape or not (got.size and is_inexact(got.dtype)):
        return False
    a, b = (np.sort(np.abs(widen(each)), axis=None) for each in (got, want))
    error = differences(got, want).max()
    return bool(error > numbers.magnitude([want]) / 100 and differences(a, b).max() < error / 100)


def _is_strained(trial: Trial, kernel: str) -> bool:
    """True if it is in half precision, and neither the example nor a kernel provides for that."""
    return trial.epsilon > HALF > trial.scales.epsilon and kernel not in trial.subject.bare


def is_excused(compared: Comparison, kernel: str, found: Finding) -> bool:
    """True if such an op drifts only a little, or from a reference that is in a wider dtype."""
    if not (_is_strained(compared.trial, kernel) and found.picture):
        return False
    got, want = found.arrays["got"], (compared.narrow or compared.truth)[found.key]
    return (want.itemsize > got.itemsize > 0 and is_inexact(got.dtype)) or found.is_marginal


def _drifts_away_from_zero(trial: Trial, kernel: str, label: str) -> bool:
    """True if the drift stays when inputs near zero are moved away from it.

    Near zero, an op may mean to depend on the dtype, by guarding with its epsilon.
    """
    least = min(1.0, trial.scales.input / 4)

    def pushed(tensor: Tensor) -> Tensor:
        values = widen(tensor.values) if tensor.is_real else None
        if values is None or not np.any(near := np.abs(values) < least):
            return tensor
        return tensor.filled(np.where(near, values + np.copysign(least, values), values))

    other = trial.of(trial.call.each(pushed))
    widest, actual = other.widest(kernel), other.trained(kernel).results
    if not widest or label not in actual or not numbers.is_finite(widest[1].results.values()):
        return not numbers.is_finite([trial.trained(kernel).results.get(label, np.zeros(()))])
    return any(
        each.status == "failed" for each in _drift(other, kernel, widest[0], {label: actual[label]})
    )


def layout(trial: Trial, kernel: str) -> Findings:
    run = trial.plain(kernel)
    if trial.call.is_plain or run.is_random:
        return
    dense = trial.of(trial.call.contiguous())
    if dense.plain(kernel).error:
        return
    yield None
    expect = functools.partial(dense.expected, kernel, run, gradients=False)
    sides = "in this layout", "for contiguous inputs"
    yield from Comparison(dense, "layout", expect, sides, slack=4).mismatches(run.values)


def nonfinite(trial: Trial, kernel: str) -> Findings:
    """Compare the results for inputs with NaN or infinity.

    Most differences can be defended on both sides, and are remarks.

    Two cannot: one on masked scores, and one from a reference that singles NaN out.
    """
    run, standard = trial.plain(kernel), standard_for(trial, kernel)
    if not standard:
        return
    compared = comparison(trial, "nonfinite", kernel, standard, run)
    has_nan = not all(np.array_equal(each, each) for each in trial.inputs)

    def with_fill(value: float, label: str) -> Array:
        def fill(tensor: Tensor) -> Tensor:
            return (
                tensor.filled(np.where(np.isfinite(tensor.values), tensor.values, value))
                if tensor.is_real
                else tensor
            )

        return widen((compared.expect(trial.call.each(fill)) or {}).get(label, np.array(np.nan)))

    for label, want in (compared.narrow or {}).items():
        if (got := run.values.get(label)) is None or got.shape != want.shape:
            continue
        yield None
        errors = differences(got, want)
        near = max(1e-3, 30 * trial.epsilon) * max(1.0, numbers.magnitude([want]))
        if not (wrong := errors > near).any():
            continue
        at = np.unravel_index(np.argmax(errors), errors.shape)
        ours, theirs = compared.sides
        said = f"{label} has {spell_number(got[at])} {ours}, and {spell_number(want[at])} {theirs}"
        message = f"with {'NaN' if has_nan else 'an infinity'} in an input, {said}"
        finite = np.isfinite(widen(want))
        low, high, usual = (with_fill(value, label) for value in (-1e4, 1e4, 3.0))

        def is_like(other: Array, want: Array = want, kept: Array = finite) -> bool:
            return other.shape == want.shape and np.allclose(
                other[kept], widen(want)[kept], 1e-3, 1e-3
            )

        if has_nan:  # A comparison with NaN goes the way of a very small or a very large number.
            is_fault = finite.all() and not (
                is_like(low) or is_like(high) or _is_elementwise_mix(want, low, high)
            )
        else:  # A masked element has to matter to the others: one by one, -inf is no mask.
            masks = [np.isneginf(widen(each)) for each in trial.inputs if is_inexact(each.dtype)]
            others = finite & ~next(
                (m for m in masks if m.shape == want.shape and m.any()), np.False_
            )
            is_defined = not np.isnan(widen(want)).any() and any(each.any() for each in masks)
            is_fault = is_defined and is_like(low, kept=others) and not is_like(usual, kept=others)
        both, picture = {"got": got, "expected": want}, heat_map(label, np.where(wrong, errors, 0))
        if is_fault:
            yield Finding("nonfinite", message, label, arrays=both, picture=picture, wrong=wrong)
        else:
            yield Finding("nonfinite", f"{message}. Either can be right", "differs", "remark")


def _is_elementwise_mix(want: Array, low: Array, high: Array) -> bool:
    alike = want.shape == low.shape == high.shape
    return alike and bool(np.all(np.isclose(widen(want), low) | np.isclose(widen(want), high)))
