"""All the calls that can be made from one example, each described by a small recipe."""

import functools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.checks import case as cases
from workbench.checks.case import AS_GIVEN, CONTIGUOUS, ZERO_STRIDE, Case, Doubt
from workbench.checks.cases import attributes, values
from workbench.checks.cases.twists import Twist
from workbench.checks.cases.values import Domain, Floats, Integers
from workbench.schema.dtypes import Array, as_dtype, is_inexact
from workbench.schema.schema import Arity, Schema, flat, nested

#: A flattened input's index and one of its axes; or the name of an attribute that is a size.
Dimension = tuple[int, int] | str
Sizes = Mapping[Dimension, int]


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
    twists: tuple[Twist, ...] = ()
    configuration: tuple[int, str] = (0, "")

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
        #: How many of the last inputs are a module's own, which are never strided.
        self.own = 0
        #: Whether the op is a Triton kernel that casts to float32, and so means to take halves.
        self.widens = False
        #: Whether equal calls on the example agree, once that is known.
        self.is_repeatable: bool | None = None
        #: The attribute that names a label to ignore, which the labels then always have.
        self.label = next(filter(attributes.IGNORED.search, self.attrs), None)

    def _domain(self, index: int) -> Domain:
        arrays = self.example.arrays
        others: dict[Hashable, int] = {
            key: size
            for key, size in (self.sizes | self.counts).items()
            if isinstance(key, str) or (key[0] != index and not self._look_alike(index, key[0]))
        }
        odd = any(other.shape != arrays[index].shape for other in arrays)
        return values.read_domain(arrays[index], others, first=index == 0, odd=odd)

    def ignore(self, label: int) -> None:
        """Have it among the labels from here on."""
        for i, (domain, array) in enumerate(zip(self.domains, self.example.arrays, strict=True)):
            if isinstance(domain, Integers) and domain.has_labels and array.dtype.kind == "i":
                self.domains[i] = replace(domain, markers=domain.markers or (label,))

    def _look_alike(self, one: int, other: int) -> bool:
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
        if recipe.layout == AS_GIVEN:
            case = (
                self.make(replace(recipe, layout=CONTIGUOUS))
                if recipe.values == "example"
                else None
            )
            return case and replace(case, layouts=self.example.strides, given=self.is_given(recipe))
        rng = np.random.default_rng([self.example.seed, recipe.seed])
        other = rng.spawn(1)[0] if recipe.twists else rng  # So that the rest is as it was.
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
                draw = functools.partial(self._draw, i, recipe, focused, sizes)
                array = draw(rng, shapes[i])
                for twist in (each for each in recipe.twists if i in each.inputs):
                    if array is not None:
                        array = twist.apply(array, functools.partial(draw, other), sizes, other)
                if array is None:
                    return None
                layout = recipe.layout if focused and array.ndim and array.size > 1 else CONTIGUOUS
                is_own = i >= len(self.domains) - self.own
                if is_own or (
                    layout == ZERO_STRIDE and (self.mutated[i] or self.domains[i].structured)
                ):
                    layout = CONTIGUOUS
                port.append(cases.repeat_first(array) if layout == ZERO_STRIDE else array)
                is_plain = layout in ("transposed", "padded") and array.ndim < 2
                layouts.append(CONTIGUOUS if is_plain else layout)
        varied = tuple(k for k, v in attrs.items() if v is not self.attrs[k])
        made = flat(ports)
        if recipe.values == "confident" and recipe.focus is None and len(made) == len(self.domains):
            self._make_right(made)
        empty = any(a.size == 0 for a in made) or (recipe.count == 0 and bool(self.dynamic))
        wild = recipe.values in values.EXTREME and not self.floats
        return replace(
            self.example,
            inputs=ports,
            attrs=self.example.attrs | {name: attrs[name] for name in varied},
            layouts=() if set(layouts) <= {CONTIGUOUS} else tuple(layouts),
            values=recipe.values,
            given=self.is_given(recipe),
            configuration=recipe.configuration,
            upstream=self.example.upstream if self.is_given(recipe) else (),
            doubt=max(recipe.doubt, Doubt.SOME if recipe.attrs or empty or wild else Doubt.NONE),
            varied=varied,
            strained=self._strains(recipe, made),
            twists=tuple(twist.kind for twist in recipe.twists),
        )

    def _make_right(self, arrays: list[Array]) -> None:
        """Roll each row of the first input so that its largest value is at the row's label."""
        for labels, domain in zip(arrays, self.domains, strict=True):
            is_labels = isinstance(domain, Integers) and domain.has_labels
            if (
                is_labels
                and self.floats[:1] == [0]
                and arrays[0].ndim
                and labels.shape == arrays[0].shape[:-1]
            ):
                scores, width = arrays[0], arrays[0].shape[-1]
                shifts = (
                    (scores.argmax(-1) - labels.astype(int))[..., None] if scores.size else None
                )
                if shifts is not None and not self.domains[0].structured:
                    scores[...] = np.take_along_axis(
                        scores, (np.arange(width) + shifts) % width, -1
                    )

    @property
    def original(self) -> Recipe:
        return Recipe(self.sizes, "example")

    def is_given(self, recipe: Recipe) -> bool:
        """Whether it is the user's own call, with its strides or without."""
        return recipe.values == "example" and recipe in (
            self.original,
            replace(self.original, layout=AS_GIVEN),
        )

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
        index: int,
        recipe: Recipe,
        focused: bool,
        sizes: Mapping[Any, int],
        rng: np.random.Generator,
        shape: tuple[int, ...],
    ) -> Array | None:
        like = self.example.arrays[index]
        style = recipe.values if focused else "usual"
        domain = self.domains[index]
        if self.label and isinstance(domain, Integers) and domain.has_labels:
            ignored = recipe.attrs.get(self.label, self.attrs[self.label])
            if type(ignored) is int and np.can_cast(np.min_scalar_type(ignored), like.dtype):
                domain = replace(domain, markers=(ignored,))
            elif self.label in recipe.attrs:
                domain = replace(domain, markers=())
        if recipe.values == "example" and not recipe.dtype:
            return like
        drawn = like if recipe.values == "example" else domain.draw(rng, shape, style, sizes)
        if drawn is None:
            return None
        dtype = like.dtype
        if recipe.dtype and is_inexact(dtype):
            wide = recipe.dtype == "float64"
            dtype = as_dtype(recipe.dtype if cases.is_real(like) else "c16" if wide else "c8")
        with np.errstate(all="ignore"):
            cast = np.asarray(drawn).astype(dtype, copy=False)
        return cast if cases.is_finite([cast]) == cases.is_finite([np.asarray(drawn)]) else None

    def _strains(self, recipe: Recipe, arrays: list[Array]) -> bool:
        stick = self.example.yardstick
        if not stick.epsilon < cases.HALF < cases.epsilon(arrays):
            return False
        if self.widens and recipe.values in ("larger", "equal", "offset"):
            return False
        short = all(size <= 16 for a in arrays for size in a.shape)
        return not (recipe.values == "usual" and short and 0.05 <= stick.input_scale <= 10)
