"""Cases of the kind that the example shows: other sizes, layouts, arguments and values."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.checks import case as cases
from workbench.checks.case import CONTIGUOUS, Case, Doubt
from workbench.checks.cases import values
from workbench.checks.cases.admission import reference_takes
from workbench.checks.cases.explorer import Explorer
from workbench.checks.cases.family import Recipe, Tie
from workbench.checks.cases.large import many_tiles, past_caps, sums_in_half
from workbench.checks.lab import Crash
from workbench.checks.subject import Subject

Steps = Iterator[object]
_FIRST_SIZES = (1, 0, 2, 33, 130, 1025, 4099)
LADDER: tuple[int, ...] = (1, 0, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96)
LADDER += (127, 128, 129, 255, 256, 257, 511, 513, 1000, 1024, 1025, 2049, 4096, 4099)
_SHORT_LADDER = (3, 4, 7, 8, 16, 17, 32, 64, 65, 128, 256, 257, 513, 1024, 4096)
_MOST_ELEMENTS = 30_000
_MIXTURES = 30


class Variations:
    def __init__(self, explorer: Explorer) -> None:
        self.explorer, self.family, self.lab = explorer, explorer.family, explorer.lab
        self.add, self.probe = explorer.add, explorer.probe
        self.small, self.medium = explorer.small, explorer.medium
        self._strided = self.lab.subject.layouts
        ties, elements = self.family.ties, self.family.elements(self.family.sizes)
        self._most = max(_MOST_ELEMENTS, min(cases.HUGE, elements))
        #: For each tie, the sizes at which the op ran, and the least at which that was costly.
        self._ran = [[tie.size(self.small.sizes)] for tie in ties]
        self._costly = [float("inf")] * len(ties)

    def first(self) -> list[Steps]:
        sizes = (self._first_sizes(index) for index in range(len(self.family.ties)))
        attributes = (self._attribute(name) for name in self.explorer.alternatives)
        others = [self._values(), self._arguments(), self._layouts(), self._broadcast()]
        others += [self._admitted_ones()] if self.lab.subject.uses_addresses else []
        blocks = (self._around_blocks(index) for index in range(len(self.explorer.blocks)))
        ties = self.family.ties if self.lab.subject.interprets else ()
        caps = (past_caps(self.explorer, tie) for tie in ties)
        tiles = [many_tiles(self.explorer)] if self.explorer.has_dot else []
        return [*blocks, *attributes, *others, *sizes, *caps, *tiles]

    def later(self) -> list[Steps]:
        mixtures = (
            self._mix() for _ in range(_MIXTURES // 10 if self.explorer.frugal else _MIXTURES)
        )
        few = self.explorer.frugal or self.explorer.blocks
        ties = () if few else range(len(self.family.ties))
        return [self._like_the_example(), mixtures, *map(self._other_sizes, ties)]

    def _around_blocks(self, index: int) -> Steps:
        """With that autotune configuration, sizes next to those of the kernel's blocks."""
        family, (words, blocks) = self.family, self.explorer.blocks[index]
        chosen = index, words and f"autotune configuration {words}"
        if index:
            yield self.add(family.original, configuration=chosen, seed=0)
        near = ((b + 1, b, 2 * b + 3, b + b // 2) for b in blocks if b > 1)
        sizes = set(itertools.chain(*near))
        for size, (i, tie) in itertools.product(sorted(sizes), enumerate(family.ties)):
            recipe = self.small.resized(tie.at(size))
            if size < self._costly[i] and family.elements(recipe.sizes) <= 4 * self._most:
                found = self.add(recipe, configuration=chosen)
                self._costly[i] = size if found.costly else self._costly[i]
                if found.is_clean and size == 2 * max(blocks) + 3:
                    self.add(recipe, configuration=chosen, values="tied")
                yield found
            elif size == max(blocks) + 1 and not index:  # The second block is worth a thinner case.
                thin = self.explorer.square(2).resized(tie.at(size))
                is_small = family.elements(thin.sizes) <= self._most
                yield is_small and not self.probe(thin).costly and self.add(thin)
        several = self.explorer.square(max(blocks, default=0) + 3)
        if len(family.ties) > 1 and family.elements(several.sizes) <= 2 * self._most:
            yield self.add(several, configuration=chosen)
            for i, domain in enumerate(family.domains):
                if isinstance(domain, values.Integers) and domain.structure == "offsets":
                    yield self.add(several, configuration=chosen, values="zero", focus=i)

    @functools.cached_property
    def _several_blocks(self) -> Recipe:
        """Over two blocks long, in each dimension where that costs little."""
        recipe, size = self.small, 2 * max(self.explorer.blocks[0][1], default=0) + 3
        for tie in reversed(self.family.ties):
            longer = recipe.resized(tie.at(size))
            if self.family.elements(longer.sizes) <= _MOST_ELEMENTS:
                found = self.probe(longer)
                recipe = longer if found.is_clean and not found.costly else recipe
        return recipe

    def _like_the_example(self) -> Steps:
        family = self.family
        for layout in self._strided if family.elements(family.sizes) <= cases.HUGE else ():
            yield self.add(family.original, layout=layout)

    def _first_sizes(self, index: int) -> Steps:
        yield from self._sizes(index, _FIRST_SIZES[: 5 if self.explorer.frugal else None])
        # A sum in half precision takes some hundreds of terms to go wrong.
        is_half = self.family.example.yardstick.epsilon > cases.HALF and bool(self.explorer.blocks)
        least = 1025 * (is_half or (self.family.widens and sums_in_half(self.explorer, "bfloat16")))
        longest = self.small.resized(self.family.ties[index].at(max(least, *self._ran[index])))
        yield self.add(longest, values="positive", dtype=self._low)
        # A sum of equal terms stops growing at 256 of them in bfloat16, and at 2048 in float16.
        if not (self.family.widens and self.add(longest, values="equal", dtype="bfloat16").runs):
            yield self.add(longest, values="equal", dtype="float16")
            if self.family.widens and sums_in_half(self.explorer, "float16"):  # It may overflow.
                yield self.add(longest, values="offset", dtype="float16")

    def _other_sizes(self, index: int) -> Steps:
        given = self.family.ties[index].size(self.family.sizes)
        sizes = {*LADDER, given - 1, given, given + 1} - {-1, *_FIRST_SIZES}
        if self.lab.subject.twin and not self.lab.subject.uses_addresses:
            sizes &= {*_SHORT_LADDER, given - 1, given, given + 1}  # Each call costs more.
        return self._sizes(index, sorted(n for n in sizes if index < 4 or n <= 9 or n % 16 == 1))

    def _sizes(self, index: int, sizes: Any) -> Steps:
        family, tie = self.family, self.family.ties[index]
        given = tie.size(family.sizes)
        floor = given if self._indexes_by_position(tie, given) else 0
        for size in sizes:
            recipe = self.small.resized(tie.at(size))
            if (
                not floor <= size < self._costly[index]
                or family.elements(recipe.sizes) > self._most
            ):
                continue
            unheld = size == 0 and any(n <= given for n in family.counts.values())
            doubt = Doubt.BEYOND if self.lab.subject.reference else Doubt.MUCH
            found = self.add(recipe, doubt=doubt if unheld else Doubt.NONE)
            self._ran[index] += [size] if found.runs else []
            if 0 < size < max(family.counts.values(), default=0) and size <= 2:
                self.add(recipe, fitted=False, doubt=doubt)
            if found.costly and size > given:
                self._costly[index] = size
            yield found

    def _indexes_by_position(self, tie: Tie, given: int) -> bool:
        """Whether the op reads fixed places along the dimension, as with `boxes[:, 3]`."""
        if not 1 < given <= 8:
            return False
        below, above = (self.probe(self.small.resized(tie.at(n))) for n in (given - 1, given + 1))
        return below.trouble == "IndexError" and above.trouble != "IndexError"

    @property
    def _low(self) -> str | None:
        """The dtype in which drift from float64 shows, if the example's is not one."""
        return "float32" if 0 < self.family.example.yardstick.epsilon < cases.DOUBLE else None

    def _dtypes(self) -> list[str]:
        has = {a.dtype.name for a in self.family.example.arrays if cases.is_real(a)}
        inexact = self.family.example.yardstick.epsilon > 0
        # NumPy does not keep bfloat16 through its own arithmetic.
        twin = self.lab.subject.twin
        brain = ["bfloat16"] if twin and twin.target.host.differentiates else []
        return [
            name for name in ("float64", "float32", "float16", *brain) if {name} != has and inexact
        ]

    def _counts(self) -> list[int]:
        """Other lengths for the dynamic inputs, unless something else has to have that length."""
        family = self.family
        lengths = {len(family.example.inputs[i]) for i in family.dynamic}
        lists = [len(v) for v in family.attrs.values() if isinstance(v, list | tuple)]
        ports = (port for i, port in enumerate(family.example.inputs) if i not in family.dynamic)
        lists += [len(a) for port in ports for a in port if a.ndim == 1]
        if len(lengths) != 1 or lengths & set(lists):
            return []
        return sorted({0, 1, 2, 3, max(lengths) + 1, max(lengths) + 3, 9} - lengths)

    def _layouts(self) -> Steps:
        arrays = len(self.family.domains) - self.family.own
        for focus, layout in itertools.product(
            [None, *range(min(arrays, 4) * (arrays > 1))], self._strided
        ):
            yield self.add(self.small, layout=layout, focus=focus)

    def _arguments(self) -> Steps:
        family, small = self.family, self.small
        toggles = [frozenset([i]) for i in family.optional] + [frozenset(family.optional)]
        for toggled in dict.fromkeys(toggles if family.optional else ()):
            yield self.add(self.medium, toggled=toggled)
            yield self.add(small, toggled=toggled, dtype=self._low or "float64")
        for dtype in self._dtypes():
            yield self.add(small, dtype=dtype)
        for count in self._counts():
            yield self.add(small, count=count)
        # Square, where a transposed result still has the right shape.
        for size in (4,) if self.explorer.frugal else (4, 1, 2, 3):
            if len(family.ties) > 1 and self.probe(self.explorer.square(size)).runs:
                yield self.add(self.explorer.square(size))

    def _attribute(self, name: str) -> Steps:
        options = self.explorer.alternatives[name]
        for value in options:
            self._where_it_matters({name: value})
            yield value
        for value in () if self.explorer.frugal else options:
            is_long = self.explorer.blocks and not isinstance(value, float)
            self.add(
                self._several_blocks if is_long else self.explorer.square(4), attrs={name: value}
            )
            yield isinstance(value, float) and self.add(
                self.medium, attrs={name: value}, dtype=self._low
            )

    def _where_it_matters(self, attrs: dict[str, Any]) -> None:
        """Add it on the first kind of data on which it changes the result."""
        for style in ("mixed", "tied", "large", "tiny", "zero"):
            plain = replace(self.medium, values=style, seed=next(self.explorer.seeds))
            varied = replace(plain, attrs=attrs)
            found = self.probe(varied, keep=style == "mixed")
            if not found.is_clean or found.checksum != self.probe(plain).checksum:
                if style != "mixed":
                    self.probe(varied, keep=True)
                return

    def _values(self) -> Steps:
        floats = self.family.floats
        for focus, style in itertools.product(
            [None, *floats[: 3 * (len(floats) > 1)]], values.STYLES
        ):
            self.add(self.medium, values=style, focus=focus)
            if self._low and style in values.EXTREME:
                self.add(self.medium, values=style, focus=focus, dtype=self._low)
            yield style
        if self.family.widens:
            yield self.add(
                self.medium, values="larger", dtype="float16", focus=next(iter(floats), None)
            )
        for style in ("tied", "large"):
            yield self.add(self.small, values=style)

    def _broadcast(self) -> Steps:
        """Give one input a size of 1 where it shares a dimension with others."""
        family, small = self.family, self.small
        shapes = family.shapes(small.sizes)
        shared = []
        for tie in family.ties:
            members = [each for each in tie.members if not isinstance(each, str)]
            aligned = len({axis - len(shapes[i]) for i, axis in members}) == 1
            if aligned and len({i for i, _ in members}) > 1 and self._broadcasts(small, members):
                shared += members
        for i in list(dict.fromkeys(i for i, _ in shared))[:4]:
            mine = [each for each in shared if each[0] == i]
            for ones in dict.fromkeys([*((each,) for each in mine), tuple(mine)]):
                recipe = small.resized(dict.fromkeys(ones, 1))
                if self.probe(recipe).runs or self.lab.subject.uses_addresses:
                    yield self.add(recipe, doubt=Doubt.SOME)

    def _admitted_ones(self) -> Steps:
        """An op that refuses other unequal sizes, but lets a size of 1 pass, means to take it."""
        small, shapes = self.small, self.family.shapes(self.small.sizes)
        for tie in self.family.ties:
            members = [each for each in tie.members if not isinstance(each, str)]
            for i, axis in members[1:]:
                alike = [(j, a) for j, a in members if j and (shapes[j], a) == (shapes[i], axis)]
                for group in [[(i, axis)], *([alike] if alike[1:] and alike[0][0] == i else [])]:
                    other = small.resized(dict.fromkeys(group, small.sizes[i, axis] + 1))
                    if self.probe(other).is_refused_outright:
                        ones = small.resized(dict.fromkeys(group, 1))
                        yield self._add_if_vouched_for(ones)

    def _add_if_vouched_for(self, recipe: Recipe) -> object:
        case = self.family.make(recipe)
        is_valid = case and self.lab.subject.reference and self.lab.run(reference_takes, case)
        return is_valid and self.add(recipe, doubt=Doubt.SOME)

    def _broadcasts(self, small: Recipe, members: list[tuple[int, int]]) -> bool:
        """Its infer rule has to show it, unless the op is elementwise and NumPy does it anyway."""
        subject, given = self.lab.subject, self.family.example.arrays
        shapes = {given[i].shape for i, _ in members}
        if subject.twin and subject.uses_addresses:
            return False  # Its infer rule is only what its first kernel happens to do.
        if (
            not subject.uses_addresses
            and len(shapes) == 1
            and shapes & set(self.explorer.found.output_shapes)
        ):
            return True
        variants = [small, *(small.resized({each: 1}) for each in members[:2])]
        try:
            specs = [self.lab.run(_inferred, self.family.make(recipe)) for recipe in variants]
        except Crash:
            return False
        size = small.sizes[members[0]]
        return all(each == specs[0] for each in specs) and any(size in shape for shape in specs[0])

    def _mix(self) -> object:
        """Several changes at once, for the faults that need more than one."""
        recipe, pick = self.small, self.explorer.pick
        for tie, sizes in zip(self.family.ties, self._ran, strict=True):
            workable = [n for n in sizes if 0 < n <= 9]
            recipe = recipe.resized(tie.at(pick(workable, 1, sizes[0])))
        if self.family.elements(recipe.sizes) > _MOST_ELEMENTS:
            recipe = self.small
        options = self.explorer.alternatives.items()
        choices = {name: pick(([v] for v in each), 0.5) for name, each in options}
        return self.add(
            recipe,
            values=pick(("mixed", "negative", "tied"), 0.6, "usual"),
            dtype=pick(self._dtypes(), 0.3),
            layout=pick(self._strided, 0.3, CONTIGUOUS),
            attrs={name: chosen[0] for name, chosen in choices.items() if chosen},
            toggled=frozenset(i for i in self.family.optional if pick([True], 0.5)),
            count=pick(filter(None, self._counts()), 0.5),
        )


def _inferred(subject: Subject, case: Case | None) -> list[tuple[Any, ...]]:
    try:
        return [spec.shape for spec in subject.infer(case)] if case else []
    except Exception:
        return []
