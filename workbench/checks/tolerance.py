"""The one tolerance: how far a result may be from the true one.

Against float64, the op may err several times as much as the reference does in the op's own dtype,
plus a floor, plus what the true result moves when the inputs' last bits do.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import Call, Tensor
from workbench.calls.numbers import HALF, differences, magnitude, spell_number, widen
from workbench.checks.findings import Finding, heat_map
from workbench.checks.trial import Results, Trial, is_gradient
from workbench.schema.dtypes import Array, is_inexact

#: How many times the reference's own error, or the movement of the true result, is allowed.
_TIMES = 4
_NUDGES = 10
_CHUNK = 2**18


@dataclass
class Comparison:
    trial: Trial
    check: str
    #: The expected results of the trial's call or of any like it, or None if there are none.
    expect: Callable[[Call], Results | None]
    #: What the two sides are called: "{label} is 1 {actual}, but 2 {expected}".
    sides: tuple[str, str]
    #: The call that gives the true results. With one, `expect` is not asked about the narrow call.
    wide: Call | None = None
    slack: float = 1.0
    #: A spacing at 1 that is allowed for, whatever the dtypes.
    least_epsilon: float = 0.0
    _nudges: dict[int, Any] = field(default_factory=dict, init=False)

    @cached_property
    def narrow(self) -> Results | None:
        return None if self.wide else self.expect(self.trial.call)

    @cached_property
    def truth(self) -> Results:
        wider = [self.wide] if self.wide else self.trial.wider
        # Random numbers depend on the dtype.
        found = (each for call in wider if (each := self.expect(call)) is not None)
        return {**(self.narrow or {}), **next(found, {})}

    def mismatches(self, actual: Results) -> Iterator[Finding]:
        """Yield a finding for each result that is expected to be something else."""
        for label, got in actual.items():
            if label not in (first := self.truth if self.narrow is None else self.narrow):
                continue
            want = first[label]
            if (self.check, label) in self.trial.settled:
                continue
            if not (got.size or want.size or self.trial.is_given):
                continue  # A reference made of loops loses the shape of an empty result.
            if got.shape != want.shape:
                if not self.wide:  # Or its shape depends on values, which rounding may change.
                    shapes = f"{got.shape} {self.sides[0]}, but {want.shape} {self.sides[1]}"
                    both = {"got": got, "expected": want}
                    message = f"{label} has shape {shapes}"
                    yield Finding(self.check, message, label, arrays=both, is_trouble=True)
            elif not self._is_plainly_near(label, got, want):
                yield from self._look_closely(label, got, want)

    def _floors(self, label: str, got: Array, want: Array) -> tuple[float, float]:
        """Return a share of each value, and an absolute error, that rounding always explains."""
        trial, scales = self.trial, self.trial.scales
        if not is_inexact(got.dtype):
            return 0.0, 0.0
        spacing = max(trial.epsilon, numbers.epsilon([got]), self.least_epsilon)
        longest = max((size for each in trial.inputs for size in each.shape), default=0)
        # Long sums gather rounding. In half precision, that is itself the fault.
        slack = self.slack * (1 + math.sqrt(longest) / 16) if spacing < HALF else 1.0
        # Large terms may cancel to a small result, and still carry their rounding.
        floor = scales.output * min(4 * spacing * slack * self._growth, 0.1)
        if is_gradient(label):  # It has been through more roundings and products.
            slack *= 4 if spacing < HALF else 2
            floor = min(1.0, scales.gradient) * 4 * spacing * slack * self._growth**2
        relative = numbers.relative_tolerance(spacing) * slack
        return relative, relative * magnitude([want]) + floor

    @cached_property
    def _growth(self) -> float:
        """The largest input, over the example's largest, or if far beyond it, over its mean."""
        largest, scales = magnitude(self.trial.inputs), self.trial.scales
        is_far = scales.typical and largest > 8 * scales.input
        return max(1.0, largest / (scales.typical if is_far else scales.input))

    def _is_plainly_near(self, label: str, got: Array, want: Array) -> bool:
        """True if it passes a quick test, which passes nothing that the full one would not."""
        if numbers.same_values(got, want):
            return True
        if not is_inexact(got.dtype) or self._is_replaced:
            return False
        allowed, a, b = self._floors(label, got, want)[1], got.reshape(-1), want.reshape(-1)
        return all(
            np.abs(widen(a[at : at + _CHUNK]) - widen(b[at : at + _CHUNK])).max() <= allowed
            for at in range(0, a.size, _CHUNK)
        )

    @property
    def _is_replaced(self) -> bool:
        """True if the user's tolerances take the place of ours. Elsewhere they can only excuse."""
        subject = self.trial.subject
        return self.check == "reference" and (subject.rtol, subject.atol) != (None, None)

    def _look_closely(self, label: str, got: Array, want: Array) -> Iterator[Finding]:
        trial, subject = self.trial, self.trial.subject
        truth = self.truth[label] if self.truth[label].shape == got.shape else want
        if not trial.is_given and _is_out_of_range(got, truth):
            return
        errors, sizes = differences(got, truth), np.nan_to_num(np.abs(widen(truth)), posinf=0)
        errors = np.where(self._is_defined(label, truth), errors, 0)
        errors = np.minimum(errors, differences(got, want)) if self._is_replaced else errors
        rtol, atol = self._floors(label, got, truth)
        given = (rtol if subject.rtol is None else subject.rtol) * sizes
        given = given + (atol if subject.atol is None else subject.atol)
        allowed = given if self._is_replaced else np.maximum(given, rtol * sizes + atol)
        if not self._is_replaced and np.any(errors > (least := allowed)):
            for index, more in enumerate(self._allowances(label, got, want, truth)):
                allowed = least + _TIMES * more
                # Another nudge may meet a jump, but not at most of the values.
                is_gross = index > 2 and np.count_nonzero(errors > 100 * allowed) > max(
                    2, got.size / 2
                )
                if is_gross or not np.any(errors > allowed):
                    break
        if not np.any(wrong := errors > allowed):
            return
        excess = float(np.max(errors[wrong] / np.maximum(allowed, 1e-300)[wrong]))
        errors = np.where(wrong, errors, 0)
        at = np.unravel_index(np.argmax(errors), errors.shape)
        place = f" at {list(map(int, at))}" if at else ""
        share = f" ({wrong.sum()} of {wrong.size} values differ)" if wrong.size > 1 else ""
        a, b = (spell_number(each[at]) for each in (got, truth))
        share = f", a difference of {errors[at]:.2g}{share}" if a == b else share
        message = f"{label}{place} is {a} {self.sides[0]}, but {b} {self.sides[1]}{share}"
        both = {"got": got, "expected": truth}
        picture = heat_map(label, errors)
        yield Finding(
            self.check,
            message,
            label,
            arrays=both,
            picture=picture,
            wrong=wrong,
            is_marginal=excess < 8,
        )

    def _is_defined(self, label: str, truth: Array) -> Array:
        """Return the elements that are compared.

        Where a made-up call has no finite result, the op may give anything.
        """
        trial = self.trial
        if trial.is_given and not is_gradient(label):
            has_nan = not all(np.array_equal(each, each) for each in trial.inputs)
            is_masked = not (has_nan or numbers.is_finite(trial.inputs))
            return np.asarray((truth == truth) | (not is_masked))
        is_meant = (trial.is_empty or not trial.scales.is_finite) and not is_gradient(label)
        return np.asarray(truth == truth if is_meant else np.isfinite(widen(truth)))

    def _allowances(self, label: str, got: Array, want: Array, truth: Array) -> Iterator[Array]:
        """Yield ever larger errors that rounding is seen to cause. Each costs some more runs."""
        is_float, spread = is_inexact(got.dtype), np.zeros(truth.shape)
        yield (noise := _worst(differences(want, truth)) if is_float else np.zeros(()))
        # A jump, as of floor or argmax, is rounding unless the inputs are exact.
        is_exact = not is_gradient(label) and all(map(_is_whole_halves, self.trial.inputs))
        limit = 1e3 * self.trial.epsilon * max(magnitude([truth]), self.trial.scales.output)
        for wide, narrow in map(self._nudged, range(_NUDGES if self.trial.epsilon else 0)):
            if label in wide and wide[label].shape == truth.shape:
                moves = differences(wide[label], truth)
                is_kept = np.isfinite(moves) & ((moves < limit) | (not is_exact))
                spread = np.maximum(spread, np.where(is_kept, moves, 0))
                if is_float and label in narrow and narrow[label].shape == got.shape:
                    own = differences(narrow[label], wide[label])
                    noise = np.maximum(noise, _worst(np.where(is_kept, own, 0)))
            yield spread + noise + (np.where(spread < limit, spread, 0).mean() if is_float else 0)

    @cached_property
    def _widest(self) -> Call:
        wider = [self.wide] if self.wide else self.trial.wider
        return next((each for each in wider if self.expect(each) is not None), self.trial.call)

    def _nudged(self, index: int) -> tuple[Results, Results]:
        """Return the wide and the narrow results for inputs that differ in their last bits."""
        if index not in self._nudges:
            trial, wide = self.trial, self._widest
            step = max(trial.epsilon, self.least_epsilon) * (-1) ** index
            rng = np.random.default_rng([trial.seed, index // 2])
            floats = ((k, t) for k, t in wide.tensors.items() if t.is_real and not t.same)
            moved = {label: _nudge(tensor, rng, step) for label, tensor in floats}
            has_narrow = index < 4 and self.narrow is not None and wide is not trial.call
            narrow = self.expect(_with_values(trial.call, moved)) if has_narrow else None
            self._nudges[index] = self.expect(_with_values(wide, moved)) or {}, narrow or {}
        return self._nudges[index]  # type: ignore[no-any-return]


def _nudge(tensor: Tensor, rng: np.random.Generator, step: float) -> Array:
    """Return the values with their last bits changed.

    Zeros move too, by far less, so that a kink there shows.
    """
    values = widen(tensor.values)
    shares = rng.uniform(1, 2, values.shape) * rng.choice([-step, step], values.shape)
    return np.asarray(
        values + shares * np.where(values == 0, 1e-6, np.nan_to_num(values, posinf=0, neginf=0))
    )


def _with_values(call: Call, values: dict[str, Array]) -> Call:
    """Return the call with those values. Tensors that are one object stay so."""
    return replace(
        call,
        tensors={k: t.filled(values[k]) if k in values else t for k, t in call.tensors.items()},
    )


def _worst(errors: Array) -> Array:
    """Return the largest finite error everywhere, but for infinity where that is the error."""
    return np.where(np.isinf(errors), np.inf, np.max(errors, initial=0, where=np.isfinite(errors)))


def _is_whole_halves(array: Array) -> bool:
    if not is_inexact(array.dtype):
        return True
    wide = widen(array)
    return bool(np.all((2 * wide == np.round(2 * wide)) & (np.abs(wide) < 32)))


def _is_out_of_range(got: Array, truth: Array) -> bool:
    """True if the true result is too near overflow, or a singularity, to expect anything."""
    if not is_inexact(got.dtype):
        if got.dtype.kind not in "iu" or not truth.size:
            return False
        limits = np.iinfo(got.dtype)
        return bool(np.any(widen(truth) > limits.max + 1) or np.any(widen(truth) < limits.min))
    room = float(numbers.finfo(got.dtype).max) / 4
    return magnitude([truth]) > (room if room < 1e6 else min(math.sqrt(room), 1e18))
