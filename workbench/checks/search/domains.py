"""The values that an input may have, as its example shows them, and drawing others like them."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.calls.call import Call, Shape
from workbench.calls.numbers import widen
from workbench.schema.dtypes import Array, is_inexact

Random = np.random.Generator
#: A tensor's label and one of its axes, or an argument's name and -1 or a place in its tuple.
Dim = tuple[str, int]
Sizes = Mapping[Dim, int]
#: Where functions tend to stop being defined.
LANDMARKS = (-math.inf, -1.0, 0.0, 1.0, math.inf)
_MOST_READ = 4096


def _one_in_each_row(rng: Random, shape: Shape) -> Array:
    scores = np.asarray(rng.random(shape))
    return np.asarray(scores == scores.max(-1 if shape else None, keepdims=True, initial=0))


def _early_spike(rng: Random, shape: Shape) -> Array:
    values = np.asarray(rng.normal(0, 1, shape))
    for axis in range(max(0, len(shape) - 2), len(shape)):
        np.moveaxis(values, axis, 0)[:1] += 110
    return values


#: "large" overflows exp in float32, "offset" in float64, and the squares of "larger" overflow half.
STYLES: dict[str, Callable[[Random, Shape], Any]] = {
    "mixed": lambda rng, shape: rng.normal(0, 2, shape),
    "tied": lambda rng, shape: rng.integers(-5, 6, shape) / 2,
    "large": lambda rng, shape: rng.uniform(-120, 120, shape),
    "zero": lambda rng, shape: np.zeros(shape),
    "negative": lambda rng, shape: -rng.uniform(0.1, 4, shape),
    "tiny": lambda rng, shape: rng.normal(0, 3e-4, shape),
    "offset": lambda rng, shape: rng.normal(3000, 1, shape),
    "very negative": lambda rng, shape: rng.normal(-15000, 1, shape),
    "equal": lambda rng, shape: np.full(shape, rng.choice([0.5, 1.0, 2.0])),
    "confident": lambda rng, shape: rng.normal(0, 1, shape) + 12 * _one_in_each_row(rng, shape),
    "larger": lambda rng, shape: rng.uniform(-500, 500, shape),
    "spiked": _early_spike,
    "positive": lambda rng, shape: rng.uniform(0.1, 2, shape),
    "wide-ranging": lambda rng, s: rng.choice([-1, 1], s) * 10 ** rng.uniform(-3, 1.7, s),
}
EXTREME = ("large", "larger", "offset", "very negative", "spiked", "wide-ranging", "tiny")


class Structure(NamedTuple):
    """Something that an example's values have in common by design, and not by chance."""

    holds: Callable[[Array], Any]
    #: It gives other values the structure. It may raise `ValueError` for their shape.
    impose: Callable[[Array], Any]


def _halves(a: Array) -> list[Array]:
    return np.split(a, 2, -1)


def _dominant(a: Array) -> Array:
    return np.asarray(a + np.eye(a.shape[-1]) * (a.shape[-1] + 1) * np.abs(a).max(initial=1))


def _is_symmetric(a: Array) -> bool:
    return a.shape[-1] == a.shape[-2] and np.allclose(a, a.mT, 1e-6, 0)


def _log_softmax(a: Array) -> Array:
    return np.asarray(a - np.logaddexp.reduce(a, -1, keepdims=True))


STRUCTURES = {
    "probabilities": Structure(
        lambda a: a.min() >= 0 and np.allclose(a.sum(-1), 1, 0, 8e-3),
        lambda a: np.abs(a) / np.abs(a).sum(-1, keepdims=True),
    ),
    "log probabilities": Structure(
        lambda a: np.allclose(np.exp(a).sum(-1), 1, 0, 2e-2), _log_softmax
    ),
    "unit rows": Structure(
        lambda a: np.allclose((a * a).sum(-1), 1, 0, 1e-2),
        lambda a: a / np.sqrt((a * a).sum(-1, keepdims=True)),
    ),
    # As the angles of a rotary embedding are.
    "repeated halves": Structure(
        lambda a: a.shape[-1] > 2 and np.equal(*_halves(a)).all(),
        lambda a: np.concatenate(_halves(a)[:1] * 2, -1),
    ),
    "corners of boxes": Structure(
        lambda a: a.ndim > 1 and a.size >= 20 and a.shape[-1] <= 6 and np.less(*_halves(a)).all(),
        lambda a: np.concatenate([np.minimum(*_halves(a)), np.maximum(*_halves(a))], -1),
    ),
    "positive definite": Structure(
        lambda a: _is_symmetric(a) and np.linalg.eigvalsh(a).min() > 0,
        lambda a: _dominant((a + a.mT) / 2),
    ),
    "symmetric": Structure(_is_symmetric, lambda a: (a + a.mT) / 2),
    "lower triangular": Structure(
        lambda a: a.shape[-1] == a.shape[-2] and np.array_equal(np.tril(a), a),
        lambda a: np.tril(_dominant(a)),
    ),
    "upper triangular": Structure(
        lambda a: a.shape[-1] == a.shape[-2] and np.array_equal(np.triu(a), a),
        lambda a: np.triu(_dominant(a)),
    ),
    "sorted": Structure(lambda a: False, np.sort),
}


def _structure_of(array: Array) -> str:
    if not array.ndim or array.shape[-1] < 2 or not array.size:
        return ""
    # The first of many rows or matrices show enough, but a large square matrix has to be whole.
    is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2] <= 1024
    rows = array.reshape(-1, *array.shape[-1 - is_square :])[:64] if array.ndim > 1 else array
    wide = widen(rows)
    for name, structure in STRUCTURES.items() if wide.min() < wide.max() else ():
        try:
            with np.errstate(all="ignore"):
                if structure.holds(wide):
                    return name
        except (ValueError, IndexError):
            continue
    return ""


@dataclass(frozen=True)
class Choices:
    """A mask: only the values that the example has, about as often."""

    sample: tuple[Any, ...]
    #: "one-hot", or "causal" if the upper triangle has one value and the rest has the other.
    structure: str = ""

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Sizes) -> Any:
        if self.structure == "one-hot":
            return _one_in_each_row(rng, shape)
        if self.structure == "causal" and len(shape) > 1:
            lower = np.tri(shape[-2], shape[-1], shape[-1] - shape[-2], dtype=bool)
            return np.broadcast_to(np.where(lower, *self.sample), shape)
        ends = {"zero": min(self.sample), "equal": max(self.sample)}
        return np.full(shape, ends[style]) if style in ends else rng.choice(self.sample, shape)


@dataclass(frozen=True)
class Floats:
    #: The range of its usual values.
    least: float
    most: float
    #: Values stay strictly between these, unless the example itself reaches one.
    low: float
    high: float
    #: The example's NaNs and infinities, which is how a user opts in to them.
    specials: tuple[float, ...] = ()
    structure: str = ""
    is_complex: bool = False

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Sizes) -> Any:
        values = usual = np.asarray(rng.uniform(self.least, self.most, shape))
        if style in STYLES and self.structure in ("", "symmetric", "repeated halves"):
            drawn = np.asarray(STYLES[style](rng, shape))
            values = np.where(self._has(drawn), drawn, np.where(self._has(-drawn), -drawn, usual))
        elif style == "zero" and self.structure == "probabilities":
            values = values * ((rng.random(shape) < 0.6) | _one_in_each_row(rng, shape))
        elif style in STYLES and self.structure == "log probabilities":
            values = np.asarray(STYLES[style](rng, shape))  # They are scores until normalised.
        if self.specials:
            values = np.where(rng.random(shape) < 0.2, rng.choice(self.specials, shape), values)
        values = (
            STRUCTURES[self.structure].impose(values) if self.structure and values.size else values
        )
        return (
            values + 1j * rng.uniform(self.least, self.most, shape) if self.is_complex else values
        )

    def _has(self, values: Array) -> Any:
        inside = (self.low < values) & (values < self.high)
        return inside | ((self.least <= values) & (values <= self.most))


@dataclass(frozen=True)
class Integers:
    least: int
    most: int
    #: By some dimensions whose product they may count or index, how far below it they stay.
    bounds: Mapping[tuple[Dim, ...], int]
    #: "index" or "count" if they are known to go up to those bounds, and "data" if they have none.
    role: str = ""
    #: A negative value among indices, such as -100 for "ignore".
    marker: int | None = None
    has_zero: bool = True
    #: "permutation", "distinct", "offsets" (from 0 to a bound) or "parts" (of a bound).
    structure: str = ""
    is_sorted: bool = False
    #: If they are distinct, how many of the leading dimensions they may repeat along.
    outer: int = 0

    def room(self, sizes: Sizes) -> int | None:
        limits = (math.prod(sizes[dim] for dim in dims) - gap for dims, gap in self.bounds.items())
        return min(limits, default=None)

    def draw(self, rng: Random, shape: Shape, style: str, sizes: Sizes) -> Any:
        room, count = self.room(sizes), math.prod(shape)
        most = self.most if room is None else room if self.role else min(self.most, room)
        least = (
            min(self.least, max(most, 1))
            if room is None or self.least >= 0
            else max(self.least, -room - 1)
        )
        if self.structure in ("offsets", "parts"):
            (length,) = shape
            inner = length - (2 if self.structure == "offsets" else 1)
            cuts = rng.integers(0, most, inner, endpoint=True) if length else np.zeros(0, int)
            if not self.has_zero or self.least:  # The example has no empty segment.
                cuts = rng.choice(np.arange(1, most), len(cuts), replace=False)
            cuts = (
                np.arange(1, len(cuts) + 1)
                if style == "zero" and self.least
                else cuts * (style != "zero")
            )
            offsets = np.r_[0, np.sort(cuts), most]
            return offsets if self.structure == "offsets" else np.diff(offsets)
        if not count:
            return np.zeros(shape, int)
        if self.structure == "permutation":
            if room is not None and room < shape[-1] - 1:
                raise ValueError("It would index past the end.")
            return rng.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)
        if self.structure == "distinct":
            each = math.prod(shape[self.outer :])
            span = min(each, most - least + 1) if style == "zero" else most - least + 1
            rows = [rng.choice(span, each, replace=False) for _ in range(count // each)]
            values = least + np.reshape(rows, shape)
        else:
            values = np.asarray(
                rng.integers(least, most, shape, np.int64 if least < 0 else np.uint64, True)
            )
            ends = {"equal": most, "zero": max(least, 0) if self.has_zero else least}
            values = np.full(shape, ends[style]) if style in ends else values
            values = rng.choice(values.reshape(-1)[:2], shape) if style == "tied" else values
        values = values if self.has_zero or least >= 0 else np.where(values == 0, least, values)
        values = np.sort(values) if self.is_sorted else values
        if self.marker is not None:
            values = np.where(rng.random(shape) < 0.2, self.marker, values.astype(np.int64))
        return values


Domain = Choices | Floats | Integers


def sizes_of(call: Call) -> dict[Dim, int]:
    """Return every dimension of a call, and each of its positive integers, which may be one."""
    sizes = {(k, axis): n for k, t in call.tensors.items() for axis, n in enumerate(t.shape)}
    for name, value in call.constants.items():
        places = enumerate(value) if isinstance(value, list | tuple) else [(-1, value)]
        sizes |= {(name, place): n for place, n in places if type(n) is int and n > 0}
    return sizes


def read_domain(call: Call, label: str) -> Domain | None:
    """Return None for a tensor whose values have to stay as they are."""
    tensor, (first, *_) = call.tensors[label], call.tensors.values()
    array = tensor.values
    sample = array.reshape(-1)[:: max(1, array.size // _MOST_READ) | 1]
    # A buffer is varied only while it is a placeholder, which would hide its own misuse.
    is_placeholder = (
        tensor.role == "buffer" and tensor.is_real and array.size > 1 and np.ptp(widen(sample)) == 0
    )
    if tensor.role in ("buffer", "state") and not is_placeholder:
        return None
    # An order among all of the inputs' elements is just how the example was typed in.
    is_odd = (
        any(each.shape != array.shape for each in call.tensors.values()) and tensor is not first
    )
    is_sorted = (
        is_odd and array.ndim == 1 and array.size > 2 and bool(np.all(array[:-1] <= array[1:]))
    )
    if not is_inexact(array.dtype) and array.dtype != bool:
        return _integers(call, label, is_sorted or (is_odd and array.shape == (2,)))
    distinct = np.unique(widen(sample).real)
    is_mask = (
        len(distinct) == 2 and tensor is not first and (array.size > 3 or {*distinct} == {0, 1})
    )
    if array.dtype == bool or is_mask:
        return _choices(array, sample)
    finite = distinct[np.isfinite(distinct)]
    least, most = (float(finite[0]), float(finite[-1])) if finite.size else (-1.0, 1.0)
    if least == most:
        least, most = sorted((least / 2, least * 1.5)) if least else (-1.0, 1.0)
    structure = (
        "sorted"
        if is_sorted and len(distinct) == array.size
        else _structure_of(array)
        if tensor.is_real
        else ""
    )
    low, high = max(m for m in LANDMARKS if m <= least), min(m for m in LANDMARKS if m >= most)
    specials = tuple(distinct[~np.isfinite(distinct)].tolist())
    return Floats(least, most, low, high, specials, structure, not tensor.is_real)


def _choices(array: Array, sample: Array) -> Choices:
    if array.dtype != bool and _structure_of(array) == "probabilities":
        return Choices((0, 1), "one-hot")
    if array.ndim > 1 and 2 < array.shape[-2] <= array.shape[-1] and array.size:
        below, above = (
            widen(array)[(0,) * (array.ndim - 2) + at].item() for at in ((-1, 0), (0, -1))
        )
        causal = Choices((below, above), "causal")
        if below != above and np.array_equal(causal.draw(None, array.shape, "", {}), widen(array)):  # type: ignore[arg-type]
            return causal
    values = widen(sample[:: max(1, len(sample) // 64)]).tolist()
    return Choices(
        (*values, *np.unique(widen(sample)).tolist())
        if len({*values}) > 1 or array.dtype != bool
        else (0, 1)
    )


def bounds_for(reach: int, sizes: Sizes, tensors: Mapping[str, Any]) -> dict[tuple[Dim, ...], int]:
    """Return what integers that go that far may index or count: a size, or a product of two."""
    dims = [dim for dim, n in sizes.items() if dim[0] in tensors and 1 < n < reach][:12]
    pairs = (p for p in itertools.combinations(dims, 2) if reach <= sizes[p[0]] * sizes[p[1]])
    candidates = [*((dim,) for dim, n in sizes.items() if n >= reach), *pairs]
    return {each: int(math.prod(sizes[dim] for dim in each) > reach) for each in candidates}


def _is_distinct(array: Array, outer: int, least: int) -> bool:
    """True if no value from `least` up is twice in one slice of that many leading dimensions."""
    rows = np.sort(array.reshape(math.prod(array.shape[:outer]), -1 if array.size else 0))
    has_repeats = np.any((rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= least))
    return not has_repeats and (not outer or rows.shape[1] > 1)


def _integers(call: Call, label: str, is_sorted: bool) -> Integers:
    array, sizes = call.tensors[label].values, sizes_of(call)
    values = np.unique(array.astype(np.int64) if array.dtype.kind == "V" else array).tolist() or [0]
    has_marker = len(values) > 1 and values[0] < 0 <= values[1]
    least, most = values[has_marker], values[-1]
    bounds = bounds_for(max(most, -least - 1), sizes, call.tensors)
    others = {(dim,): 0 for dim in sizes if dim[0] != label}
    is_labels = len(values) < array.size and array.size in (sizes[dim] for (dim,) in others)
    if array.ndim == 1 and array.size > 1 and least >= 0 and not has_marker:
        is_offsets = is_sorted and array[0] == 0 and not is_labels
        total, parts = (most, np.diff(array)) if is_offsets else (int(array.sum()), array)
        whole: dict[tuple[Dim, ...], int] = {dims: 0 for dims in others if sizes[dims[0]] == total}
        if whole and (
            is_offsets or (least > 0 and array.size not in (sizes[d] for (d,) in others))
        ):
            return Integers(
                int(parts.all()),
                most,
                whole,
                "count",
                structure="offsets" if is_offsets else "parts",
            )
    if not bounds:
        return Integers(values[0], most, {}, has_zero=0 in values)
    outer = next((n for n in range(max(1, array.ndim)) if _is_distinct(array, n, least)), None)
    structure, is_sorted = "" if outer is None else "distinct", is_sorted and array.size > 2
    if array.ndim and array.shape[-1] > 2 and np.all(np.sort(array) == np.arange(array.shape[-1])):
        structure = "permutation" if not is_sorted else structure
    return Integers(
        least,
        most,
        bounds,
        "",
        values[0] if has_marker else None,
        0 in values,
        structure,
        is_sorted,
        outer or 0,
    )
