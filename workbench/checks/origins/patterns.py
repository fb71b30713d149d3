"""What the wrong elements of a result have in common. Each function yields phrases, or nothing."""

import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np

from workbench.calls import numbers
from workbench.calls.numbers import widen
from workbench.schema.dtypes import Array

#: A pattern is named only if it would come about by chance less often than this.
_CHANCE = 1e-3
_SHIFTS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


def of_values(got: Array, want: Array, wrong: Array) -> Iterator[str]:
    """Yield the ways in which the wrong values can be made from the right ones."""
    near = max(1e-3, 4 * numbers.epsilon([got]))
    got, want = widen(got), widen(want)
    count, wrong = wrong.sum(), wrong & np.isfinite(got) & np.isfinite(want)
    ours, theirs = got[wrong], want[wrong]
    if len(np.unique(theirs)) < 3 or len(ours) < 0.8 * count or got.dtype.kind == "c":
        return

    def explains(guess: Array, where: Array = wrong) -> bool:
        """True if most wrong values are much nearer to the guess than to the right ones."""
        errors, sizes = np.abs(got - guess)[where], np.abs(got[where])
        allowed = np.minimum(near * (sizes + sizes.mean()), np.abs(got - want)[where] / 8)
        return bool(np.mean(errors <= allowed) > 0.95)

    if np.ptp(ours) == 0 and len(ours) == count:
        yield f"they are all {ours[0]:.6g}"
        return
    if explains((factor := np.median(ours[theirs != 0] / theirs[theirs != 0])) * want):
        yield f"they are {factor:.4g} times the right values, a constant factor"
    if explains(want + (gap := np.median(ours - theirs))):
        yield f"they are the right values plus {gap:.4g}"
    for a, b in itertools.combinations(range(got.ndim), 2):
        if min(got.shape[a], got.shape[b]) > 1:
            swapped = want.swapaxes(a, b)
            if explains(swapped.reshape(got.shape)) or explains(
                want.reshape(swapped.shape).swapaxes(a, b)
            ):
                yield f"they are the right values with axes {a} and {b} transposed"
    for axis, distance in itertools.product(reversed(range(got.ndim)), _SHIFTS):
        for shift in (distance, -distance) if distance < got.shape[axis] else ():
            source = _along(got.shape, axis) - shift
            inside = wrong & (source >= 0) & (source < got.shape[axis])
            if inside.sum() >= max(3, len(ours) / 2) and explains(
                np.roll(want, shift, axis), inside
            ):
                yield f"they are the right values shifted by {shift} along axis {axis}"


def _along(shape: tuple[int, ...], axis: int) -> Array:
    return np.broadcast_to(
        np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1)), shape
    )


def _span(places: Array, wrong: Array) -> tuple[int, int, int] | None:
    """Return the least and greatest place with a wrong element, and the last of all places.

    None unless the wrong elements fill that span, and keep to it by more than chance.
    """
    taken, last = np.unique(places[wrong]), int(places.max())
    low, high = int(taken[0]), int(taken[-1])
    inside = np.count_nonzero((places >= low) & (places <= high))
    if inside == places.size or len(taken) <= 0.9 * (high - low):
        return None
    count, share = np.count_nonzero(wrong), inside / places.size
    is_unlikely = (count - 1) * math.log(share) < math.log(_CHANCE)
    return (low, high, last) if is_unlikely or (count == inside and high == last) else None


def of_programs(programs: tuple[Array, ...], wrong: Array) -> Iterator[str]:
    """Yield the runs of programs that the wrong elements keep to.

    `programs` has, for each axis of the grid, the id that stored each element.
    """
    for axis, ids in enumerate(programs):
        if span := _span(ids, wrong):
            low, high, last = span
            if low == high:
                words = "the last block, program" if low == last and not axis else "program"
                words += f" {low}"
            else:
                words = f"programs from {low} {'on' if high == last else f'to {high}'}"
            yield f"only {words}" + (f" (grid axis {axis})" if programs[1:] else "")


def of_axes(wrong: Array, blocks: Collection[int], *, spans: bool = True) -> Iterator[str]:
    """Yield the indices that the wrong elements keep to.

    `blocks` are the lengths of the kernel's ranges. `spans` allows for any run of indices.
    """
    for axis in range(wrong.ndim):
        if span := _span(_along(wrong.shape, axis), wrong):
            low, high, last = span
            if high == last and any(low == last - last % each for each in blocks if each > 1):
                yield f"only the last block along axis {axis} (from index {low} on)"
            elif low == high:
                is_head = wrong.ndim == 4 and axis == 1
                yield f"only index {low} along axis {axis}" + (
                    " (one head or channel)" if is_head else ""
                )
            elif spans:
                end = "on" if high == last else f"to {high}"
                yield f"only indices from {low} {end} along axis {axis}"
