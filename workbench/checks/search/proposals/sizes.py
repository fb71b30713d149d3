"""Other sizes: along each tie, around a kernel's blocks, and for an `inputs` function."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from workbench.checks.search.case import Case
from workbench.checks.search.domains import Choices, Integers
from workbench.checks.search.edits import (
    Edit,
    Make,
    Plant,
    Refill,
    Resize,
    Tie,
    Tune,
)
from workbench.checks.search.proposals.proposer import MOST_ELEMENTS, Proposer, Steps

COARSE = (1, 0, 2, 33, 130, 1025, 4099)
FINE = (3, 4, 7, 8, 16, 17, 32, 63, 64, 65, 128, 256, 257, 513, 1024)


def ladder(
    p: Proposer, tie: Tie, sizes: Iterable[int], *edits: Edit, then_long: bool = False
) -> Steps:
    given = p.survey.ties[tie]
    named = (n + step for n in p.numbers if type(n) is int and n > 2 for step in (0, 1, -1))
    for size in [*sizes, *sorted({given - 1, given + 1, *named} - {-1})] if then_long else sizes:
        case = p.resized(p.base, tie, size) if size < 200 else None
        if (case := case or p.resized(p.thin(tie), tie, size)) is None:
            continue
        resize = next(each for each in case.of(Resize) if each.tie == tie)
        if not size and _is_indexed(p, tie):
            continue
        yield (outcome := p.attempt(case, *edits, resize))
        p.ran[tie] += [resize.size] if outcome.is_valid else []
        if outcome.reach.work > 2 * p.family.most and size > given:
            p.costly[tie] = min(p.costly[tie], size)
    if then_long and (long := _longest(p, tie)):
        yield from _along(p, long, tie)


def _is_indexed(p: Proposer, tie: Tie) -> bool:
    bounds = (getattr(each, "bounds", ()) for each in p.family.domains.values())
    return any(dims[0] in tie.dims for each in bounds for dims in each) and not p.has_reference


def _longest(p: Proposer, tie: Tie) -> Case | None:
    longest = max(p.ran[tie], default=0)
    return p.thin(tie).plus(Resize(tie, longest)) if longest > 32 else None


def _along(p: Proposer, long: Case, tie: Tie) -> Steps:
    """Try one size of one dimension.

    A long dimension is where sums drift, and where a whole block can be masked.
    """
    halves = [name for name in p.runner.dtypes if name.endswith("16")]
    casts = [[p.cast(name)] for name in halves[::-1] if p.reals] or [[]]
    yield p.attempt(long, *casts[0], Refill((), "equal"))
    yield p.attempt(long, *casts[-1], Refill((), "positive"))
    for label in p.of_kind(Integers):  # One of several segments has nearly all of it.
        if any(dims[0] in tie.dims for dims in p.family.domains[label].bounds):  # type: ignore[union-attr]
            yield p.attempt(p.several(33), Resize(tie, 260 * tie.unit), Refill((label,), "zero"))
    along = [label for label, axis in tie.dims if label in p.family.domains]
    for label in [k for k in along if k in p.floats][:2]:
        yield p.attempt(long, Refill((label,), "spiked"))
        if casts[-1] and p.survey.is_bare:
            yield p.attempt(long, *casts[-1], Refill((label,), "offset"))
    rows = (k for k, axis in tie.dims if k in along and axis == len(p.example.tensors[k].shape) - 1)
    for label in rows if p.has_reference or p.subject.kernels[1:] else ():
        domain = p.family.domains[label]
        values = (
            {*domain.sample}
            if isinstance(domain, Choices)
            else [-math.inf] * (label in p.floats[:2])
        )
        yield from p.each((Plant(label, v, "the start of each row") for v in sorted(values)), long)


def around_blocks(p: Proposer, tie: Tie, *edits: Edit, blocks: Iterable[int] = ()) -> Steps:
    near = (
        n
        for b in blocks or p.reach.blocks
        if b > 1
        for n in (b, b + 1, b // 2, b + b // 2, 2 * b + 3)
    )
    return ladder(p, tie, sorted({*near} - {*p.ran[tie]} if not edits else {*near}), *edits)


def together(p: Proposer) -> Steps:
    """Try squares, where a transposed result has the right shape, and grids of several tiles."""
    for size in (4, 1, 2) if len(p.ran) > 1 else ():
        yield p.attempt(p.several(size))
    if block := min(max(p.reach.blocks, default=0), 128):
        yield p.attempt(many := p.several(block + 3))
        yield p.attempt(many, Refill((), "zero" if p.of_kind(Integers) else "tied"))
        for label in p.of_kind(Integers):
            yield p.attempt(many, Refill((label,), "zero"))
        # Tiles are often taken in groups of eight.
        for down, across in list(itertools.permutations(p.ran, 2))[:6]:
            case = p.thin(down).plus(Resize(across, -(-2 * block // across.unit) * across.unit))
            if tall := p.resized(case, down, 9 * block):
                yield p.attempt(tall)


def configurations(p: Proposer) -> Steps:
    for index, words in list(enumerate(p.reach.configurations))[1:]:
        yield (outcome := p.on_base(tune := Tune(index, words)))
        if blocks := outcome.reach.blocks - p.reach.blocks:
            sizes = [max(blocks) + 1, 2 * max(blocks) + 3]
            for tie in p.ran:
                yield from ladder(p, tie, sizes, tune)


def parameter(p: Proposer, parameter: tuple[str, Any]) -> Steps:
    name, default = parameter
    if not isinstance(default, int):
        yield from p.each(Make(name, i) for i in range(1, len(default), -(-len(default) // 64)))
        return
    near = (n for b in p.reach.blocks for n in (b, b + 1, 2 * b + 3))
    for size in sorted({*COARSE, *FINE, *near, default + 1} - {0, default}):
        yield (outcome := p.on_base(Make(name, size)))
        elements = sum(math.prod(shape) for shape, _ in outcome.tensors.values())
        if size > default and (
            not outcome.is_valid
            or outcome.reach.work > 2 * p.family.most
            or elements > 4 * max(MOST_ELEMENTS, p.example.elements)
        ):
            return
