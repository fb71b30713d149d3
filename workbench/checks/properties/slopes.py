"""Finite differences along one direction, with an honest account of how far they can be trusted.

One direction through all of an input costs two calls, however large the input is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.checks.case import DOUBLE, Case, epsilon, is_real, widen
from workbench.checks.subject import Subject
from workbench.schema.dtypes import Array
from workbench.schema.schema import flat

# Relative step sizes, the likeliest first.
_STEPS = {True: (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-7), False: (2e-3, 1e-2, 5e-2, 4e-4)}


class Slope(NamedTuple):
    """Of the outputs' sum, weighted by the upstream gradient."""

    value: float
    #: It covers rounding, curvature, and any kink within the step.
    doubt: float
    #: The direction as it was once the stepped inputs were rounded.
    direction: Array


@dataclass
class InputProbe:
    """One float input of a case, and the op's results around it."""

    subject: Subject
    case: Case
    index: int
    outputs: list[Array]
    upstream: list[Array | None]

    @property
    def point(self) -> Array:
        return self.case.arrays[self.index]

    @property
    def spacing(self) -> float:
        return epsilon([self.point, *self.outputs])

    @property
    def steps(self) -> tuple[float, ...]:
        return _STEPS[self.spacing < DOUBLE]

    def direction(self, rng: np.random.Generator) -> Array:
        """No element is left out, and a small one moves little, since it may be near an edge."""
        x = widen(self.point)
        sizes = np.nan_to_num(np.abs(x), posinf=0)
        typical = float(np.mean(sizes)) or 1.0
        reach = np.clip(sizes, 0.1 * typical, np.maximum(1.0, 1e-3 * sizes))
        drawn = rng.uniform(0.5, 1.5, x.shape) * rng.choice([-1, 1], x.shape)
        if x.ndim > 1 and x.shape[-1] == x.shape[-2] and np.allclose(x, x.mT, 1e-6, 0):
            drawn = np.triu(drawn) + np.triu(drawn, 1).mT  # The op may read only one triangle.
        return np.asarray(np.where(np.isfinite(x), drawn * reach, 0))

    def _at(self, point: Array) -> list[Array] | None:
        arrays = self.case.arrays
        arrays[self.index] = point
        try:
            outputs = flat(self.subject.run(self.case.with_arrays(arrays)).outputs)
        except Exception:
            return None
        alike = [a.shape for a in outputs] == [a.shape for a in self.outputs]
        return [widen(a) for a in outputs] if alike else None

    def slope(self, direction: Array, step: float) -> Slope | None:
        """None if the op is not defined on both sides."""
        x, offset = widen(self.point), step * direction
        ends = [np.asarray(end, self.point.dtype) for end in (x + offset, x - offset)]
        above, below = self._at(ends[0]), self._at(ends[1])
        if above is None or below is None:
            return None
        value = doubt = 0.0
        for weight, middle, high, low in zip(
            self.upstream, self.outputs, above, below, strict=True
        ):
            if weight is None or not is_real(middle):
                continue
            u, f = widen(weight), widen(middle)
            if not np.isfinite(f).all():
                fixed = ~np.isfinite(f) & ((high == low) | (f != f))
                high, low, f = (np.where(fixed, 0, each) for each in (high, low, f))
            value += float(np.sum(u * (high - low))) / (2 * step)
            bend = float(np.sum(np.abs(u * (high - 2 * f + low))))
            noise = 2 * self._true_spacing(high, low) * float(np.linalg.norm(u * f * (high != low)))
            doubt += (bend + noise) / step
        moved = np.nan_to_num((widen(ends[0]) - widen(ends[1])) / (2 * step))
        return Slope(value, doubt, moved) if np.isfinite(value + doubt) else None

    def _true_spacing(self, *results: Array) -> float:
        """An op may compute in float32 and only return float64."""
        narrow = all(np.array_equal(each, each.astype(np.float32)) for each in results)
        return max(self.spacing, float(np.finfo(np.float32).eps) * narrow)

    def is_smooth(self, step: float, error: float, rng: np.random.Generator) -> bool:
        """Whether no kink could explain an error of that size.

        One direction may happen to run along a kink. And at some, such as a median's of ties,
        every direction is straight, but their slopes do not add up.
        """
        roughness = steepest = 0.0
        for n in range(10):
            one, other = self.direction(rng), self.direction(rng)
            if n % 2:  # Among many ties, steps of both signs cancel.
                one, other = (np.abs(v) * (rng.random(v.shape) < 0.5) for v in (one, other))
            a, b, both = (self.slope(each, step) for each in (one, other, one + other))
            if a is None or b is None or both is None:
                return False
            roughness = max(roughness, a.doubt, b.doubt, abs(a.value + b.value - both.value) / 2)
            steepest = max(steepest, abs(a.value), abs(b.value))
        return roughness <= min(error / 8, max(steepest / 50, error / 1000))

    def numeric_gradient(self, step: float) -> Array | None:
        """Element by element, so only for a small input."""
        reach, found = np.abs(self.direction(np.random.default_rng(0))), np.zeros(self.point.shape)
        for at in np.ndindex(found.shape):
            unit = np.zeros(found.shape)
            unit[at] = reach[at]
            if (slope := self.slope(unit, step)) is None or not slope.direction[at]:
                return None
            found[at] = slope.value / slope.direction[at]
        return found
