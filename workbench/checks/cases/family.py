"""All the calls that can be made from one example, each described by a small recipe."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.checks import case as cases
from workbench.checks.case import CONTIGUOUS, ZERO_STRIDE, Case, Doubt
from workbench.checks.cases import attributes, values
from workbench.checks.cases.values import Domain, Floats
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.schema import Arity, Schema, flat, nested

#: A flattened input's index and one of its axes; or the name of an attribute that is a size.
Dimension = tuple[int, int] | str
Sizes = Mapping[Dimension, int]
_HALF_EPSILON = 1e-4


@dataclass(frozen=True)
class Recipe:
    """How a case differs from the example."""

    sizes: Sizes
    #: "example", "usual", or one of `values.STYLES`.
    values: str = "usual"
    dtype: str | None = None
    layout: str = CONTIGUOUS
    #: The one flattened input that gets the values and the layout, if not all do.
    focus: int | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The optional inputs that are present where the example has none, or the reverse.
    toggled: frozenset[int] = frozenset()
    #: The length of the dynamic inputs.
    count: int | None = None
    #: Whether attributes that are sizes shrink to fit the dimensions that held them.
    fitted: bool = True
    doubt: Doubt = Doubt.NONE
    seed: int = 0

    def resized(self, sizes: Sizes) -> "Recipe":
        style = "usual" if self.values == "example" else self.values
        return replace(self, sizes={**self.sizes, **sizes}, values=style)


@dataclass(frozen=True)
class Tie:
    """Dimensions that change together: each is `factor * size + offset`."""

    members: Mapping[Dimension, tuple[int, int]]

    def at(self, size: int) -> Sizes:
        return {each: factor * size + offset for each, (factor, offset) in self.members.items()}

    def size(self, sizes: Sizes) -> int:
        each, (factor, offset) = next(iter(self.members.items()))
        return (sizes[each] - offset) // factor


class Family:
    def __init__(self, schema: Schema, example: Case, absent: frozenset[int] = frozenset()) -> None:
        """`absent` are the optional inputs that the user left out, and `example` guesses."""
        self.example, self.absent = example, absent
        self.optional = [
            i
            for i, p in enumerate(schema.inputs)
            if p.arity is Arity.OPTIONAL and example.inputs[i]
        ]
        self.dynamic = [
            i for i, p in enumerate(schema.inputs) if p.arity is Arity.DYNAMIC and example.inputs[i]
        ]
        self.mutated = [
            p.mutated for p, port in zip(schema.inputs, example.inputs, strict=True) for _ in port
        ]
        self.attrs = {a.name: a.default for a in schema.attributes if a.has_default} | example.attrs
        arrays = example.arrays
        self.rank = arrays[0].ndim if arrays else 0
        self.counts = {k: v for k, v in self.attrs.items() if attributes.is_size(k, v, self.rank)}
        sizes: dict[Dimension, int] = {
            (i, axis): size
            for i, array in enumerate(arrays)
            for axis, size in enumerate(array.shape)
        }
        self.sizes = sizes | {k: v for k, v in self.counts.items() if v > 1 and v in sizes.values()}
        #: The attributes that may have to equal a dimension.
        self.tied = {key for key in self.sizes if isinstance(key, str)}
        self.domains = [self._domain(i) for i in range(len(arrays))]
        self.ties: list[Tie] = []

    def _domain(self, index: int) -> Domain:
        arrays = self.example.arrays
        others: dict[Hashable, int] = {
            key: size
            for key, size in (self.sizes | self.counts).items()
            if isinstance(key, str) or (key[0] != index and not self._is_twin(index, key[0]))
        }
        odd = any(other.shape != arrays[index].shape for other in arrays)
        return values.read_domain(arrays[index], others, first=index == 0, odd=odd)

    def _is_twin(self, one: int, other: int) -> bool:
        """Two integer inputs that look alike are operands, and neither indexes the other."""
        a, b = (self.example.arrays[i] for i in (one, other))
        return (a.shape, a.dtype) == (b.shape, b.dtype) and len(self.example.arrays) == 2

    @property
    def floats(self) -> list[int]:
        return [i for i, domain in enumerate(self.domains) if isinstance(domain, Floats)]

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        arrays = self.example.arrays
        return [tuple(sizes[i, axis] for axis in range(a.ndim)) for i, a in enumerate(arrays)]

    def elements(self, sizes: Sizes) -> int:
        return sum(map(math.prod, self.shapes(sizes)))

    def make(self, recipe: Recipe) -> Case | None:
        """None if the recipe asks for something that the domain does not have."""
        rng = np.random.default_rng([self.example.seed, recipe.seed])
        attrs = self._attributes(recipe)
        sizes: dict[Any, int] = {
            **self.counts,
            **recipe.sizes,
            **{k: v for k, v in attrs.items() if type(v) is int},
        }
        shapes, ports, layouts = self.shapes(recipe.sizes), [], []
        for indices in self._ports(recipe):
            ports.append(port := list[Array]())
            for i in indices:
                focused = recipe.focus in (None, i)
                array = self._draw(rng, i, shapes[i], recipe, focused, sizes)
                if array is None:
                    return None
                layout = recipe.layout if focused and array.ndim and array.size > 1 else CONTIGUOUS
                if layout == ZERO_STRIDE and (self.mutated[i] or self.domains[i].structured):
                    layout = CONTIGUOUS
                port.append(cases.repeat_first(array) if layout == ZERO_STRIDE else array)
                layouts.append(CONTIGUOUS if layout == "transposed" and array.ndim < 2 else layout)
        varied = tuple(k for k, v in attrs.items() if v is not self.attrs[k])
        made = flat(ports)
        empty = any(a.size == 0 for a in made) or (recipe.count == 0 and bool(self.dynamic))
        wild = recipe.values in values.EXTREME and not self.floats
        return replace(
            self.example,
            inputs=ports,
            attrs=self.example.attrs | {name: attrs[name] for name in varied},
            layouts=() if set(layouts) <= {CONTIGUOUS} else tuple(layouts),
            values=recipe.values,
            given=recipe == self.original,
            doubt=max(recipe.doubt, Doubt.SOME if recipe.attrs or empty or wild else Doubt.NONE),
            varied=varied,
            strained=self._strains(recipe, made),
        )

    @property
    def original(self) -> Recipe:
        return Recipe(self.sizes, "example")

    def _attributes(self, recipe: Recipe) -> dict[str, Any]:
        attrs = {k: v for k, v in recipe.sizes.items() if isinstance(k, str) and v != self.attrs[k]}
        attrs |= recipe.attrs
        for name, count in self.counts.items() if recipe.fitted else ():
            holding = [
                recipe.sizes[key]
                for key, size in self.sizes.items()
                if not isinstance(key, str) and size >= count
            ]
            now = attrs.get(name, count)
            if name not in self.tied and type(now) is int and holding and now > min(holding):
                attrs[name] = max(min(holding), 1)
        return attrs

    def _ports(self, recipe: Recipe) -> Iterator[list[int]]:
        """For each declared input, the example's flattened inputs that its arrays are like."""
        indices = nested(map(len, self.example.inputs), range(len(self.domains)))
        for i, port in enumerate(indices):
            if i in self.absent ^ recipe.toggled:
                yield []
            elif i in self.dynamic and recipe.count is not None:
                yield [port[k % len(port)] for k in range(recipe.count)]
            else:
                yield port

    def _draw(
        self,
        rng: np.random.Generator,
        index: int,
        shape: tuple[int, ...],
        recipe: Recipe,
        focused: bool,
        sizes: Mapping[Any, int],
    ) -> Array | None:
        like = self.example.arrays[index]
        style = recipe.values if focused else "usual"
        own = recipe.values == "example"
        drawn = like if own else self.domains[index].draw(rng, shape, style, sizes)
        if drawn is None:
            return None
        dtype = like.dtype
        if recipe.dtype and is_inexact(dtype):
            wide = recipe.dtype == "float64"
            dtype = np.dtype(recipe.dtype if cases.is_real(like) else "c16" if wide else "c8")
        with np.errstate(all="ignore"):
            cast = np.asarray(drawn).astype(dtype, copy=False)
        return cast if cases.is_finite([cast]) == cases.is_finite([np.asarray(drawn)]) else None

    def _strains(self, recipe: Recipe, arrays: list[Array]) -> bool:
        stick = self.example.yardstick
        if not stick.epsilon < _HALF_EPSILON < cases.epsilon(arrays):
            return False
        short = all(size <= 16 for a in arrays for size in a.shape)
        return not (recipe.values == "usual" and short and 0.05 <= stick.input_scale <= 10)
