"""Whether the reference can be trusted on a case unlike the example.

It may take such a case only by luck, as a loop over rows does with a third dimension.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.checks.case import Case, is_real, widen
from workbench.checks.cases import attributes, constants
from workbench.checks.cases.admission import reference_arrays
from workbench.checks.cases.family import Family, Recipe
from workbench.checks.cases.twists import RANKS
from workbench.checks.subject import Subject
from workbench.schema.dtypes import Array, is_inexact

_KNOWS_RANKS = {"ndim", "dim", "rank", "ndindex", "ndenumerate", "moveaxis", "ravel", ...}


def is_trusted(subject: Subject, family: Family, recipe: Recipe) -> bool:
    case = family.make(recipe)
    if subject.reference is None or case is None:
        return False
    kinds = set(case.twists)
    try:
        if kinds & {*RANKS, "shape", "size"} and subject.uses_addresses:
            return False  # A kernel on bare addresses is written for the example's form.
        if kinds & {*RANKS} and not _knows_ranks(subject, family, recipe, case):
            return False
        if kinds & {"shape", "size"} and not reads_everything(subject, case):
            return False
        if kinds & {"integers", "shift"} and _overlooks_integers(subject, family, recipe, case):
            return False
        has_integers = any(a.dtype.kind in "iub" for a in case.arrays)
        return not (has_integers and kinds & {"integers", "dtype"}) or _is_exact(subject, case)
    except Exception:
        return False


def gives_the_same(subject: Subject, one: Case | None, other: Case | None) -> bool:
    """Whether the reference takes both, and makes no difference between them."""
    try:
        ours, theirs = (reference_arrays(subject, case) for case in (one, other) if case)
    except Exception:
        return False
    return all(map(np.array_equal, ours, theirs))


def _close(a: Array, b: Array, tolerance: float = 1e-3) -> bool:
    return a.shape == b.shape and bool(np.allclose(widen(a), widen(b), tolerance, tolerance))


def _knows_ranks(subject: Subject, family: Family, recipe: Recipe, case: Case) -> bool:
    """It says so, or it treats a new first dimension as a batch."""
    code = constants.of_reference(subject, case)
    names = [each.name for each in subject.schema.parameters]
    if not code.is_written or code.mentions & _KNOWS_RANKS or any(map(attributes.is_axis, names)):
        return True
    plain = family.make(
        replace(recipe, twists=tuple(t for t in recipe.twists if t.kind not in RANKS))
    )
    if plain is None:
        return False
    pairs = zip(reference_arrays(subject, case), reference_arrays(subject, plain), strict=True)
    ordered = (sorted(pair, key=np.ndim) for pair in pairs)
    return all(
        low.ndim < high.ndim and _close(high[(0,) * (high.ndim - low.ndim)], low)
        for low, high in ordered
    )


def reads_everything(subject: Subject, case: Case) -> bool:
    """Whether the last slice of each float input, along each axis, has some effect."""
    expected = reference_arrays(subject, case)

    def changed(index: int, axis: int) -> Iterator[Case]:
        for step in (3, -3):
            arrays = [array.copy() for array in case.arrays]
            last = np.moveaxis(arrays[index], axis, 0)[-1:]
            last += (step * np.linspace(1, 2, last.size).reshape(last.shape)).astype(last.dtype)
            yield case.with_arrays(arrays)

    return all(
        any(
            not all(map(np.array_equal, reference_arrays(subject, each), expected))
            for each in changed(index, axis)
        )
        for index, array in enumerate(case.arrays)
        for axis, size in enumerate(array.shape)
        if is_real(array) and size > 1 and array.size
    )


def _overlooks_integers(subject: Subject, family: Family, recipe: Recipe, case: Case) -> bool:
    """Whether unusual values only match nothing, as an id does in a loop over the usual ones."""
    if any(each <= 0 for each in constants.of_reference(subject, case).numbers):
        return False
    index = next(t.inputs[0] for t in recipe.twists if t.kind in ("integers", "shift"))
    usual, arrays = family.example.arrays[index], case.arrays
    given, expected = arrays[index], reference_arrays(subject, case)
    unusual = (given < usual.min()) | (given > usual.max())
    for far in (-101, 101):
        arrays[index] = np.where(unusual, np.array(far).astype(given.dtype), given)
        try:
            if not all(
                map(np.array_equal, reference_arrays(subject, case.with_arrays(arrays)), expected)
            ):
                return False
        except Exception:
            return False
    return bool(unusual.any())


def _is_exact(subject: Subject, case: Case) -> bool:
    """Whether its results fit the op's dtypes, and it has neither rounded nor wrapped itself."""
    expected = reference_arrays(subject, case)

    def through(change: object) -> list[Array]:
        arrays = (change(a) if a.dtype.kind in "iub" else a for a in case.arrays)  # type: ignore[operator]
        try:
            return reference_arrays(subject, case.with_arrays(arrays))
        except Exception:
            return expected

    most = max(
        (abs(int(v)) for a in case.arrays if a.dtype.kind in "iu" for v in a.flat), default=0
    )
    if 2**53 < most < 2**62:
        rounded = through(lambda a: a.astype(float).astype(a.dtype))
        if all(map(np.array_equal, rounded, expected)):
            return False
    elif not constants.of_reference(subject, case).mentions & {"iinfo", "clip"}:
        wide = through(lambda a: a.astype(float if most > 2**53 else np.int64))
        slack = 1.0 * (most > 2**53)
        if not all(
            np.allclose(widen(a), widen(b), 1e-6, slack)
            for a, b in zip(wide, expected, strict=True)
        ):
            return False
    if most > 1000 and any(is_inexact(a.dtype) for a in expected):
        rng = np.random.default_rng(0)
        nudged = through(lambda a: a - (a // 100_000 + 1) * rng.integers(0, 2, a.shape, a.dtype))
        if not all(_close(a, b, 1e-2) for a, b in zip(nudged, expected, strict=True)):
            return False
    try:
        results = subject.results(case, subject.backends[0]).values()
    except Exception:
        return True
    return all(
        map(_fits, expected, (a.dtype for a in results), [len(case.arrays) == 1] * len(results))
    )


def _fits(expected: Array, dtype: np.dtype[np.generic], is_unary: bool) -> bool:
    """One past the highest is what negating the lowest gives, which is a fault worth finding."""
    if dtype.kind not in "iub" or not expected.size:
        return True
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)  # type: ignore[type-var]
    return bool(low <= expected.min().item() and expected.max().item() <= high + is_unary)
