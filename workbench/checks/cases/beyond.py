"""Cases unlike the example: other ranks, integers and dtypes, odd shapes, NaN and infinity.

Only the reference can say whether they are in the op's domain.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.checks.case import Doubt, is_real
from workbench.checks.cases import attributes, trust, twists
from workbench.checks.cases.admission import Admission
from workbench.checks.cases.explorer import Explorer
from workbench.checks.cases.family import Recipe
from workbench.checks.cases.twists import Twist
from workbench.checks.cases.values import Integers
from workbench.checks.lab import Crash
from workbench.schema.schema import labelled

Steps = Iterator[object]
_MIXTURES = 120
_MOST_PAIRS = 60
_LACKS_AN_AXIS = re.compile(r"tuple index out of range|Dimension (out of range|specified)")
#: A loop in a reference may take any value for one of these, and compute nothing of meaning.
_BOUNDED = re.compile(r"len|count|size|offset|ptr|label|target|class|segment|^[nyt]$")


class Beyond:
    def __init__(self, explorer: Explorer) -> None:
        self.explorer, self.family, self.subject = explorer, explorer.family, explorer.lab.subject
        self.small, self.medium = explorer.small, explorer.medium
        self.arrays = self.family.example.arrays
        self.names = list(labelled(self.subject.schema.inputs, self.family.example.inputs))
        self.reals = tuple(i for i, array in enumerate(self.arrays) if is_real(array))
        #: Those that the op and the reference both took, to be combined.
        self._taken: list[Recipe] = []

    def first(self) -> list[Steps]:
        if not self.arrays:
            return []
        if not self.subject.reference:
            others = [self._not_finite()] if len(self.subject.backends) > 1 else []
            return [self._ranks(), *others]
        integers = [i for i, array in enumerate(self.arrays) if array.dtype.kind in "iu"]
        kinds = self._ranks(), self._attributes(), self._dtypes(), self._shapes(), self._multiples()
        values = self._planted(), self._not_finite(), self._padded_masks()
        return [*kinds, *values, *map(self._integers, integers[:6])]

    def later(self) -> list[Steps]:
        if not (self.arrays and self.subject.reference) or self.explorer.frugal:
            return []
        count = _MIXTURES // (4 if self.subject.interprets else 2 if self.subject.twin else 1)
        return [self._pairs(), (self._mix() for _ in range(count))]

    def _add(
        self, recipe: Recipe, *given: Twist, doubt: Doubt = Doubt.BEYOND, **changes: Any
    ) -> Admission:
        sure = doubt if self.subject.reference else Doubt.FAR
        recipe = replace(recipe, twists=(*recipe.twists, *given), doubt=sure, **changes)
        found = self.explorer.add(recipe)
        self._taken += [recipe] if found.is_clean else []
        return found

    def _probe(self, recipe: Recipe, *given: Twist, **changes: Any) -> Admission:
        return self.explorer.probe(replace(recipe, twists=given, doubt=Doubt.FAR, **changes))

    def _ranks(self) -> Steps:
        """An op that works at no other rank has a fixed one, and may fail at others as it likes."""
        variants = list(self._other_ranks())
        found = []
        for recipe in variants:
            found.append(self.explorer.probe(replace(recipe, doubt=Doubt.FAR)))
            yield recipe
        # With a new dimension of 1 in front, NumPy's broadcasting lets it work by luck.
        pairs = zip(variants, found, strict=True)
        is_general = any(each.is_clean and len(recipe.twists) == 1 for recipe, each in pairs)
        for recipe, each in zip(variants, found, strict=True):
            strict = is_general and not _LACKS_AN_AXIS.search(each.error)
            if each.backends or each.error:
                yield self._add(recipe, doubt=Doubt.BEYOND if strict else Doubt.FAR)

    def _other_ranks(self) -> Iterator[Recipe]:
        arrays, family = self.arrays, self.family
        rank = arrays[0].ndim
        widest = tuple(i for i, a in enumerate(arrays) if a.ndim == rank)
        rows = next((tie.members for tie in family.ties if (0, 0) in tie.members), {})
        batched = tuple(i for i in range(len(arrays)) if i == 0 or (i, 0) in rows)
        changes = [("stack", (0, 2)), ("drop", (0, 1))] + (
            [("drop", (0, rank))] if rank > 1 else []
        )
        groups = dict.fromkeys([batched, widest, (0,)])
        for group, (kind, value) in itertools.product(groups, changes[: 3 if rank else 1]):
            yield replace(self.small, twists=(Twist(kind, group, value),))
        if self.subject.reference and not self.explorer.frugal:
            yield replace(
                self.small,
                twists=(Twist("stack", batched, (0, 2)), Twist("stack", batched, (0, 1))),
            )
            for more, kind, value in (
                ((1, "stack", (-1, 4)), (-1, "drop", (-1, 1))) if rank > 2 else ()
            ):
                attrs = attributes.for_one_more_dimension(family.attrs, rank - 2, more)
                yield replace(self.small, twists=(Twist(kind, widest, value),), attrs=attrs)

    def _attributes(self) -> Steps:
        family, explorer = self.family, self.explorer
        for attribute in self.subject.schema.attributes:
            name, value = attribute.name, family.attrs[attribute.name]
            compared = [
                *explorer.theirs.choices.get(name, ()),
                *explorer.ours.choices.get(name, ()),
            ]
            sure = Doubt.FAR if value is None else Doubt.BEYOND  # None may stand for a tensor.
            options = [(each, sure) for each in compared if not isinstance(each, str)]
            options += attributes.unusual(
                name, value, family.rank, name not in family.example.attrs
            )
            for option, doubt in {repr(pair[0]): pair for pair in options}.values():
                option = float(option) if type(value) is float else option
                if attributes.accepted(attribute, family.attrs, [option]):
                    base = replace(self.medium, fitted="shift" not in name)  # It may wrap around.
                    yield self._add(base, attrs={name: option}, values="mixed", doubt=doubt)

    def _dtypes(self) -> Steps:
        reals, weights = self.reals, self.reals[1:]
        if reals:
            yield self._add(self.small, Twist("dtype", reals, "bfloat16"), doubt=Doubt.FAR)
        for half in ("float16", "bfloat16") if weights else ():
            mixed = Twist("dtype", reals[:1], half), Twist("dtype", weights, "float32")
            yield self._add(self.small, *mixed, doubt=Doubt.FAR)
        for i in self._optional():
            others = ("bool", "float32") if "mask" in self.names[i] else ("float64", "float32")
            for dtype in (each for each in others if each != self.arrays[i].dtype):
                if self.arrays[i].dtype.kind not in "iu":
                    yield self._add(self._with(i), Twist("dtype", (i,), dtype), doubt=Doubt.FAR)

    def _optional(self) -> list[int]:
        starts = [0, *itertools.accumulate(map(len, self.family.example.inputs))]
        return [starts[port] for port in self.family.optional]

    def _with(self, index: int) -> Recipe:
        """The small recipe, with that input even if the example leaves it out."""
        ports = zip(self.family.optional, self._optional(), strict=True)
        absent = self.family.absent & {port for port, i in ports if i == index}
        return replace(self.small, toggled=absent)

    def _shapes(self) -> Steps:
        family, first = self.family, [(0, axis) for axis in range(self.arrays[0].ndim)]
        plain = [i for i in range(1, len(self.arrays)) if not family.domains[i].structured]
        scalars = tuple(i for i in plain if self.arrays[i].size == 1)
        present = replace(self.small, toggled=family.absent)
        for group in dict.fromkeys([scalars, *((i,) for i in scalars)]) if scalars else ():
            for channel in first:
                yield self._add(present, Twist("shape", group, (channel,)))
        for i in (i for i in plain if i in self._optional()):
            own = [(i, axis) for axis in range(self.arrays[i].ndim)]
            columns = [(each, 1) for each in first[:-1]]
            for shape in dict.fromkeys(
                [(), (1,), tuple(own[1:]), (1, *own), tuple(first), *columns]
            ):
                yield self._add(self._with(i), Twist("shape", (i,), shape))
        tied = [each for tie in family.ties for each in tie.members]
        for dimension in (each for each in family.sizes if not isinstance(each, str)):
            doubt = Doubt.BEYOND if dimension[0] in self._optional() else Doubt.FAR
            for size in (1,) if dimension in tied else (1, 0):
                recipe = self._with(dimension[0]).resized({dimension: size})
                yield self._add(recipe, Twist("size", ()), doubt=doubt)

    def _multiples(self) -> Steps:
        """A dimension of the first input as a multiple of the others', as with grouped heads."""
        sizes = self.family.sizes
        counts = [name for name in self.family.counts if re.search("group|block", name)]
        for axis, size in enumerate(self.arrays[0].shape):
            others = [
                (i, axis)
                for i, array in enumerate(self.arrays)
                if i and array.ndim == self.arrays[0].ndim and size % (sizes[i, axis] or 1) == 0
            ]
            for (large, less), names in itertools.product(
                ((4, 2), (6, 2)), dict.fromkeys([(), tuple(counts)])
            ):
                changed = {(0, axis): large, **dict.fromkeys(others, less)}
                rows = {
                    (i, 0): 2 * large
                    for i in range(1, len(self.arrays))
                    if names and (i, 0) in sizes
                }
                if others:
                    attrs = dict.fromkeys(names, large // less)
                    recipe = self.small.resized(rows | changed)
                    yield self._add(recipe, Twist("size", ()), attrs=attrs, fitted=False)

    def _integers(self, index: int) -> Steps:
        """Values are raised in steps, since they may be sizes or bounds of loops."""
        only, domain, base = (index,), self.family.domains[index], self._with(index)
        base = replace(self.medium, toggled=base.toggled)
        tests_sign = any(each <= 0 for each in self.explorer.theirs.numbers)
        if _BOUNDED.search(self.names[index]) and not tests_sign:
            yield self._add(base, Twist("dtype", only, "int32"), doubt=Doubt.FAR)
            return
        for style in ("zero", "negative", "negative"):
            yield (found := self._add(base, Twist("integers", only, style)))
            if style == "zero" and not found.backends:
                yield self._add(self.family.original, Twist("integers", only, "one zero"))
        bounds = list(domain.bounds)[:4] if isinstance(domain, Integers) else []
        for name in (b for b in bounds if isinstance(b, str) and b not in self.family.tied):
            yield from self._larger_counts(name, base, index)
        for by in [self.family.rank] if attributes.is_axis(self.names[index]) else bounds:
            yield self._add(base, Twist("shift", only, by))
        shapes, is_data = self._probe(base).output_shapes, not _BOUNDED.search(self.names[index])
        for most in (100, 3000, 60_000, 2**20):
            if is_data and most < 2 ** (8 * self.arrays[index].itemsize - 1):
                found = self._add(base, Twist("integers", only, most))
                is_data = found.is_clean and not found.costly and found.output_shapes == shapes
                yield found
        like = tuple(i for i, a in enumerate(self.arrays) if a.dtype == self.arrays[index].dtype)
        wide = ["int32", "int64"]
        for dtype in [None, *wide, "int8", "uint8", "int16", "uint64", "bool"] if is_data else wide:
            cast = [Twist("dtype", like if is_data else only, dtype)] if dtype else []
            if dtype != self.arrays[index].dtype.name:
                doubt = Doubt.BEYOND if dtype in (None, *wide) else Doubt.FAR
                yield self._add(base, *cast, doubt=doubt)
                ends = ("huge", "lowest", "highest") if is_data and dtype != "bool" else ()
                for style in ends:
                    yield self._add(base, *cast, Twist("integers", only, style), doubt=doubt)

    def _larger_counts(self, name: str, base: Recipe, index: int) -> Steps:
        """As of experts or nodes, with ids past 8 bits, and products of ids past 32."""
        domains = enumerate(self.family.domains)
        ids = tuple(i for i, each in domains if isinstance(each, Integers) and name in each.bounds)
        shapes = self._probe(base).output_shapes
        for count in (200, 300, 3000, 100_000) if index == ids[0] else ():
            twist = Twist("integers", ids, count)
            yield (found := self._add(base, twist, attrs={name: count}, fitted=False))
            if count > 200 and (found.costly or found.output_shapes != shapes):
                return

    def _planted(self) -> Steps:
        """Data with the very numbers that the code tests it for."""
        explorer = self.explorer
        limits = [v for v in self.family.attrs.values() if type(v) is float and v * 1024 % 1 == 0]
        labels = [v for v in explorer.theirs.numbers if type(v) is int and not 0 <= v <= 2]
        for i, array in enumerate(self.arrays[:4]):
            numbers = labels if array.dtype.kind in "iu" else limits * (i == 0)
            for number in list(dict.fromkeys(numbers))[:4]:
                yield self._add(self.medium, Twist("plant", (i,), number), values="tied")
            if array.dtype.kind == "i" and 0 in explorer.theirs.numbers:
                marked = [Twist("plant", (i,), number) for number in (-1, -2)]
                made = [
                    self.family.make(replace(self.family.original, twists=(t,))) for t in marked
                ]
                with contextlib.suppress(Crash):
                    if explorer.lab.run(trust.gives_the_same, *made):  # So they mark padding.
                        yield self._add(self.family.original, marked[0], seed=0)

    def _padded_masks(self) -> Steps:
        """A kernel that works in blocks meets one that is wholly masked."""
        for i, array in enumerate(self.arrays if self.subject.uses_addresses else ()):
            for tie in (t for t in self.family.ties if (i, array.ndim - 1) in t.members):
                for size, value in itertools.product((200, 3000), (False, True)):
                    recipe = self._with(i).resized(tie.at(size))
                    if array.dtype == bool and self.family.elements(recipe.sizes) < 30_000:
                        yield self._add(recipe, Twist("padding", (i,), value))

    def _not_finite(self) -> Steps:
        masks = [i for i in self.reals if re.search("mask|bias|score|logit", self.names[i])]
        for i in dict.fromkeys([*self.reals[:1], *masks]):
            base = self._with(i)
            last = next(
                (t for t in self.family.ties if (i, self.arrays[i].ndim - 1) in t.members), None
            )
            longer = [base.resized(last.at(size)) for size in (200, 3000)] if last else []
            for recipe, pattern in [
                *((base, pattern) for pattern in twists.NOT_FINITE),
                *((each, twists.MASKS[1]) for each in longer[: 2 - self.explorer.found.costly]),
            ]:
                if (
                    self.family.elements(recipe.sizes) < 30_000
                    and not self.family.domains[i].structured
                ):
                    twist = Twist("nonfinite", (i,), pattern)
                    yield self.explorer.add(recipe, twists=(twist,), doubt=Doubt.FAR)

    def _pairs(self) -> Steps:
        options = [{name: v} for name, each in self.explorer.alternatives.items() for v in each]
        pairs = [a | b for a, b in itertools.combinations(options, 2) if a.keys() != b.keys()]
        for index in self.explorer.rng.permutation(len(pairs))[:_MOST_PAIRS]:
            yield self.explorer.add(
                self.medium, attrs=pairs[index], values="mixed", doubt=Doubt.BEYOND
            )

    def _mix(self) -> object:
        """One or two of the unusual things, with other attributes, sizes and values."""
        pick = self.explorer.pick
        recipe, other = pick(self._taken, 0.8, self.small), pick(self._taken, 0.4, self.small)
        kinds = {twist.kind for twist in recipe.twists} | {"size"}
        # Integers are known to be safe to raise only by themselves.
        extra = [
            t for t in other.twists if t.kind not in kinds and "integers" not in {t.kind, *kinds}
        ]
        if "size" not in {twist.kind for twist in recipe.twists}:
            for tie in self.family.ties:
                size = pick((1, 2, 3, 4, 5, 7, 8), 0.5, tie.size(self.small.sizes))
                recipe = recipe.resized(tie.at(size))
        options = self.explorer.alternatives.items()
        chosen = {name: pick(([v] for v in each), 0.5) for name, each in options}
        attrs = {name: value[0] for name, value in chosen.items() if value}
        return self.explorer.add(
            recipe,
            twists=(*recipe.twists, *extra),
            attrs=attrs | dict(other.attrs) | dict(recipe.attrs),
            values=pick(("mixed", "negative", "tied"), 0.6, "usual"),
            toggled=recipe.toggled ^ {i for i in self.family.optional if pick([True], 0.3)},
            doubt=max(Doubt.BEYOND, recipe.doubt, other.doubt),
        )
