"""Comparing results, allowing for what rounding explains."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.checks.case import DOUBLE, HALF, Case, epsilon, finfo, is_finite, magnitude, widen
from workbench.checks.properties.verdict import Verdict, heat_map, same_bits, spell_number
from workbench.schema.dtypes import Array, is_inexact

Results = Mapping[str, Array]
_NUDGES = 12


def relative_tolerance(spacing: float) -> float:
    """For floats with that spacing at 1: 1e-8 for float64, 2e-5 for float32, or else 8 steps."""
    return 0.0 if not spacing else 1e-8 if spacing < DOUBLE else max(2e-5, 8 * spacing)


@dataclass(frozen=True)
class Comparison:
    case: Case
    #: Computes the expected results for a case, so that their conditioning can be measured.
    expect: Callable[[Case], Results]
    #: What the two sides are called: "{0} is 1 {actual}, but 2 {expected}".
    sides: tuple[str, str]
    slack: float = 1.0
    rtol: float | None = None
    atol: float | None = None
    #: Whether a jump, as of floor or argmax, may be put down to rounding.
    jumps: bool = True

    def mismatch(self, actual: Results, expected: Results) -> Verdict | None:
        ours, theirs = self.sides
        if actual.keys() != expected.keys():
            return Verdict(
                "failed", f"there are {len(actual)} results {ours}, but {len(expected)} {theirs}"
            )
        spread: Results | None = None
        for label, got in actual.items():
            want = expected[label]
            if not (got.size or want.size or self.case.given):
                continue  # A reference made of loops loses the shape of an empty result.
            both = {"got": got, "expected": want}
            if got.shape != want.shape:
                shapes = f"{got.shape} {ours}, but {want.shape} {theirs}"
                return Verdict("failed", f"{label} has shape {shapes}", arrays=both)
            if same_bits(got, want) or self._is_plainly_near(got, want):
                continue
            errors = differences(got, want)
            allowed = self._tolerance(got, want)
            if np.any(errors > allowed) and self.rtol is None and self.atol is None:
                spread = (
                    self._spread(expected, epsilon(actual.values())) if spread is None else spread
                )
                allowed = allowed + 8 * spread[label]
            if np.any(wrong := errors > allowed):
                errors = np.where(wrong, errors, 0)
                at = np.unravel_index(np.argmax(errors), errors.shape)
                place = f" at {list(map(int, at))}" if at else ""
                share = f" ({wrong.sum()} of {wrong.size} values differ)" if wrong.size > 1 else ""
                a, b = (spell_number(each[at]) for each in (got, want))
                if a == b:
                    share = f", a difference of {errors[at]:.2g}{share}"
                message = f"{label}{place} is {a} {ours}, but {b} {theirs}{share}"
                return Verdict("failed", message, heat_map(label, errors), arrays=both)
        return None

    def _is_plainly_near(self, got: Array, want: Array) -> bool:
        """A quick test that passes most results, and none that the full one would not."""
        if not (got.dtype.kind == want.dtype.kind == "f" and self.rtol is self.atol is None):
            return False
        gap = np.asarray(got - want)
        allowed = relative_tolerance(self._spacing(got, want)) * self.slack * magnitude([want])
        return bool(gap.size and gap.max() <= allowed and -gap.min() <= allowed)

    def _spacing(self, *arrays: Array) -> float:
        return max(epsilon([*self.case.arrays, *arrays]), self.case.yardstick.epsilon)

    def _tolerance(self, got: Array, want: Array) -> Array:
        if not is_inexact(got.dtype):
            return np.zeros(())
        spacing, stick, arrays = self._spacing(got, want), self.case.yardstick, self.case.arrays
        longest = max((size for a in arrays for size in a.shape), default=0)
        # Long sums gather rounding. In half precision, that is itself the fault.
        gathered = 1 + math.sqrt(longest) / 16 * (spacing < HALF)
        relative = relative_tolerance(spacing) * self.slack * gathered
        sizes = np.nan_to_num(np.abs(widen(want)), posinf=0)
        # A sum of large terms may cancel to a small result, and still carry their rounding.
        growth = max(1.0, magnitude(arrays) / stick.input_scale)
        floor = stick.output_scale * min(4 * spacing * self.slack * growth, 0.1)
        absolute = relative * float(sizes.max(initial=0)) + floor
        rtol = relative if self.rtol is None else self.rtol
        return np.asarray(rtol * sizes + (absolute if self.atol is None else self.atol))

    def _spread(self, expected: Results, spacing: float) -> Results:
        """How far each expected value moves when the inputs move by their last bits."""
        step, rng = 2 * max(spacing, self._spacing()), np.random.default_rng(self.case.seed)
        spread = {label: np.zeros(want.shape) for label, want in expected.items()}
        arrays = self.case.arrays
        for n in range(_NUDGES if step else 0):
            if n % 2 == 0:
                signs = [rng.choice([-step, step], a.shape) for a in arrays]
            nudged = (
                widen(a) * (1 + sign * (-1) ** n) if is_inexact(a.dtype) else a
                for a, sign in zip(arrays, signs, strict=True)
            )
            try:
                moved = self.expect(self.case.with_arrays(nudged))
            except Exception:
                continue
            for label, want in expected.items():
                if (
                    label in moved
                    and moved[label].shape == want.shape
                    and is_finite([moved[label]])
                ):
                    spread[label] = np.maximum(spread[label], differences(moved[label], want))
        if not self.jumps:
            limit = 1e3 * step * max(magnitude(expected.values()), self.case.yardstick.output_scale)
            return {label: np.where(moves > limit, 0, moves) for label, moves in spread.items()}
        return spread


def differences(a: Array, b: Array) -> Array:
    """Absolute, and infinite where just one side is not finite."""
    if not (is_inexact(a.dtype) or is_inexact(b.dtype)):
        return np.asarray(np.where(a == b, 0, np.maximum(np.abs(widen(a) - widen(b)), 1)))
    x, y = widen(a), widen(b)
    gap = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where((x == y) | ((x != x) & (y != y)), 0, gap))


def out_of_range(case: Case, truth: Results, actual: Results) -> bool:
    """Whether the true results are too near overflow, or a singularity, to expect anything."""
    if case.given:
        return False
    if is_finite(case.arrays) and not is_finite(truth.values()):
        return True
    floats = [a for a in (*case.arrays, *actual.values()) if is_inexact(a.dtype)]
    room = min((float(finfo(a.dtype).max) / 4 for a in floats), default=math.inf)
    singular = 1e9 * case.yardstick.output_scale if case.values == "tied" else math.inf
    return magnitude(truth.values()) > min(room if room < 1e6 else math.sqrt(room), singular)
