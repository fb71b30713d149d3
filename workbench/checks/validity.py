"""The one decision on whether the op is meant for a case: valid, refused or unknown.

The reference decides, and with none, the op's first kernel if that is plain Python. A kernel on
bare addresses takes anything, so it decides only by declining.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import Call
from workbench.calls.runner import REFERENCE
from workbench.checks.findings import Finding, Outcome, Validity
from workbench.checks.refusals import Kind, Raised
from workbench.checks.trial import Run, Trial
from workbench.errors import ContractError


class Departure(NamedTuple):
    """How a case leaves what its example shows."""

    #: Its form is a guess, so an error of any kind only says that the guess was wrong.
    is_guess: bool = False
    #: Its rank is the only guess.
    is_of_rank: bool = False
    #: It may break a rule that ties the arguments together, which only a reference would know.
    is_risky: bool = False
    is_cast: bool = False
    #: NaN or infinity was put in an input.
    is_injected: bool = False
    #: The integer inputs that are counts or places, and those that were pushed far out.
    counts: tuple[str, ...] = ()
    pushed: tuple[str, ...] = ()
    #: The attributes that were set, and the integer ones that are no larger than some dimension.
    changed: tuple[str, ...] = ()
    fitting: tuple[str, ...] = ()


def decide(trial: Trial, departure: Departure, outcome: Outcome) -> list[str]:
    """Fill in the outcome's validity, and return the kernels that are to be judged."""
    subject = trial.subject
    standard = REFERENCE if trial.has_reference else subject.domain_kernel
    if standard and not _ask(trial, standard, departure, outcome):
        return []
    runs = {kernel: trial.plain(kernel) for kernel in subject.kernels}
    errors = {kernel: run.error for kernel, run in runs.items() if run.error}
    outcome.lacks_a_driver = any(each.lacks_a_driver for each in errors.values())
    if any(each.kind is Kind.COSTLY for each in errors.values()) and not trial.is_example:
        _set(outcome, Validity.UNKNOWN, "", "it needs too much memory or work")
        return []
    declining = [k for k, error in errors.items() if _declines(trial, k, error, departure)]
    first = subject.runner.program.backends[0]
    if len(declining) == len(runs) or subject.domain_kernel in declining:
        error = errors.get(first) or errors[declining[0]]
        _set(outcome, Validity.REFUSED, "op", error.headline)
        outcome.is_guarded = error.is_guard
        outcome.is_accident = error.kind in (Kind.LIBRARY, Kind.ACCIDENT)
        return []
    if not standard and not runs[first].error:
        _summarise(runs[first], outcome)
    return [kernel for kernel in runs if kernel not in declining]


def _set(outcome: Outcome, validity: Validity, refuser: str, reason: str) -> None:
    outcome.validity, outcome.refuser, outcome.reason = validity, refuser, reason


def _ask(trial: Trial, standard: str, departure: Departure, outcome: Outcome) -> bool:
    """Return whether the reference, or the kernel that stands in for one, takes the case."""
    run = trial.plain(standard)
    if standard == REFERENCE and run.error and run.error.kind is Kind.LACKING and trial.wider:
        run = trial.plain(standard, trial.wider[-1])
    if run.error and standard != REFERENCE:
        return True  # What the op's own error means is decided with the other kernels'.
    if run.error and trial.is_given and (trial.is_example or run.error.kind is not Kind.COSTLY):
        message = f"the reference raised {run.error.headline}. It has to take the op's examples"
        message = error._problem if isinstance(error := run.error.error, ContractError) else message
        outcome.findings.append(Finding("reference", message))
        trial.has_reference = False
        return True
    if run.error:
        _set(outcome, Validity.REFUSED, "reference", run.error.headline)
        outcome.is_guarded = run.error.is_guard
        kernel, trial.has_reference, trial.is_safe = trial.subject.domain_kernel, False, False
        if (
            outcome.is_guarded
            and kernel
            and not departure.is_guess
            and not trial.plain(kernel).error
        ):
            words = f"the op returns a result where the reference refuses ({outcome.reason})"
            outcome.findings.append(
                Finding("reference", f"on some cases, {words}", "refuses", "remark")
            )
        return False
    _summarise(run, outcome)
    if trial.is_given or not trial.scales.is_finite or not numbers.is_finite(trial.inputs):
        return True
    if not numbers.is_finite(run.values.values()):
        wide = next((r for c in trial.wider if not (r := trial.plain(standard, c)).error), run)
        if not numbers.is_finite(wide.values.values()):
            outcome.digest = None
        has_nan = not all(np.array_equal(each, each) for each in wide.values.values())
        if has_nan and standard == REFERENCE:
            _set(outcome, Validity.REFUSED, "", "the reference gives NaN")
            return False
    return True


def _summarise(run: Run, outcome: Outcome) -> None:
    outcome.digest = _digest(run)
    outcome.shapes = tuple(each.shape for each in run.values.values())


def _digest(run: Run) -> int | None:
    checksum = 0
    for each in run.values.values():
        checksum = zlib.crc32(np.ascontiguousarray(each).reshape(-1).view(np.uint8).data, checksum)
    return None if run.error else checksum


def _declines(trial: Trial, kernel: str, error: Raised, departure: Departure) -> bool:
    if error.declines:
        return True
    if trial.is_given or error.kind in (Kind.OUT_OF_BOUNDS, Kind.READ_ONLY):
        return False
    if departure.is_guess or (trial.is_empty and kernel in trial.subject.bare):
        return True
    if error.kind is Kind.UNCOMPILED:
        # No kernel takes every dtype. One whose block is a size itself asks for a power of two.
        sizes = {n for each in trial.inputs for n in each.shape if n & (n - 1)}
        return departure.is_cast or (
            "power of 2" in str(error) and bool(sizes & trial.reach.constexprs)
        )
    if "single memory location" in str(error.error):  # PyTorch refuses a write to such an input.
        return True
    return error.kind is Kind.LIBRARY and not is_vouched_for(trial, kernel)


def is_vouched_for(trial: Trial, kernel: str) -> bool:
    """True if some code other than that kernel has taken the case."""
    first = trial.subject.domain_kernel
    return trial.has_reference or (
        first not in (None, kernel) and not trial.plain(str(first)).error
    )


def doubt(trial: Trial, departure: Departure, kernel: str, failures: list[Finding]) -> str:
    """Return a reason to think that a case on which the op fails is not valid after all."""
    is_trouble = any(each.is_trouble for each in failures)
    has_raised = trial.plain(kernel).error or any(
        e.is_trouble and e.check != "shape" for e in failures
    )
    if has_raised and not (trial.is_safe or is_vouched_for(trial, kernel)):
        return "nothing says that the op is meant for it"
    standard = REFERENCE if trial.has_reference else trial.subject.domain_kernel
    if not standard or (expected := trial.plain(standard)).error:
        return ""

    call, has_results = trial.call, any(each.size for each in expected.values.values())

    def saturates(lower: Call, least: Call) -> bool:
        """True if a count matters to the standard, but one less of it makes no difference."""
        a, b = (_digest(trial.run(standard, each)) for each in (lower, least))
        return a == _digest(expected) and (a != b or not has_results)

    counts_something = is_trouble or any(each.is_real for each in call.tensors.values())
    for label in departure.counts if has_results and counts_something else ():
        tensor = call.tensors.get(label)
        if tensor and tensor.values.size and (most := tensor.values.max()) > 0:
            lower = tensor.filled(np.where(tensor.values == most, most - 1, tensor.values))
            least = tensor.filled(np.minimum(tensor.values, 0))
            is_past = saturates(*(call.with_tensors({label: each}) for each in (lower, least)))
            if is_past and _responds(trial, standard, expected):
                return f"the largest value of {label} is past what the reference reads"
    for name in departure.fitting if is_trouble else ():
        value = call.constants[name]
        is_count = type(value) is int and value > 1
        if is_count and saturates(*(call.with_argument(name, n) for n in (value - 1, 0))):
            return f"{name} is past what the reference reads"
    is_zero = any(not np.any(call.constants[name]) for name in departure.changed)
    if (
        departure.changed
        and has_results
        and not is_zero
        and not _responds(trial, standard, expected)
    ):
        return "with such attributes, the result does not depend on the inputs"
    if departure.pushed and not all(_is_exact(trial, standard, expected, departure.pushed)):
        return "the reference itself rounds or wraps such integers"
    return ""


def _responds(trial: Trial, standard: str, expected: Run) -> bool:
    """True if other floats give another result, or there are none."""
    rng, floats = (
        np.random.default_rng(0),
        {k: t for k, t in trial.call.tensors.items() if t.is_real},
    )
    moved = {
        k: t.filled(numbers.widen(t.values) * rng.uniform(0.1, 0.9, t.shape) + 0.05)
        for k, t in floats.items()
    }
    return not floats or _digest(trial.run(standard, trial.call.with_tensors(moved))) != _digest(
        expected
    )


def _is_exact(
    trial: Trial, standard: str, expected: Run, labels: tuple[str, ...]
) -> Iterator[bool]:
    """Yield whether wider numbers give the same, and whether it sees the digits past 2**53."""
    call, tensors = (
        trial.call,
        {k: t for k, t in trial.call.tensors.items() if t.dtype.kind in "iub"},
    )
    most = max(
        (abs(int(v)) for k in labels if k in tensors for v in tensors[k].values.flat), default=0
    )
    for wide in map(np.dtype, ["float64", "int64"][: 1 + (most < 2**31)]):
        cast = {k: replace(t, dtype=wide) for k, t in tensors.items()}
        run = trial.run(standard, call.with_tensors(cast))
        for label, want in expected.values.items():
            got = run.values.get(label, want)
            slack = 1.0 * (wide.kind == "f" and want.dtype.kind in "iu")
            yield got.shape == want.shape and bool(
                np.allclose(numbers.widen(got), numbers.widen(want), 1e-6, slack)
            )
    if 2**53 < most < 2**62:
        rounded = {k: t.filled(t.values.astype(float)) for k, t in tensors.items()}
        yield _digest(trial.run(standard, call.with_tensors(rounded))) != _digest(expected)
