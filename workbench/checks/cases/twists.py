"""Changes to some of a case's inputs that take it beyond what the example shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.schema.dtypes import Array, as_dtype

#: Those that change an input's rank.
RANKS = ("stack", "drop")


class Twist(NamedTuple):
    kind: str
    #: Among the example's flattened inputs.
    inputs: tuple[int, ...]
    value: Any = None

    def apply(
        self,
        array: Array,
        draw: Callable[[tuple[int, ...]], Array | None],
        sizes: Any,
        rng: np.random.Generator,
    ) -> Array | None:
        """`draw` gives new values for the input, and `sizes` has the size of each dimension."""
        match self.kind, self.value:
            case "stack", (axis, count):
                more = [draw(array.shape) for _ in range(count - 1)]
                alike = (array if a is None else a.astype(array.dtype) for a in more)
                return np.stack([array, *alike], axis)
            case "drop", (axis, count):
                for _ in range(min(count, array.ndim) if array.size else 0):
                    array = np.asarray(array.take(0, axis))
                return array
            case "shape", dimensions:
                return draw(tuple(sizes.get(each, each) for each in dimensions))
            case "dtype", name:
                unsigned = as_dtype(name).kind == "u"
                return (np.abs(array) if unsigned else array).astype(as_dtype(name))
            case "integers", style:
                return _integers(array, style, rng)
            case "shift", by:
                return array - sizes.get(by, by) if array.dtype.kind == "i" else None
            case "padding", value:
                is_padding = np.arange(array.shape[-1]) < array.shape[-1] * 3 // 4
                return np.broadcast_to(is_padding == value, array.shape).copy()
            case "plant", value:
                return _planted(array, value, rng)
        return _not_finite(array.copy(), self.value, rng) if array.size > 1 else None

    def __str__(self) -> str:
        words = {"shift": "negative indices", "plant": f"the value {self.value}"}
        words["integers"] = _INTEGER_WORDS.get(str(self.value), f"integers near {self.value}")
        words["padding"] = f"{self.value} over the start of each row"
        words["nonfinite"] = str(self.value)
        return words.get(self.kind, "")


_INTEGER_WORDS = {
    "zero": "zeros",
    "one zero": "a zero",
    "negative": "negative integers",
    "huge": "integers that a float cannot hold",
    "lowest": "the dtype's lowest value",
    "highest": "the dtype's highest value",
}
MASKS = ("-inf as a mask", "-inf as a mask over the start of each row")
NOT_FINITE = (*MASKS, "a row of -inf", "one NaN", "one infinity")


def _some(array: Array, rng: np.random.Generator, share: float = 0.35) -> Array:
    """A mask with at least one element."""
    scores = np.asarray(rng.random(array.shape))
    return np.asarray(scores <= max(share, scores.min(initial=1)))


def _planted(array: Array, value: Any, rng: np.random.Generator) -> Array | None:
    try:
        return np.where(_some(array, rng), np.array(value, array.dtype), array)
    except (OverflowError, ValueError):
        return None


def _integers(array: Array, style: Any, rng: np.random.Generator) -> Array | None:
    if array.dtype.kind not in "iu":
        return None
    limits = np.iinfo(array.dtype)
    if style == "negative":
        flipped = np.where(_some(array, rng, 0.5), -array - (array == 0), array)
        return flipped if limits.min else None
    if style == "one zero":  # For an op that takes no index twice.
        return np.where(np.arange(array.size).reshape(array.shape) == 0, 0, array).astype(
            array.dtype
        )
    if style in ("zero", "lowest", "highest"):
        return _planted(array, {"zero": 0, "lowest": limits.min, "highest": limits.max}[style], rng)
    if style == "huge":
        style = 2**54 if limits.bits == 64 else 2**25
    if style > limits.max:
        return None
    return np.asarray(rng.integers(style // 2, style, array.shape) | 1, array.dtype)


def _not_finite(array: Array, pattern: str, rng: np.random.Generator) -> Array | None:
    rows = array.reshape(-1, array.shape[-1])
    if pattern in MASKS and rows.shape[1] < 2:
        return None
    if pattern == MASKS[0]:
        scores = rng.random(rows.shape)
        rows[scores < np.minimum(0.4, scores.max(-1, keepdims=True))] = -np.inf
    elif pattern == MASKS[1]:
        rows[:, : rows.shape[1] * 3 // 4] = -np.inf
    elif pattern == "a row of -inf":
        rows[0] = -np.inf
    else:
        rows.flat[rng.integers(1, rows.size)] = np.nan if "NaN" in pattern else np.inf
    return array
