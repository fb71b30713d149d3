"""The edits that are worth trying on an example, one at a time and then together.

Each method is a generator that tries a case for each step, so that the methods can take turns.
"""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.checks.findings import Outcome
from workbench.checks.search.domains import EXTREME, STYLES, Choices, Dim, Floats, Integers
from workbench.checks.search.edits import (
    Alias,
    Case,
    Cast,
    Count,
    Edit,
    Give,
    Make,
    Member,
    Plant,
    Push,
    Rank,
    Refill,
    Resize,
    Restride,
    Set,
    Tie,
    Tune,
)
from workbench.checks.search.survey import Survey
from workbench.libraries.nesting import Node, Slot
from workbench.runtime.examples import choices_of

Steps = Iterator[object]
_COARSE = (1, 0, 2, 33, 130, 1025, 4099)
_FINE = (3, 4, 7, 8, 16, 17, 32, 64, 65, 128, 256, 257, 513, 1024)
#: The most elements of a generated case, unless something points to a larger one.
_MOST_ELEMENTS = 40_000


class Proposals:
    def __init__(self, survey: Survey, attempt: Callable[..., Outcome]) -> None:
        """`attempt(case, *edits)` tries the case with those edits, and keeps what it shows."""
        self._survey, self._attempt, self._base = survey, attempt, survey.base
        self._example, self._family, self._subject = survey.example, survey.family, survey.subject
        self._runner, self._reach = survey.subject.runner, survey.first.reach
        self._numbers = [n for n in self._reach.constants.get("", ()) if math.isfinite(n)][:12]
        self._inputs = [k for k, t in self._example.tensors.items() if t.role in ("input", "field")]
        self._floats = self._of_kind(Floats)
        self._reals = [label for label, each in self._example.tensors.items() if each.is_real]
        #: By tie, the sizes that were valid, and the least at which a case cost too much.
        self.ran: dict[Tie, list[int]] = {tie: [] for tie in survey.ties}
        self._costly = dict.fromkeys(survey.ties, math.inf)
        #: Whether a reference can speak for cases that are unlike the example, and is obeyed in them.
        self._is_far = self._family.has_reference
        self._is_free = self._is_far and not survey.is_bare

    def _of_kind(self, kind: type) -> list[str]:
        return [label for label, each in self._family.domains.items() if isinstance(each, kind)]

    def _try(self, *edits: Edit) -> Outcome:
        return self._attempt(self._base, *edits)

    def _each(self, edits: Iterable[Edit], case: Case | None = None) -> Steps:
        return (self._attempt(self._base if case is None else case, each) for each in edits)

    def first(self) -> list[Steps]:
        common = [self._values(), self._layouts(), self._configurations()]
        if self._family.index is None:
            return [*map(self._parameter, choices_of("", self._subject.make).items()), *common]
        scalars = [self._scalar(*pair) for pair in self._example.constants.items()]
        sizes = [self._sizes(tie, _COARSE, then_long=True) for tie in self.ran]
        integers = list(map(self._integers, self._of_kind(Integers)[:6]))
        others = [
            self._dtypes(),
            self._arguments(),
            self._ranks(),
            self._broadcasts(),
            self._planted(),
        ]
        return [*sizes, *scalars, *common, *others, *integers, *map(self._around_blocks, self.ran)]

    def later(self) -> list[Steps]:
        ladders = (
            []
            if self._reach.blocks or self._runner.compiles
            else [self._sizes(t, _FINE) for t in self.ran]
        )
        return [self._shapes(), self._values_of_each(), *ladders]

    # Sizes

    def resized(self, case: Case, tie: Tie, size: int) -> Case | None:
        """Return the case at the next size that the tie takes, unless that costs too much."""
        size = -(-size // tie.unit) * tie.unit if size > 1 else size
        case = case.plus(Resize(tie, size))
        most = max(_MOST_ELEMENTS, 2 * self._survey.elements(self._base))
        fits = tie.least <= size < self._costly[tie] and self._survey.elements(case) <= most
        return case if fits else None

    def thin(self, tie: Tie) -> Case:
        """Return the base with its other sizes as small as they are known to work at."""
        others = (
            Resize(t, 2 * t.unit) for t, ran in self.ran.items() if t != tie and 2 * t.unit in ran
        )
        return self._base.plus(
            *(
                each
                for each in others
                if each.size < each.tie.size_in(self._survey.sizes(self._base))
            )
        )

    def _sizes(
        self, tie: Tie, sizes: Iterable[int], *edits: Edit, then_long: bool = False
    ) -> Steps:
        given = self._survey.ties[tie]
        named = (n + step for n in self._numbers if type(n) is int and n > 2 for step in (0, 1, -1))
        for size in (
            [*sizes, *sorted({given - 1, given + 1, *named} - {-1})] if then_long else sizes
        ):
            case = self.resized(self._base, tie, size) if size < 200 else None
            if (case := case or self.resized(self.thin(tie), tie, size)) is None:
                continue
            resize = next(each for each in case.of(Resize) if each.tie == tie)
            if not size and self._is_indexed(tie):
                continue
            yield (outcome := self._attempt(case, *edits, resize))
            self.ran[tie] += [resize.size] if outcome.is_valid else []
            if outcome.reach.work > 2 * self._family.most and size > given:
                self._costly[tie] = min(self._costly[tie], size)
        if then_long and (long := self.long(tie)):
            yield from self._along(long, tie)

    def _is_indexed(self, tie: Tie) -> bool:
        bounds = (getattr(each, "bounds", ()) for each in self._family.domains.values())
        return any(dims[0] in tie.dims for each in bounds for dims in each) and not self._is_far

    def long(self, tie: Tie) -> Case | None:
        longest = max(self.ran[tie], default=0)
        return self.thin(tie).plus(Resize(tie, longest)) if longest > 32 else None

    def _along(self, long: Case, tie: Tie) -> Steps:
        """A long dimension is where sums drift, and where a whole block can be masked."""
        halves = [name for name in self._runner.dtypes if name.endswith("16")]
        casts = [[self._cast(name)] for name in halves[::-1] if self._reals] or [[]]
        yield self._attempt(long, *casts[0], Refill((), "equal"))
        yield self._attempt(long, *casts[-1], Refill((), "positive"))
        for label in self._of_kind(Integers):  # One of several segments has nearly all of it.
            if any(dims[0] in tie.dims for dims in self._family.domains[label].bounds):  # type: ignore[union-attr]
                yield self._attempt(
                    self.several(33), Resize(tie, 260 * tie.unit), Refill((label,), "zero")
                )
        along = [label for label, axis in tie.dims if label in self._family.domains]
        for label in [k for k in along if k in self._floats][:2]:
            yield self._attempt(long, Refill((label,), "spiked"))
            if casts[-1] and self._survey.is_bare:
                yield self._attempt(long, *casts[-1], Refill((label,), "offset"))
        rows = (
            k
            for k, axis in tie.dims
            if k in along and axis == len(self._example.tensors[k].shape) - 1
        )
        for label in rows if self._is_far or self._subject.kernels[1:] else ():
            domain = self._family.domains[label]
            values = (
                {*domain.sample}
                if isinstance(domain, Choices)
                else [-math.inf] * (label in self._floats[:2])
            )
            yield from self._each(
                (Plant(label, v, "the start of each row") for v in sorted(values)), long
            )

    def _around_blocks(self, tie: Tie, *edits: Edit, blocks: Iterable[int] = ()) -> Steps:
        near = (
            n
            for b in blocks or self._reach.blocks
            if b > 1
            for n in (b, b + 1, b // 2, b + b // 2, 2 * b + 3)
        )
        return self._sizes(
            tie, sorted({*near} - {*self.ran[tie]} if not edits else {*near}), *edits
        )

    def several(self, size: int) -> Case:
        """Return the base with as many ties at about that size as is cheap."""
        case = self._base
        for index, tie in enumerate(reversed(self.ran)):
            longer = self.resized(case, tie, size + index * (size > 4))
            outcome = longer and self._survey.probe(longer)
            if (
                longer
                and outcome
                and outcome.is_valid
                and outcome.reach.work < self._family.most / 4
            ):
                case = longer
        return case

    def _shapes(self) -> Steps:
        """Squares, where a transposed result has the right shape, and grids of several tiles."""
        for size in (4, 1, 2) if len(self.ran) > 1 else ():
            yield self._attempt(self.several(size))
        if block := min(max(self._reach.blocks, default=0), 128):
            yield self._attempt(many := self.several(block + 3))
            yield self._attempt(many, Refill((), "zero" if self._of_kind(Integers) else "tied"))
            for label in self._of_kind(Integers):
                yield self._attempt(many, Refill((label,), "zero"))
            # Tiles are often taken in groups of eight.
            for down, across in list(itertools.permutations(self.ran, 2))[:6]:
                case = self.thin(down).plus(
                    Resize(across, -(-2 * block // across.unit) * across.unit)
                )
                if case := self.resized(case, down, 9 * block):
                    yield self._attempt(case)

    def _configurations(self) -> Steps:
        for index, words in list(enumerate(self._reach.configurations))[1:]:
            yield (outcome := self._try(tune := Tune(index, words)))
            if blocks := outcome.reach.blocks - self._reach.blocks:
                sizes = [max(blocks) + 1, 2 * max(blocks) + 3]
                for tie in self.ran:
                    yield from self._sizes(tie, sizes, tune)

    def _parameter(self, parameter: tuple[str, Any]) -> Steps:
        name, default = parameter
        if not isinstance(default, int):
            yield from self._each(
                Make(name, i) for i in range(1, len(default), -(-len(default) // 64))
            )
            return
        near = (n for b in self._reach.blocks for n in (b, b + 1, 2 * b + 3))
        for size in sorted({*_COARSE, *_FINE, *near, default + 1} - {0, default}):
            yield (outcome := self._try(Make(name, size)))
            elements = sum(math.prod(shape) for shape, _ in outcome.tensors.values())
            if size > default and (
                not outcome.is_valid
                or outcome.reach.work > 2 * self._family.most
                or elements > 4 * max(_MOST_ELEMENTS, self._example.elements)
            ):
                return

    # Forms

    def _layouts(self) -> Steps:
        focuses = [(), *((label,) for label in self._inputs[:4] if self._inputs[1:])]
        for labels, layout in itertools.product(
            focuses, self._runner.layouts if self._inputs else ()
        ):
            if layout != "zero-stride" or not self._runner.writable(self._example) & {
                *self._inputs
            }:
                yield self._try(Restride(labels, layout))

    def _cast(self, dtype: str) -> Cast:
        floats, first = self._reals, self._example.tensors[self._reals[0]].dtype
        # An input that is wider than the first on purpose stays so.
        kept = [k for k in floats if self._example.tensors[k].dtype == first or dtype == "float64"]
        return Cast(tuple(kept), dtype)

    def _dtypes(self) -> Steps:
        floats = self._reals
        for dtype in self._runner.dtypes if floats else ():
            # Few Triton kernels are written for float64.
            if dtype != self._example.tensors[floats[0]].dtype.name and not (
                dtype == "float64" and self._reach.launches
            ):
                yield self._try(self._cast(dtype))
                if dtype == "float16" and (self._is_far or self._survey.is_bare):
                    yield self._try(self._cast(dtype), Refill(tuple(floats[:1]), "larger"))
        for half in ("float16", "bfloat16") if floats and self._is_far else ():
            if half not in self._runner.dtypes:
                yield self._try(Cast(tuple(floats), half, is_guess=True))
            if floats[1:]:
                yield self._try(
                    Cast(tuple(floats[1:]), "float32", is_guess=True),
                    Cast(tuple(floats[:1]), half, is_guess=True),
                )

    def _arguments(self) -> Steps:
        example, runner = self._example, self._runner
        held = [name for name, each in example.arguments.items() if type(each) is Slot]
        yield from self._each(Set(name, None) for name in held if runner.is_optional(name))
        lists = {
            name: len(each.parts)
            for name, each in example.arguments.items()
            if type(each) is Node
            and each.kind is list
            and each.parts
            and all(type(p) is Slot for p in each.parts.values())
        }
        others = [len(v) for v in example.constants.values() if isinstance(v, list | tuple)]
        others += [
            t.shape[0] for k, t in example.tensors.items() if k in held and len(t.shape) == 1
        ]
        if len(lengths := {*lists.values()}) == 1 and not lengths & {*others}:
            counts = sorted({1, 2, 3, max(lengths) + 1, 9} - lengths)
            yield from self._each(Count(tuple(lists), n, is_risky=True) for n in counts)
        writable = runner.writable(example)
        for a, b in list(itertools.combinations([k for k in self._floats if k in held], 2))[:3]:
            if example.tensors[a].shape == example.tensors[b].shape and not {a, b} & writable:
                same = self._family.domains[a], self._family.domains[b]
                if len({(d.low, d.high, d.structure) for d in same if isinstance(d, Floats)}) == 1:
                    yield self._try(Alias(b, a))

    def _likely_shapes(self) -> list[tuple[Dim | None, ...]]:
        """Return shapes for an absent tensor, in terms of the dimensions of the others."""
        tensors = [(k, len(t.shape)) for k, t in self._example.tensors.items() if t.shape][:3]
        whole = [tuple((label, axis) for axis in range(rank)) for label, rank in tensors]
        shapes: list[Any] = [
            part for dims in whole for part in (dims[-1:], dims, dims[:1], dims[1:2])
        ]
        sizes = self._survey.sizes(self._base)
        by_size = {sizes[dim]: dim for dims in reversed(whole) for dim in dims}
        shapes += [
            tuple(by_size[n] for n in s)
            for s in self._survey.probe(self._base).shapes[:1]
            if {*s} <= {*by_size}
        ]
        shapes += [(a[-2], b[-2]) for a, b in itertools.pairwise(whole) if a[1:] and b[1:]]
        shapes += [(*whole[0][:-1], None), (whole[0][-1], None)] if whole else []
        return list(
            {
                tuple(sizes.get(d, 1) for d in each): each
                for each in reversed([*filter(None, shapes), ()])
            }.values()
        )[::-1]

    def _absent(self, name: str) -> Steps:
        """Guess what an argument that is None stands for. The op and any reference have to take it."""
        runner, rank = self._runner, self._survey.rank
        is_heard = self._is_far and name not in runner.ignored(self._example)
        guesses: list[Edit] = []
        if runner.may_be_tensor(name) and (is_heard or runner.is_optional(name, surely=True)):
            shapes = self._likely_shapes() if self._example.tensors else []
            guesses += [
                Give(name, like, mask, is_guess=True)
                for mask in (False, True)[: 1 + is_heard]
                for like in shapes
            ]
        lengths = [n for n in dict.fromkeys([rank - 2, 2 * (rank - 2), rank, 2 * rank]) if n > 0]
        lists = [
            each for n in lengths for each in ([2] * n, [0, 1] * n if 2 * n in lengths else [1] * n)
        ]
        constants = [
            0.7,
            2,
            *range(-rank, rank),
            *self._reach.constants.get(name, ()),
            *([[0], [-1], [-1, 0], *lists] * self._is_free),
        ]
        is_typed = not runner.may_be_tensor(name)
        guesses += [
            Set(name, v, is_guess=True)
            for v in constants
            if (is_heard or is_typed) and runner.accepts(name, v)
        ]
        usual, taken = self._survey.digest(), list[Edit]()
        for guess in dict.fromkeys(guesses):
            # A bare kernel is written for one form of it, and so is an op with no reference.
            if taken and not self._is_free and (type(guess) is Give or type(taken[0]) is Give):
                return
            probed = self._survey.probe(self._base.plus(guess))
            if (
                probed.is_valid
                and probed.digest != usual
                and (self._is_free or probed.is_clean or (type(guess) is Set and is_typed))
            ):
                yield (outcome := self._try(guess))
                taken += [guess] if outcome.is_valid else []

    def _ranks(self) -> Steps:
        """Only where the reference treats the new dimension as it treats the others."""
        survey, rank, tensors = self._survey, self._survey.rank, self._example.tensors
        if not (self._is_far and self._inputs):
            return
        first = self._inputs[0]
        rows = next((tie.dims for tie in self.ran if (first, 0) in tie.dims), [])
        batched = tuple(k for k in self._inputs if k == first or (k, 0) in rows)
        widest = tuple(k for k in self._inputs if len(tensors[k].shape) == rank)
        size = next(n for n in itertools.count(2) if n not in survey.sizes(self._base).values())
        edits = []
        for labels in dict.fromkeys([batched, widest, *([(first,)] if self._is_free else [])]):
            edits += [Rank(labels, True, (size,)), Rank(labels, True, (1, size))]
            edits += [Rank(labels, True, (), n) for n in dict.fromkeys([1, rank]) if rank]
        edits += [Rank(widest, False, (4,)), Rank(widest, False, (), 1)] if rank > 2 else []
        probes = {
            e: survey.probe(self._base.plus(_as_guess(e)))
            for e in edits
            if self._keeps_its_meaning(e)
        }
        # An op that works at no other rank has a fixed one, and may raise at others as it likes.
        is_general = any(each.is_clean for edit, each in probes.items() if edit.added != (1, size))
        for edit, outcome in probes.items():
            is_strict = is_general and not edit.dropped and not survey.is_bare
            if outcome.refuser != "reference" and self._follows(edit, outcome):
                yield self._try(edit if is_strict and outcome.is_accident else _as_guess(edit))

    def _follows(self, edit: Rank, outcome: Outcome) -> bool:
        """True if the reference's results gain or lose dimensions at the end that its inputs do."""
        before, step = self._survey.probe(self._base).shapes, len(edit.added) - edit.dropped
        return bool(self._survey.axes or self._survey.is_guarded) or all(
            not new
            or (
                len(new) == len(old) + step
                and (not edit.is_leading or new[: len(edit.added)] == edit.added)
            )
            for old, new in zip(before, outcome.shapes, strict=False)
        )

    def _keeps_its_meaning(self, edit: Rank) -> bool:
        """True if at size 1, the dimension makes no difference to the reference."""
        survey = self._survey
        if survey.axes or survey.is_guarded:
            return True
        if edit.added:
            thin = Rank(edit.labels, edit.is_leading, (1,) * len(edit.added), is_guess=True)
            return survey.expected(thin) == survey.expected(
                Rank(edit.labels, True, (), is_guess=True)
            )
        rank = survey.rank
        axes = range(edit.dropped) if edit.is_leading else [rank - 1]
        dims = [
            (k, axis)
            for k in edit.labels
            for axis in axes
            if axis < len(self._example.tensors[k].shape)
        ]
        ones = Resize(Tie.of(dims), 1, is_guess=True)
        return survey.expected(ones, _as_guess(edit)) == survey.expected(
            ones, Rank(edit.labels, True, (), is_guess=True)
        )

    def _broadcasts(self) -> Steps:
        """Give one input a size of 1 where it shares a dimension with others, or the reverse."""
        survey, tensors = self._survey, self._example.tensors
        shared = [
            dim
            for tie in self.ran
            if len({k for k, _ in tie.dims if k in tensors}) > 1
            for dim in tie.dims
            if dim[0] in self._inputs
        ]
        sizes, shapes = survey.sizes(self._base), {t.shape for t in tensors.values()}
        is_elementwise = (
            len(shapes) == 1 and shapes <= {*survey.first.shapes} and not survey.is_bare
        )
        for label in list(dict.fromkeys(label for label, _ in shared))[:4]:
            mine = [dim for dim in shared if dim[0] == label]
            for dims in dict.fromkeys([*((dim,) for dim in mine), tuple(mine)]):
                tie = Tie.of(dims)
                # An op that refuses other unequal sizes, but lets a size of 1 pass, means to take it.
                is_meant = (
                    self._is_far
                    and survey.is_bare
                    and survey.declines(Resize(tie, sizes[dims[0]] + 1))
                )
                if self._is_free or is_elementwise or is_meant:
                    yield self._try(Resize(tie, 1, is_guess=not is_elementwise or self._is_far))
        scalars = [
            k
            for k in self._inputs[1:]
            if tensors[k].values.size == 1 and k in self._example.arguments
        ]
        for axis in range(survey.rank) if self._is_free and scalars else ():
            per_channel = [Give(k, ((self._inputs[0], axis),), is_guess=True) for k in scalars]
            yield self._try(*per_channel)
            yield from self._each(per_channel if scalars[1:] else ())

    # Values

    def _values(self) -> Steps:
        for style in STYLES if self._family.domains else ():
            yield self._attempt(self._roomy, Refill((), style))

    @functools.cached_property
    def _roomy(self) -> Case:
        """The base with enough elements for rare values to show in."""
        case = self._base
        for tie in reversed(self.ran):
            if 0 < (elements := self._survey.elements(case)) < 48:
                size = tie.size_in(self._survey.sizes(case)) * min(8, -(-48 // elements))
                longer = self.resized(case, tie, size)
                case = longer if longer and self._survey.probe(longer).is_clean else case
        return case

    def _values_of_each(self) -> Steps:
        floats = self._floats[:3]
        for style, label in itertools.product(STYLES, floats if floats[1:] else ()):
            if style not in ("mixed", "positive", "equal"):
                yield self._attempt(self._roomy, Refill((label,), style))
        for a, b in itertools.combinations(
            floats, 2
        ):  # So that all their products are very negative.
            yield self._try(Refill((a,), "positive"), Refill((b,), "very negative"))
        if (
            0 < self._family.scales.epsilon < 1e-8
            and self._reals
            and self._family.index is not None
        ):
            yield from (
                self._attempt(self._roomy, self._cast("float32"), Refill((), style))
                for style in EXTREME
            )

    def _planted(self) -> Steps:
        """Data with the very numbers that the code tests for, and with NaN and infinities."""
        limits = [
            v for v in self._example.constants.values() if type(v) is float and v * 1024 % 1 == 0
        ]
        for label in self._floats[:2]:
            domain = self._family.domains[label]
            assert isinstance(domain, Floats)
            inside = (n for n in [*limits, *self._numbers] if domain.low < n < domain.high and n)
            if not domain.structure:
                yield from self._each(Plant(label, n) for n in list(dict.fromkeys(inside))[:4])
        for label in self._floats[:3] if self._is_far or self._subject.kernels[1:] else ():
            patterns = [
                (-math.inf, "some"),
                (-math.inf, "the start of each row"),
                (math.nan, "one"),
                (math.inf, "one"),
            ]
            if not self._family.domains[label].structure:
                yield from self._each(Plant(label, *each, is_guess=True) for each in patterns)
        for label in self._of_kind(Choices)[:3]:
            domain = self._family.domains[label]
            assert isinstance(domain, Choices)
            patterns = itertools.product(
                sorted({*domain.sample}), ("a row", "all") if not domain.structure else ()
            )
            yield from self._each(Plant(label, *each) for each in patterns)

    def _integers(self, label: str) -> Steps:
        domain, tensor = self._family.domains[label], self._example.tensors[label]
        assert isinstance(domain, Integers)
        yield from self._each(Refill((label,), style) for style in ("equal", "zero", "tied"))
        if domain.is_sorted or domain.structure in ("offsets", "parts", "permutation"):
            return
        arguments = [v for v in self._example.constants.values() if type(v) is int and v < 0]
        named = [
            n for n in [*arguments, *self._numbers] if type(n) is int and (n < 0 or self._is_far)
        ]
        # If two negative values give the same result, they mark padding.
        is_padding = (
            self._is_far
            and self._survey.expected(Plant(label, -1))
            == self._survey.expected(Plant(label, -2))
            is not None
        )
        is_place = domain.role == "index" or bool(domain.bounds)
        room = domain.room(self._survey.sizes(self._base)) or 0
        for value in dict.fromkeys(
            [*(n for n in named if n < 0 or not is_place)][:4]
            + [-1] * (is_padding and 0 in self._numbers)
            + [0] * self._is_far
        ):
            for where in ("some", "all")[: 1 + (self._is_far and domain.structure != "distinct")]:
                yield self._try(
                    Plant(
                        label,
                        value,
                        "one" if domain.structure and value >= 0 else where,
                        is_risky=True,
                    )
                )
        if not self._is_far:
            return
        like = tuple(
            k for k in self._of_kind(Integers) if self._example.tensors[k].dtype == tensor.dtype
        )
        if domain.role == "index" and self._is_free and not is_padding and not domain.structure:
            yield self._try(Push((label,), -room - 1, room))
        if domain.role == "index":
            yield from self._larger_counts(domain)
        is_data = domain.role == "data"
        for most in (9, 100, 3000, 60_000, 2**20) if is_data else ():
            yield (outcome := self._try(Push((label,), -most if most == 9 else 0, most)))
            if most > 9 and (
                not outcome.is_valid
                or outcome.shapes != self._survey.probe(self._base).shapes
                or outcome.reach.work > self._family.most
            ):
                is_data = False
                break
        for dtype in dict.fromkeys(
            [tensor.dtype.name, "int32", "int64", *(["int8", "uint8", "int16", "uint64"] * is_data)]
        ):
            cast = [Cast(like if is_data else (label,), dtype, is_guess=True)] * (
                dtype != tensor.dtype.name
            )
            yield cast and self._try(*cast)
            ends = (
                [(None, 0), (0, None), *([(2**53, 2**54)] * dtype.endswith("64"))]
                if is_data
                else []
            )
            yield from (self._try(*cast, Push((label,), *each)) for each in ends)
            yield from (
                self._try(*cast, Push(like, *each))
                for each in ends
                if like[1:] and like[0] == label
            )

    def _larger_counts(self, domain: Integers) -> Steps:
        """As of experts or nodes, with ids past 8 bits, and products of ids past 32."""
        for name, place in (dims[0] for dims in domain.bounds):
            if place == -1 and not any((name, place) in tie.dims for tie in self.ran):
                for count in (200, 3000, 100_000):
                    yield (outcome := self._try(Set(name, count)))
                    if not outcome.is_valid or outcome.reach.work > self._family.most / 8:
                        break

    # Constants

    def _scalar(self, name: str, value: Any) -> Steps:
        example, runner = self._example, self._runner
        is_tied = any(dim[0] == name for tie in self.ran for dim in tie.dims)
        # A library's own function has options that are meant to give unusual results.
        if is_tied or (name in example.defaulted and not self._reach.has_own_code):
            return
        if value is None:
            yield from self._absent(name)
            return
        options = [Set(name, each) for each in [*runner.choices(name), *self._named(name, value)]]
        options += self._others(name, value)
        for edit in reversed({repr(each.value): each for each in reversed(options)}.values()):
            if repr(edit.value) != repr(value) and (
                type(edit.value) is Member or runner.accepts(name, edit.value)
            ):
                yield from self._where_it_matters(edit)

    def _named(self, name: str, value: Any) -> list[Any]:
        """Return the values that the code compares it with, and its default."""
        compared = self._reach.constants.get(name, ())
        same = [
            type(value)(v)
            for v in compared
            if type(v) is type(value) or (type(value) is float and type(v) is int)
        ]
        default = self._runner.default(name)
        is_plain = default is None or isinstance(default, int | float | str)
        return [v for v in same if isinstance(v, str) or self._is_far or v > 0][:16] + [default] * (
            is_plain and not isinstance(default, enum.Enum)
        )

    def _others(self, name: str, value: Any) -> list[Set]:
        rank, near, far = self._survey.rank, list[Any](), list[Any]()
        if isinstance(value, bool):
            return [Set(name, not value)]
        if isinstance(value, enum.Enum):
            return [Set(name, Member(each.name)) for each in type(value) if each is not value]
        if name in self._survey.axes:
            axes: list[Any] = list(range(-rank, rank))
            guesses: list[Any] = [None, rank, -rank - 1]
            if not isinstance(value, int):
                axes = [
                    type(value)(p)
                    for p in itertools.islice(
                        itertools.permutations(axes, len(value)), 0, None, len(value)
                    )
                ][:12]
                guesses = [None, *map(type(value), ([0], [-1], [-1, 0], range(rank)))]
            return [
                *(Set(name, v, is_risky=True) for v in axes),
                *(Set(name, v, is_guess=True) for v in guesses if self._is_free),
            ]
        if type(value) is int:
            near = (
                [n for n in (value + 1, value - 1, 2 * value, 1, 3) if n > 0]
                if value > 0
                else [1, 2]
                if not value
                else [0, 1]
            )
            far = [0, value + 7, -1, -2, -value - 7, 101]
        elif type(value) is float and math.isfinite(value):
            near = (
                [0.3, 0.1, 0.75]
                if 0 <= value < 1
                else [1.7 * value, 3 * value, 0.6 * value][: 3 - (1 < value < 2)]
            )
            far = [0.0, 1.0, -1.5]
        elif isinstance(value, list | tuple) and value and all(type(v) is int for v in value):
            changes = [(i, new) for i, old in enumerate(value) for new in (old + 1, 0, 1, 3, -1)]
            lists = [type(value)([*value[:i], new, *value[i + 1 :]]) for i, new in changes]
            near, far = lists[::5], [*lists, type(value)(v + 1 for v in value)]
        elif isinstance(value, np.dtype | type) and value in (np.float32, np.float64):
            near = [np.dtype(np.float32), np.dtype(np.float64)]
        is_signed = self._is_free and (self._survey.is_guarded or self._is_signed(name, value))
        far = [v for v in far if self._is_free and (is_signed or np.min(v) >= 0)]
        return [Set(name, v, is_risky=True) for v in near] + [
            Set(name, v, is_risky=True, is_guess=not self._survey.is_guarded) for v in far
        ]

    def _is_signed(self, name: str, value: Any) -> bool:
        """True if the example, its default or a test in the code has it at 0 or below."""
        default = self._runner.default(name)
        known = [
            *np.ravel(value),
            *self._reach.constants.get(name, ()),
            *([default] if isinstance(default, int | float) else []),
        ]
        return any(isinstance(each, int | float | np.number) and each <= 0 for each in known)

    def _where_it_matters(self, edit: Set) -> Steps:
        """Try it on the first kind of data on which it changes the result, and on several blocks."""
        survey = self._survey
        yield (outcome := self._try(mixed := Refill((), "mixed"), edit))
        if (
            outcome.is_clean
            and outcome.digest == survey.digest(mixed)
            and not self._runner.compiles
        ):
            styles = (Refill((), style) for style in ("tied", "large", "tiny", "zero"))
            if style := next(
                (s for s in styles if survey.digest(s, edit) != survey.digest(s)), None
            ):
                yield self._try(style, edit)
        if outcome.is_valid and self._reach.blocks and not isinstance(edit.value, float):
            yield self._attempt(self.several(min(2 * max(self._reach.blocks), 64) + 3), edit)


def _as_guess(edit: Rank) -> Rank:
    return replace(edit, is_guess=True)
