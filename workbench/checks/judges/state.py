"""The checks on what a call leaves behind or depends on: mutation, aliasing and determinism."""

import functools
from collections.abc import Iterator

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import GARBAGE, Call, Tensor
from workbench.calls.runner import Live
from workbench.checks.findings import Finding, heat_map
from workbench.checks.refusals import Kind
from workbench.checks.tolerance import Comparison
from workbench.checks.trial import OP, Results, Run, Trial

Findings = Iterator[Finding | None]
#: The keys of findings that tell what else can be judged, or that a declared write was seen.
UNREPEATABLE, WRITE_SEEN = "unrepeatable", "write seen"


def mutation(trial: Trial, kernel: str) -> Findings:
    plain, trained = trial.plain(kernel), trial.trained(kernel)
    yield None
    for label, after in (trained.written | plain.written).items():
        name = next((n for n in trial.call.arguments if label in trial.call.labels_in(n)), label)
        before = trial.call.tensors[label].values
        errors = numbers.differences(before, after) if before.shape == after.shape else None
        message = (
            f"the kernel wrote to input {label!r}. Work on a copy, or declare mutates=({name!r},)"
        )
        yield Finding(
            "mutation",
            message,
            label,
            picture=None if errors is None else heat_map(f"input {label!r}", errors),
        )
    if trained.backward_error and trained.backward_error.kind is Kind.READ_ONLY:
        yield Finding("mutation", "backward wrote to an array that it was given. Work on a copy")
    for what in trained.overwritten:
        harm = (
            "Autograd may share that tensor, as in f(x) + x, so other gradients can come out wrong"
            if "upstream" in what
            else "The caller may still be using it"
        )
        yield Finding(
            "mutation", f"backward wrote to {what}. {harm}. Work on a copy", f"backward {what}"
        )
    for label, after in plain.mutated.items():
        if not numbers.same_values(after, trial.call.tensors[label].values):
            yield Finding("mutation", label, WRITE_SEEN, "remark")


def disturbed(call: Call) -> Call:
    """Return a call with the same signature and other values, in the same domain."""

    def disturb(tensor: Tensor) -> Tensor:
        is_free = tensor.is_real and not tensor.is_own and not tensor.same
        return tensor.filled(np.flip(numbers.widen(tensor.values)) * 0.875) if is_free else tensor

    return call.each(disturb)


def aliasing(trial: Trial, kernel: str) -> Findings:
    runner = trial.subject.runner
    if not runner.may_alias:
        yield None
    for label, other in trial.plain(kernel).aliases:
        advice = "Not every runtime copies it. Return a new array"
        yield Finding("aliasing", f"output {label!r} shares memory with {other}. {advice}", label)
    if not trial.is_thorough or runner.compiles:
        return
    shared: list[str] = []

    def call_again(first: Live) -> None:
        before = {k: np.array(runner.to_host(y)) for k, y in first.outputs.items() if y is not None}
        with trial.running(OP, trial.call):  # Its state may allow only one such call.
            second = runner.start(disturbed(trial.call), kernel, None, first)
            for label, values in before.items():
                y = first.outputs[label]
                is_state = any(runner.shares_memory(y, each) for each in first.inputs.values())
                is_shared = not runner.may_alias and runner.shares_memory(
                    y, second.outputs.get(label)
                )
                if not is_state and (
                    is_shared or not numbers.same_values(runner.to_host(y), values)
                ):
                    shared.append(label)

    trial.run(kernel, trial.call, between=call_again)
    yield None
    for label in shared:
        message = (
            f"output {label!r} shares memory with an earlier call's {label!r}. Return a new array"
        )
        yield Finding("aliasing", message, f"earlier {label}")


def first_difference(one: Results, other: Results) -> str:
    """Return the name of a result that the two both have, and that differs."""
    both = (k for k in one if k in other)
    return next(
        (
            k
            for k in both
            if one[k].dtype != other[k].dtype or not numbers.same_values(one[k], other[k])
        ),
        "",
    )


def beyond_rounding(
    trial: Trial, check: str, kernel: str, one: Run, other: Results, how: str
) -> Finding | None:
    """Return how another run's results differ from those of one, if rounding cannot explain it."""

    def expect(call: Call) -> Results | None:
        is_same = call is trial.call
        return one.results if is_same else trial.expected(kernel, one, call, bool(one.gradients))

    for each in Comparison(trial, check, expect, ("", ""), slack=4).mismatches(other):
        got, want = other[each.key], one.results[each.key]
        if got.shape != want.shape:
            return each._replace(message=f"{each.key} changes its shape {how}", is_trouble=False)
        share = f"in {np.count_nonzero(numbers.differences(got, want))} of {got.size} values"
        return each._replace(
            message=f"{each.key} differs {share} {how}", arrays={"got": got, "expected": want}
        )
    return None


def _against_noise(trial: Trial, kernel: str, one: Run, other: Run, how: str) -> Finding | None:
    """Compare two runs, allowing for rounding.

    The op's own wider results and spread are of no use here, since those may be as random.
    """
    comparison = Comparison(
        trial, "determinism", functools.partial(_only, trial, one), ("", ""), slack=4
    )
    if not any(comparison.mismatches(other.results)):
        return None
    label = next(comparison.mismatches(other.results)).key
    got, want = other.results[label], one.results[label]
    if got.shape != want.shape:
        return Finding("determinism", f"{label} changes its shape {how}", label)
    errors = numbers.differences(got, want)
    message = f"{label} differs in {np.count_nonzero(errors)} of {errors.size} values {how}"
    return Finding("determinism", message, label, picture=heat_map(label, errors))


def _only(trial: Trial, run: Run, call: Call) -> Results | None:
    return run.results if call is trial.call else None


def determinism(trial: Trial, kernel: str) -> Findings:
    """Yield a finding if equal calls differ.

    Outside a thorough trial the trained run is dirty, and any difference leads to one.
    """
    plain, trained = trial.plain(kernel), trial.trained(kernel)
    yield None
    if not trial.is_thorough:
        if first_difference(plain.values, trained.values):
            yield Finding("determinism", "", status="inconclusive")
        return
    again = trial.run(kernel, trial.call, trial.wanted(kernel))
    if again.error and not trained.error:
        yield Finding("determinism", f"a call that had worked raised {again.error}")
    if label := first_difference(trained.results, again.results):
        failure = _against_noise(trial, kernel, trained, again, "between equal calls")
        if failure and _is_steady(trial, kernel, trained, again, failure.key):
            failure = None
        if failure:
            advice = "Seed what is random, and keep state in a class"
            yield failure._replace(message=f"{failure.message}. {advice}", key=UNREPEATABLE)
            return
        words = f"{label} differs in its last bits between equal calls, as sums in any order do"
        yield Finding("determinism", words, "last bits", "remark")
    if not trial.reach.launches:  # The memory check can say more about a Triton kernel's.
        dirty = trial.run(kernel, trial.call, trial.wanted(kernel), fill=GARBAGE)
        how = "when new memory holds other bytes"
        failure = _against_noise(trial, kernel, trained, dirty, how)
        if failure and not (label and _is_steady(trial, kernel, trained, dirty, failure.key)):
            yield failure._replace(message=f"{failure.message}: it is uninitialised")
    yield from _stale_cache(trial, kernel)


def _is_steady(trial: Trial, kernel: str, one: Run, other: Run, label: str) -> bool:
    """True if summing the inputs' terms in another order could explain the difference."""
    a, b = one.results[label], other.results[label]
    terms = sum(float(np.abs(numbers.widen(x)).sum()) for x in trial.inputs if x.dtype.kind != "i")
    bound = min(
        trial.epsilon * terms, 0.05 * numbers.magnitude([a]) + 1e-3 * terms * trial.epsilon**0.5
    )
    return a.shape == b.shape and bool(numbers.differences(a, b).max() <= bound)


def _stale_cache(trial: Trial, kernel: str) -> Findings:
    """Look for a result that an instance has kept from an earlier call.

    A class whose equal calls agree, and that a plain function describes, only caches.
    """
    subject, call = trial.subject, trial.call
    if not (subject.has_reference and subject.runner.program.definition.is_class):
        return

    def after(first: Call) -> Results:
        found: list[Run] = []
        trial.run(
            kernel, first, between=lambda live: found.append(trial.run(kernel, call, after=live))
        )
        return found[0].values if found else {}

    fresh = trial.plain(kernel).values
    for name, value in call.constants.items():
        if type(value) is not float or first_difference(fresh, after(call)):
            continue
        if label := first_difference(fresh, after(call.with_argument(name, value / 2))):
            message = f"{label} differs after a call with another {name}. Put it in the cache's key"
            yield Finding("determinism", message, name)
