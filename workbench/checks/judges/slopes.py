"""Finite differences along one direction, with an honest account of how far they can be trusted.

One direction through all of an input costs two calls, however large the input is.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workbench.calls import numbers
from workbench.calls.call import Call
from workbench.calls.numbers import DOUBLE, differences, is_finite, spell_number, widen
from workbench.checks.findings import Finding, heat_map
from workbench.checks.trial import Run, Trial, gradient_of
from workbench.schema.dtypes import Array

# Relative step sizes, the likeliest first.
_STEPS = {True: (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-7), False: (2e-3, 1e-2, 5e-2, 4e-4)}
#: Of a larger input only about this many elements move, so that directions take little memory.
_MOST_MOVED = 2**17
_MOST_TO_DRAW = 256


class Slope(NamedTuple):
    """A slope of the outputs' sum, weighted by the upstream gradient."""

    value: float
    #: It covers rounding, curvature, and any kink within the step.
    doubt: float
    #: The direction as it was once the stepped inputs were rounded.
    direction: Array


@dataclass
class InputProbe:
    """One float input of a call, and the op's results around it."""

    trial: Trial
    kernel: str
    call: Call
    run: Run
    label: str

    def part(self, array: Array) -> Array:
        """Return a view of the elements that move, from an array with the input's shape."""
        step = array.size // _MOST_MOVED
        return array.reshape(-1)[:: step | 1] if step > 1 else array

    @cached_property
    def point(self) -> Array:
        tensor = self.call.tensors[self.label]
        return self.part(tensor.values).astype(tensor.dtype)

    @cached_property
    def gradient(self) -> Array:
        found = self.run.gradients[self.label]
        assert found is not None
        return np.where(np.isfinite(self.point), widen(self.part(found)), 0)

    @cached_property
    def outputs(self) -> list[Array]:
        return [y for label in self.run.upstream if (y := self.run.outputs[label]) is not None]

    @cached_property
    def spacing(self) -> float:
        return numbers.epsilon([self.point, *self.outputs])

    @property
    def steps(self) -> tuple[float, ...]:
        # The library's zero may be that of a fine staircase, as of rounding to six decimals.
        is_flat = not (self.run.has_custom_backward or self.gradient.any())
        return _STEPS[self.spacing < DOUBLE] + (1e-10,) * (is_flat and self.spacing < DOUBLE)

    @cached_property
    def _reach(self) -> Array:
        """Return how far each element may be moved.

        A small element moves little, since it may be near an edge.
        """
        sizes = np.abs(widen(self.point))
        sizes = np.where(finite := np.isfinite(sizes), sizes, 0)
        typical = float(np.mean(sizes)) or 1.0
        return np.asarray(np.clip(sizes, 0.1 * typical, np.maximum(1.0, 1e-3 * sizes)) * finite)

    def direction(self, rng: np.random.Generator) -> Array:
        x, drawn = widen(self.point), rng.uniform(-1, 1, self.point.shape)
        drawn = drawn + np.copysign(0.5, drawn)  # No element is left out.
        if x.ndim > 1 and x.shape[-1] == x.shape[-2] and np.allclose(x, x.mT, 1e-6, 0):
            drawn = np.triu(drawn) + np.triu(drawn, 1).mT  # The op may read only one triangle.
        return np.asarray(drawn * self._reach)

    def _at(self, point: Array) -> list[Array] | None:
        tensor = self.call.tensors[self.label]
        values = tensor.values.astype(tensor.dtype, order="C")
        self.part(values)[...] = point
        tensors = {**self.call.tensors, self.label: replace(tensor.filled(values), is_spare=True)}
        found = self.trial.run(
            self.kernel, replace(self.call, tensors=tensors), looks=False
        ).outputs
        outputs = [y for label in self.run.upstream if (y := found.get(label)) is not None]
        is_alike = [y.shape for y in outputs] == [y.shape for y in self.outputs]
        return list(map(widen, outputs)) if is_alike else None

    def slope(self, direction: Array, step: float) -> Slope | None:
        """Return the slope along a direction, or None if the op is not defined on both sides."""
        x, offset = widen(self.point), step * direction
        ends = [np.asarray(end, self.point.dtype) for end in (x + offset, x - offset)]
        above, below = self._at(ends[0]), self._at(ends[1])
        if above is None or below is None:
            return None
        value = doubt = 0.0
        sides = zip(self.run.upstream.values(), self.outputs, above, below, strict=True)
        for weight, middle, high, low in sides:
            u, f = widen(weight.values), widen(middle)
            if not np.isfinite(f).all():
                fixed = ~np.isfinite(f) & ((high == low) | (f != f))
                high, low, f = (np.where(fixed, 0, each) for each in (high, low, f))
            value += float(np.sum(u * (high - low))) / (2 * step)
            bend = float(np.sum(np.abs(u * (high - 2 * f + low))))
            noise = 2 * self._true_spacing(high, low) * float(np.linalg.norm(u * f * (high != low)))
            doubt += (bend + noise) / step
        moved = (widen(ends[0]) - widen(ends[1])) / (2 * step)
        return (
            Slope(value, doubt, np.where(moved == moved, moved, 0))
            if np.isfinite(value + doubt)
            else None
        )

    def _true_spacing(self, *results: Array) -> float:
        """Return the precision that the op really has.

        An op may compute in float32 and only return float64.
        """
        narrow = all(np.array_equal(each, each.astype(np.float32)) for each in results)
        return max(self.spacing, float(np.finfo(np.float32).eps) * narrow)

    def is_smooth(self, step: float, error: float, rng: np.random.Generator) -> bool:
        """True if no kink could explain an error of that size.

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
            if roughness > error / 8:
                return False
        return roughness <= max(steepest / 50, error / 1000)

    def numeric_gradient(self, step: float) -> Array | None:
        """Return finite differences for each element, which only a small input allows."""
        reach, found = np.abs(self.direction(np.random.default_rng(0))), np.zeros(self.point.shape)
        for at in np.ndindex(found.shape):
            unit = np.zeros(found.shape)
            unit[at] = reach[at]
            if (slope := self.slope(unit, step)) is None or not slope.direction[at]:
                return None
            found[at] = slope.value / slope.direction[at]
        return found


def compare(probe: InputProbe) -> tuple[bool, Finding | None]:
    """Return whether the gradient is right, or else the failure. At a kink there is neither."""
    trial, gradient = probe.trial, probe.gradient
    rng = np.random.default_rng([trial.seed, list(probe.call.tensors).index(probe.label)])
    direction = probe.direction(rng)
    if any(np.isnan(widen(each)).all() for each in probe.outputs if each.size):
        return False, None
    if not is_finite([gradient]) and not is_finite([probe.point, *probe.outputs]):
        return False, None
    # It may compute in float32 inside, which shows on inputs far larger than the example's.
    growth = max(1.0, numbers.magnitude(trial.inputs) / trial.scales.input / 4)
    rtol = max(1e-4 if growth == 1 else 1e-2, 30 * probe.spacing, trial.subject.rtol or 0)
    terms = gradient * direction
    scale = float(np.linalg.norm(np.where(np.isfinite(terms), terms, 0)))
    floor = max(1e-6, 10 * probe.spacing) * float(np.linalg.norm(direction))
    floor *= growth**2 if trial.subject.runner.differentiates else 1
    allowed = rtol * scale + floor

    def gap(slope: Slope) -> float:
        found = abs(float(np.sum(gradient * slope.direction)) - slope.value)
        return found if found == found else np.inf

    slopes: dict[float, Slope] = {}
    for step in probe.steps:
        if (slope := probe.slope(direction, step)) is not None:
            if gap(slope) <= allowed:
                return True, None
            slopes[step] = slope
    # It takes two neighbouring steps that agree with each other, and are far from the rule.
    pairs = [
        (max(a.doubt, b.doubt) + abs(a.value - b.value), step, a)
        for (step, a), (_, b) in itertools.pairwise(sorted(slopes.items()))
    ]
    if not pairs:
        return False, None
    doubt, step, best = min(pairs, key=lambda pair: pair[:2])
    if 2 * probe.spacing * numbers.magnitude(probe.outputs) > gap(best) * step:
        return False, None  # The outputs are so large that such a step is lost in their rounding.
    # A huge gradient, as at a jump, must not make rough slopes look settled.
    size = max(min(scale, float(np.linalg.norm(direction))), abs(best.value))
    is_sure = gap(best) > 4 * doubt + allowed and doubt <= 0.1 * size + floor
    is_nearer = any(gap(slope) < 0.2 * gap(best) for slope in slopes.values())
    if not is_sure or is_nearer or not probe.is_smooth(step, gap(best), rng):
        return False, None
    return False, _failure(probe, best, step)


def _failure(probe: InputProbe, slope: Slope, step: float) -> Finding:
    name, gradient = gradient_of(probe.label), probe.gradient
    is_drawn = probe.trial.explains and gradient.size <= _MOST_TO_DRAW
    if (numeric := probe.numeric_gradient(step) if is_drawn else None) is None:
        ours = spell_number(np.sum(gradient * slope.direction))
        found = f"along a random direction is {ours}, but finite differences give {slope.value:.6g}"
        return Finding("gradient", f"{name} {found}", name)
    errors = differences(gradient, numeric)
    errors = np.where(errors > 1e-3 * np.nan_to_num(errors, posinf=0).max(), errors, 0)
    at = np.unravel_index(np.argmax(errors), errors.shape)
    place = f" at {list(map(int, at))}" if at else ""
    found = f"is {gradient[at]:.4g}, but finite differences give {numeric[at] + 0:.4g}"
    if f"{gradient[at]:.4g}" == f"{numeric[at]:.4g}":
        found += f", a difference of {errors[at]:.2g}"
    both, picture = {"got": gradient, "expected": numeric}, heat_map(name, errors)
    return Finding(
        "gradient", f"{name}{place} {found}", name, arrays=both, picture=picture, wrong=errors > 0
    )
