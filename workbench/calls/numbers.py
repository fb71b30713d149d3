"""Measuring arrays of any dtype, and how far apart two are."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench.schema.dtypes import Array, is_inexact

#: A float's spacing at 1 is above the first in half precision, and below the second in double.
HALF, DOUBLE = 1e-4, 1e-8
#: The spacing at 1 of TF32, to which GPUs round the inputs of float32 matrix products.
TF32 = 2**-10
# They are exact in every float dtype, and never zero.
_UPSTREAM = np.r_[-127:-15, 16:128] / 64


def widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


@functools.cache
def finfo(dtype: np.dtype[Any]) -> Any:
    if dtype.type.__module__ != "ml_dtypes":  # Which takes half a second to import.
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def epsilon(things: Iterable[Any]) -> float:
    """Return the spacing at 1 of the coarsest float dtype that any of them has, or 0."""
    return max((float(finfo(a.dtype).eps) for a in things if is_inexact(a.dtype)), default=0.0)


def relative_tolerance(spacing: float) -> float:
    """For floats with that spacing at 1: 1e-8 for float64, 2e-5 for float32, or else 2 steps."""
    return 0.0 if not spacing else 1e-8 if spacing < DOUBLE else max(2e-5, 2 * spacing)


def is_finite(arrays: Iterable[Array]) -> bool:
    return all(np.isfinite(a).all() for a in arrays if is_inexact(a.dtype))


def magnitude(arrays: Iterable[Array]) -> float:
    """Return the largest finite absolute value of the floats among them, or 0."""
    return max((_magnitude(a) for a in arrays if is_inexact(a.dtype) and a.size), default=0.0)


def typical(arrays: Iterable[Array]) -> float:
    """Return the largest mean absolute value of the floats among them, from a sample, or 0."""
    floats = (a for a in arrays if is_inexact(a.dtype) and a.size)
    samples = (np.abs(widen(a.flat[:: a.size // 1000 + 1])) for a in floats)
    return max((float(np.mean(np.nan_to_num(each, posinf=0))) for each in samples), default=0.0)


def _magnitude(array: Array) -> float:
    most = max(-float(array.min()), float(array.max())) if array.dtype.kind == "f" else math.nan
    if math.isfinite(most):
        return most
    sizes = np.abs(widen(array))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))


def differences(a: Array, b: Array) -> Array:
    """They are absolute, and infinite where just one side is not finite."""
    if not (is_inexact(a.dtype) or is_inexact(b.dtype)):
        return np.asarray(np.where(a == b, 0, np.maximum(np.abs(widen(a) - widen(b)), 1)))
    x, y = widen(a), widen(b)
    gap = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.asarray(np.where((x == y) | ((x != x) & (y != y)), 0, gap))


def same_values(a: Array, b: Array) -> bool:
    """Any NaN is as good as another, and so is either zero."""
    if a.shape != b.shape:
        return False
    if a.size < 5000 and a.dtype == b.dtype and a.tobytes() == b.tobytes():
        return True
    return np.array_equal(a, b) or bool(np.all((a == b) | ((a != a) & (b != b))))


def random_upstream(index: int, output: Array, seed: int) -> Array:
    """Return a gradient for the output with that index."""
    places = np.random.default_rng([seed, index]).integers(
        0, len(_UPSTREAM), output.shape, np.uint8
    )
    return np.asarray(_UPSTREAM.astype(output.dtype)[places])


def spell_number(value: Any) -> str:
    array = np.asarray(value)
    return f"{widen(array).item():.6g}" if is_inexact(array.dtype) else str(array.item())
