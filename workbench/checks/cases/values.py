"""Drawing new values for an input, inside the domain that its example shows."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from workbench.checks.case import widen
from workbench.schema.dtypes import Array, is_inexact

Shape = tuple[int, ...]
Random = np.random.Generator
#: Where functions tend to stop being defined.
LANDMARKS = (-math.inf, -1.0, 0.0, 1.0, math.inf)
_MOST_KEPT = 4096

#: "large" overflows exp in float32, and "offset" overflows it in float64.
STYLES: dict[str, Callable[[Random, Shape], Any]] = {
    "mixed": lambda rng, shape: rng.normal(0, 2, shape),
    "positive": lambda rng, shape: rng.uniform(0.1, 2, shape),
    "negative": lambda rng, shape: -rng.uniform(0.1, 4, shape),
    "wide-ranging": lambda rng, shape: (
        rng.choice([-1, 1], shape) * 10 ** rng.uniform(-3, 1.7, shape)
    ),
    "tied": lambda rng, shape: rng.integers(-5, 6, shape) / 2,
    "equal": lambda rng, shape: np.full(shape, rng.choice([0.5, 1.0, 2.0])),
    "confident": lambda rng, shape: (
        rng.normal(0, 1, shape) + 12 * OneHot().draw(rng, shape, "", {})
    ),
    "zero": lambda rng, shape: np.zeros(shape),
    "tiny": lambda rng, shape: rng.normal(0, 3e-4, shape),
    "large": lambda rng, shape: rng.uniform(-120, 120, shape),
    "larger": lambda rng, shape: rng.uniform(-500, 500, shape),
    "offset": lambda rng, shape: rng.normal(3000, 1, shape),
    "negative offset": lambda rng, shape: rng.normal(-3000, 1, shape),
}
EXACT = ("tied", "equal", "zero")
EXTREME = ("wide-ranging", "tiny", "large", "larger", "offset", "negative offset")


class Domain(Protocol):
    #: Whether its values depend on each other, so that they cannot be repeated or cropped.
    @property
    def structured(self) -> bool: ...

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array | None:
        """None if no array of that shape belongs to it."""


def read_domain(array: Array, sizes: Mapping[Hashable, int], *, first: bool, odd: bool) -> Domain:
    """`sizes` are what it might index. It is `odd` if another input has another shape."""
    step = max(1, array.size // _MOST_KEPT)
    sample = array.reshape(-1)[:: step | 1]
    is_sorted = array.ndim == 1 and array.size > 2 and bool(np.all(array[:-1] <= array[1:]))
    if array.dtype == bool:
        return Choices(sample if sample.any() and not sample.all() else np.array([True, False]))
    if not is_inexact(array.dtype):
        is_one_segment = array.shape == (2,) and array[0] == 0 and array[1] in sizes.values()
        return Integers.read(array, sizes, (is_sorted or is_one_segment) and odd)
    wide = widen(sample)
    if wide.dtype.kind == "c":
        return Complex(Floats.read(wide.real, ""), Floats.read(wide.imag, ""))
    distinct = np.unique(wide)
    if not first and len(distinct) == 2 and (array.size > 3 or set(distinct) == {0, 1}):
        return Choices(wide) if _structure(array) != "simplex" else OneHot()
    rising = is_sorted and odd and len(distinct) == len(wide)
    return Floats.read(wide, "sorted" if rising else _structure(array))


def _structure(array: Array) -> str:
    if array.ndim == 0 or array.shape[-1] < 2 or array.size == 0:
        return ""
    wide = widen(array)
    if wide.min() >= 0 and np.allclose(wide.sum(-1), 1, rtol=0, atol=2e-3):
        return "simplex"
    half = array.shape[-1] // 2
    if half > 1 and np.ptp(wide, -1).any() and np.array_equal(wide[..., :half], wide[..., half:]):
        return "repeated"  # As the angles of a rotary embedding are.
    is_even = array.ndim > 1 and array.shape[-1] % 2 == 0 and array.size >= 20
    if is_even and np.all(wide[..., :half] < wide[..., half:]):
        return "corners"  # As of boxes.
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or wide.min() == wide.max():
        return ""
    if np.allclose(wide, wide.mT, rtol=1e-6, atol=0):
        dominant = np.isfinite(wide).all() and np.linalg.eigvalsh(wide).min() > 0
        return "definite" if dominant else "symmetric"
    return next((f.__name__ for f in (np.tril, np.triu) if np.array_equal(f(wide), wide)), "")


@dataclass(frozen=True)
class Choices:
    """A mask, or labels: only the values that the example has."""

    sample: Array
    structured = False

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array:
        ends = {"zero": self.sample.min(), "equal": self.sample.max()}
        return np.full(shape, ends[style]) if style in ends else rng.choice(self.sample, shape)


class OneHot:
    structured = True

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array:
        scores = np.asarray(rng.random(shape))
        return np.asarray(scores == scores.max(-1 if shape else None, keepdims=True, initial=0))


@dataclass(frozen=True)
class Floats:
    least: float
    most: float
    #: Values stay strictly between these, unless the example itself reaches one.
    low: float
    high: float
    #: The example's NaNs and infinities, which is how a user opts in to them.
    specials: tuple[float, ...]
    structure: str

    @staticmethod
    def read(sample: Array, structure: str) -> "Floats":
        finite = sample[np.isfinite(sample)]
        least, most = (float(finite.min()), float(finite.max())) if finite.size else (-1.0, 1.0)
        if least == most:
            least, most = sorted((least / 2, least * 1.5)) if least else (-1.0, 1.0)
        low = max(mark for mark in LANDMARKS if mark <= least)
        high = min(mark for mark in LANDMARKS if mark >= most)
        if structure in ("definite", "symmetric", "tril", "triu"):
            low, high = -math.inf, math.inf
        specials = tuple(np.unique(sample[~np.isfinite(sample)]).tolist())
        return Floats(least, most, low, high, specials, structure)

    @property
    def structured(self) -> bool:
        return bool(self.structure)

    def extension(self, upwards: bool) -> "tuple[Floats, Floats] | None":
        """A domain of values just past one limit, and this one with that limit moved on."""
        edge = self.high if upwards else self.low
        if math.isinf(edge) or self.structure == "simplex":
            return None
        beyond = LANDMARKS[LANDMARKS.index(edge) + (1 if upwards else -1)]
        far = edge * 3 if math.isinf(beyond) else beyond
        low, high = sorted((edge, far))
        wider = replace(self, high=beyond) if upwards else replace(self, low=beyond)
        return replace(self, least=low, most=high, low=low, high=high), wider

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array | None:
        values = usual = np.asarray(rng.uniform(self.least, self.most, shape))
        if style in STYLES and self.structure in ("", "symmetric"):
            drawn = np.asarray(STYLES[style](rng, shape))
            values = np.where(self._has(drawn), drawn, np.where(self._has(-drawn), -drawn, usual))
        if style == "zero" and self.structure == "simplex":
            is_kept = (rng.random(shape) < 0.6) | (
                values == values.max(-1, keepdims=True, initial=0)
            )
            values = values * is_kept
        if self.specials:
            values = np.where(rng.random(shape) < 0.2, rng.choice(self.specials, shape), values)
        return self._arrange(values)

    def _has(self, values: Array) -> Any:
        inside = (self.low < values) & (values < self.high)
        return inside | ((self.least <= values) & (values <= self.most))

    def _arrange(self, values: Array) -> Array | None:
        if self.structure in ("", "sorted"):
            return np.sort(values) if self.structure else values
        if self.structure == "simplex":
            return np.asarray(values / values.sum(-1, keepdims=True))
        size = values.shape[-1]
        if self.structure == "repeated":
            return None if size % 2 else np.concatenate([values[..., : size // 2]] * 2, -1)
        if self.structure == "corners":
            pairs = None if size % 2 else values.reshape(*values.shape[:-1], 2, size // 2)
            return pairs if pairs is None else np.sort(pairs, -2).reshape(values.shape)
        if values.shape[-2] != size:
            return None
        diagonal = np.eye(size) * (size + 1) * max(abs(self.least), abs(self.most))
        if self.structure in ("tril", "triu"):
            return np.asarray(getattr(np, self.structure)(values) + diagonal)
        return np.asarray((values + values.mT) / 2 + diagonal * (self.structure == "definite"))


@dataclass(frozen=True)
class Complex:
    real: Floats
    imaginary: Floats
    structured = False

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array:
        real, imaginary = (
            part.draw(rng, shape, style, sizes) for part in (self.real, self.imaginary)
        )
        return np.asarray(real + 1j * imaginary)  # type: ignore[operator]


@dataclass(frozen=True)
class Integers:
    least: int
    most: int
    #: The sizes that they may be indices or lengths for, each with how far below it they stay.
    bounds: Mapping[Hashable, int]
    #: Negative values beside indices, such as -100 for "ignore".
    markers: tuple[int, ...]
    has_zero: bool
    #: "permutation", "sorted", "offsets" (sorted, from 0 to a size) or nothing.
    structure: str
    #: The dtype's largest value, if they are plain numbers that may leave the example's range.
    limit: int

    @staticmethod
    def read(array: Array, sizes: Mapping[Hashable, int], is_sorted: bool) -> "Integers":
        values = np.unique(
            array.astype(np.int64) if array.dtype.kind == "V" else array
        ).tolist() or [0]
        negative = [value for value in values if value < 0]
        markers = negative if len(negative) == 1 and len(values) > 1 else []
        least, most = values[len(markers)], values[-1]
        reach = max(most, -least - 1)
        bounds = {key: int(size > reach) for key, size in sizes.items() if size >= reach}
        structure = "sorted" if is_sorted else ""
        if array.ndim == 1 and array.size > 1 and values == list(range(array.size)):
            structure = "permutation" if array.size in sizes.values() else structure
        labels = len(values) < array.size and array.size in sizes.values()  # One for each row.
        if structure == "sorted" and least == 0 and 0 in bounds.values() and not labels:
            structure, bounds = "offsets", {key: 0 for key, gap in bounds.items() if not gap}
        if not bounds:
            markers, least = [], values[0]
        limit = 0 if bounds or array.dtype.kind == "V" else int(np.iinfo(array.dtype).max)
        return Integers(least, most, bounds, tuple(markers), 0 in values, structure, limit)

    @property
    def structured(self) -> bool:
        return bool(self.structure)

    @property
    def has_labels(self) -> bool:
        return bool(self.bounds) and self.structure != "offsets"

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Mapping[Any, int]) -> Array | None:
        room = min(
            (sizes[key] - gap for key, gap in self.bounds.items() if key in sizes), default=None
        )
        if self.structure == "permutation" and len(shape) == 1:
            return rng.permutation(shape[0]) if room is None or room >= shape[0] - 1 else None
        most = self.most
        if room is not None:
            most = room if self.structure == "offsets" else min(most, room)
        least = min(self.least, max(most, 1))
        if room is not None and self.least < 0:
            least = max(self.least, -room - 1)
        if least > most:
            return None if math.prod(shape) else np.zeros(shape, int)
        if self.limit and style in ("large", "larger"):
            most = max(most, min(self.limit, 1000))
        values = np.asarray(
            rng.integers(least, most, shape, np.uint64 if least >= 0 else np.int64, True)
        )
        if style in ("tied", "equal", "zero") and values.size:
            values = rng.choice(values.reshape(-1)[: 2 if style == "tied" else 1], shape)
        if not self.has_zero and least < 0:
            values = np.where(values == 0, least, values)
        if self.markers:
            values = np.where(rng.random(shape) < 0.2, self.markers[0], values.astype(np.int64))
        if self.structure and values.ndim:
            values = np.sort(values)
        if self.structure == "offsets":
            if values.ndim != 1 or len(values) < 2:
                return None
            values *= style != "zero"  # One segment has everything.
            values[[0, -1]] = 0, most
        return values
