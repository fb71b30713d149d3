"""Making a failing case as plain and as small as it can be while it still fails."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.checks.case import CONTIGUOUS
from workbench.checks.cases.explorer import Trial
from workbench.checks.cases.family import Recipe, Tie
from workbench.checks.cases.variations import LADDER

_DRAWS = 3


def shrink(trial: Trial, fails: Callable[[Recipe], bool]) -> None:
    """Try smaller recipes. The last one for which `fails` holds is the smallest."""
    recipe = trial.recipe
    plain: dict[str, Any] = {
        "layout": CONTIGUOUS,
        "toggled": frozenset(),
        "count": None,
        "dtype": None,
        "configuration": (0, ""),
    }
    if recipe.values != "example":
        plain["values"] = "usual"
    changes = [{field: value} for field, value in plain.items()]
    for change in changes + ([{"count": 1}, {"count": 2}] if trial.family.dynamic else []):
        simpler = replace(recipe, **change)
        if simpler != recipe and (recipe.count != 1 or "count" not in change) and fails(simpler):
            recipe = simpler
    for twist in recipe.twists if len(recipe.twists) + len(recipe.attrs) > 1 else ():
        simpler = replace(recipe, twists=tuple(t for t in recipe.twists if t is not twist))
        recipe = simpler if fails(simpler) else recipe
    for name in list(recipe.attrs):
        simpler = replace(recipe, attrs={k: v for k, v in recipe.attrs.items() if k != name})
        recipe = simpler if fails(simpler) else recipe
    # The longest first, since that makes the other trials cheap.
    for tie in sorted(trial.family.ties, key=lambda tie: -tie.size(recipe.sizes)):
        recipe = _shorten(recipe, tie, fails)


def _shorten(recipe: Recipe, tie: Tie, fails: Callable[[Recipe], bool]) -> Recipe:
    # A member that is broadcast stays so.
    now = max((recipe.sizes[k] - offset) // factor for k, (factor, offset) in tie.members.items())
    tied = {k for k, size in tie.at(now).items() if recipe.sizes[k] == size}

    def failing(size: int) -> Recipe | None:
        smaller = recipe.resized({k: v for k, v in tie.at(size).items() if k in tied})
        draws = (
            replace(smaller, seed=recipe.seed + 1000 * n) for n in range(_DRAWS if size < 10 else 1)
        )
        return next(filter(fails, draws), None)

    passing, best = 0, recipe
    for size in (size for size in LADDER if 0 < size < now):
        if found := failing(size):
            now, best = size, found
            break
        passing = size
    while now - passing > 1:
        middle = (passing + now) // 2
        if found := failing(middle):
            now, best = middle, found
        else:
            passing = middle
    return best
