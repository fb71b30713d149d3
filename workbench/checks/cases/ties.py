"""Finding out by trial which of an example's dimensions must change together."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from workbench.checks.cases.family import Dimension, Family, Sizes, Tie

_MOST_TRIALS = 48


def find_ties(
    family: Family, base: Sizes, runs: Callable[[Sizes], bool], refuses: Callable[[Sizes], bool]
) -> list[Tie]:
    """Fixed dimensions are left out.

    `runs` says whether the op takes `base` with some sizes changed, and `refuses` whether it tests
    for those sizes itself.
    """
    ties, stuck = [], []
    for size in dict.fromkeys(base.values()):
        group = [each for each in base if base[each] == size]
        # Another size, which is a multiple of this one and unlike all that are there.
        other = next(n for n in itertools.count(2 * size or 3, size or 1) if n not in base.values())

        def free(dimensions: Sequence[Dimension], other: int = other) -> bool:
            return runs(dict.fromkeys(dimensions, other))

        is_free = free(group)
        for part in itertools.islice(_parts(family, group), _MOST_TRIALS):
            rest = [each for each in group if each not in part]
            if not (rest and set(part) <= set(group) and free(part)):
                continue
            # A kernel that reads only as much as one side has would take just one of these.
            if not is_free or free(rest) or refuses(dict.fromkeys(rest, other)):
                ties.append(Tie(dict.fromkeys(part, (1, 0))))
                group = rest
        if is_free:
            ties.append(Tie(dict.fromkeys(group, (1, 0))))
        elif size:
            stuck.append(group)
    return ties + _related(stuck, base, runs)


def _parts(family: Family, group: list[Dimension]) -> Iterator[tuple[Dimension, ...]]:
    """Likely subsets, smallest first."""
    arrays = family.example.arrays
    by_axis: dict[int, list[Dimension]] = {}
    for each in group:
        if not isinstance(each, str):
            by_axis.setdefault(each[1] - arrays[each[0]].ndim, []).append(each)
    sizes = (1, 2, 3) if len(group) <= 6 else (1,)
    parts = [part for n in sizes for part in itertools.combinations(group, n)]
    yield from sorted(dict.fromkeys([*parts, *map(tuple, by_axis.values())]), key=len)


def _related(stuck: list[list[Dimension]], base: Sizes, runs: Callable[[Sizes], bool]) -> list[Tie]:
    """Groups that cannot change alone, but can in proportion, or at a fixed distance."""
    ties: list[Tie] = []
    trials = [*itertools.combinations(stuck, 2)][:_MOST_TRIALS] + (
        [tuple(stuck)] if len(stuck) > 2 else []
    )
    for groups in trials:
        members = [each for group in groups for each in group]
        if any(each in tie.members for tie in ties for each in members):
            continue
        sizes = [base[each] for each in members]
        unit, least = math.gcd(*sizes), min(sizes)
        for tie in (
            Tie({each: (base[each] // unit, 0) for each in members}),
            Tie({each: (1, base[each] - least) for each in members}),
        ):
            if runs(tie.at(2 * tie.size(base))):
                ties.append(tie)
                break
    return ties
