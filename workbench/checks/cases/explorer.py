"""Learning an op's domain from one example, by trying calls."""

import contextlib
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.checks.budget import Budget
from workbench.checks.case import Case
from workbench.checks.cases import attributes, constants
from workbench.checks.cases.admission import (
    Admission,
    admit,
    is_vouched_for,
    reference_runs,
    reference_takes,
)
from workbench.checks.cases.constants import Constants
from workbench.checks.cases.family import Family, Recipe, Sizes
from workbench.checks.cases.ties import find_ties
from workbench.checks.cases.values import Floats
from workbench.checks.lab import Crash, Lab
from workbench.checks.properties.verdict import try_backward
from workbench.checks.subject import Subject
from workbench.interpreter.inspection import Inspection, inspecting

#: The label that PyTorch's losses ignore.
_IGNORED = -100
_SMALL = (3, 5, 4, 6, 7, 2, 8, 12, 16)


class Trial(NamedTuple):
    """A recipe, and what the op made of its case."""

    family: Family
    recipe: Recipe
    admission: Admission
    #: A large case is not kept but made again on use, so that they do not pile up.
    kept: Case | None = None

    def kind(self) -> Case:
        """Its case, but perhaps with the example's arrays, which costs nothing."""
        if self.kept:
            return self.kept
        recipe, twists = self.recipe, tuple(each.kind for each in self.recipe.twists)
        given = self.family.is_given(recipe)
        return replace(self.family.example, given=given, doubt=recipe.doubt, twists=twists)

    def case(self) -> Case:
        made = self.kept or self.family.make(self.recipe)
        assert made is not None
        return self.kept or replace(made, backends=self.admission.backends)


class Stop(Exception):
    """The time is up, or the op has hung, which costs a long wait each time."""


def attempt(lab: Lab, family: Family, recipe: Recipe) -> Trial:
    case = family.make(recipe)
    if case is None:
        return Trial(family, recipe, Admission())
    case, found = admit(lab, case)
    return Trial(family, recipe, found, case if family.elements(recipe.sizes) < 5000 else None)


def _block_sizes(subject: Subject, case: Case) -> tuple[list[tuple[str, set[int]]], bool]:
    """Also whether a kernel multiplies matrices."""
    found: list[tuple[str, set[int]]] = []
    while True:
        with inspecting(Inspection(fill=0)) as watch:
            for each in replace(case, configuration=(len(found), "")).on_each_backend():
                with contextlib.suppress(Exception):  # A check will report it.
                    try_backward(subject, each, subject.run(each))
        names = watch.configurations or [""]
        found.append((names[len(found) % len(names)], watch.block_sizes))
        if len(found) >= len(names):
            return found, watch.has_dot


class Explorer:
    def __init__(self, lab: Lab, family: Family, found: Admission, budget: Budget) -> None:
        self.lab, self.family, self.found, self.budget = lab, family, found, budget
        family.own = len(lab.subject.twin.layout.own) if lab.subject.twin else 0
        self.trials = [Trial(family, family.original, found)]
        #: Whether each new shape costs so much that few should be tried.
        self.frugal = lab.subject.compiles
        self.seeds = itertools.count(1)
        self.rng = np.random.default_rng(family.example.seed)
        self.small = self.medium = family.original
        self.ours = self.theirs = Constants()
        #: Words for each autotune configuration, with the sizes of the blocks of its kernels.
        self.blocks: list[tuple[str, set[int]]] = []
        self.has_dot = False
        #: By attribute, other values that it should be able to take.
        self.alternatives: dict[str, list[Any]] = {}

    def probe(self, recipe: Recipe, *, keep: bool = False) -> Admission:
        if self.budget.is_spent:
            raise Stop
        trial = attempt(self.lab, self.family, recipe)
        hung = trial.admission.trouble == "hang"
        if hung or (keep and (trial.admission.backends or trial.admission.error)):
            self.trials.append(trial)
        if hung:
            raise Stop
        return trial.admission

    def add(self, recipe: Recipe, **changes: Any) -> Admission:
        return self.probe(replace(recipe, **{"seed": next(self.seeds), **changes}), keep=True)

    def pick(self, options: Any, chance: float = 1, otherwise: Any = None) -> Any:
        options = list(options)
        hit = options and self.rng.random() < chance
        return options[self.rng.integers(len(options))] if hit else otherwise

    def square(self, size: int) -> Recipe:
        return self.small.resized({k: v for t in self.family.ties for k, v in t.at(size).items()})

    def learn(self) -> None:
        if self.lab.subject.interprets:
            self.family.widens = "float32" in self.lab.subject.names
            self.blocks, self.has_dot = self.lab.run(_block_sizes, self.trials[0].case())
        if self.lab.subject.tests_for(_IGNORED) and not self.family.label:
            self.family.ignore(_IGNORED)
        self.small = self._small(self._find_ties())
        self.medium = self._medium(self.small)
        self._find_limits(self.medium)
        if case := self.family.make(self.small):
            self.ours = self.lab.run(constants.of_op, case)
            if self.lab.subject.reference:
                self.theirs = self.lab.run(constants.of_reference, case)
        family = self.family
        texts = {name: self._texts(name) for name in family.attrs}
        self.alternatives = attributes.alternatives(
            self.lab.subject, family.attrs, family.rank, texts
        )

    def _texts(self, name: str) -> list[str]:
        """A reference that takes any text cannot say what one that it does not name should do."""
        ours, theirs = (
            [each for each in side.choices.get(name, ()) if isinstance(each, str)]
            for side in (self.ours, self.theirs)
        )
        if self.lab.subject.reference and set(ours) - set(theirs):
            case = self.family.make(replace(self.small, attrs={name: "no such choice"}))
            if case and self.lab.run(reference_takes, case):
                return theirs
        return [*theirs, *ours]

    def _find_ties(self) -> Recipe:
        """Return the recipe that they were found on: a smaller one, if the op takes that."""
        family = self.family
        base = Recipe(family.sizes, toggled=family.absent)
        large = sorted({size for size in family.sizes.values() if size > 24})
        shrunk = base.resized(
            {k: 28 + 4 * large.index(size) for k, size in family.sizes.items() if size in large}
        )
        if family.elements(shrunk.sizes) < family.elements(base.sizes) and self.probe(shrunk).runs:
            base = shrunk

        def refuses(new: Sizes) -> bool:
            subject = self.lab.subject
            can_tell = subject.interprets and subject.reference is not None
            return can_tell and self.probe(base.resized(new)).error.startswith("AssertionError")

        for tie in find_ties(family, base.sizes, lambda new: self._tolerates(base, new), refuses):
            if all(isinstance(each, str) for each in tie.members):
                family.tied.difference_update(tie.members)
            else:
                family.ties.append(tie)
        return replace(base, toggled=frozenset())

    def _tolerates(self, base: Recipe, new: Sizes) -> bool:
        """A crash is a fault to report, and not a limit, if there is reason to expect a result."""
        recipe = base.resized(new)
        found, size = self.probe(recipe), base.sizes[next(iter(new))]
        if self.lab.subject.interprets and self.lab.subject.reference and found.backends:
            case = self.family.make(recipe)  # A kernel reads part of a longer input, unawares.
            if not (case and self.lab.run(reference_runs, case)):
                return False
        whole = {each for each in base.sizes if base.sizes[each] == size} == set(new)
        if not found.fatal and not found.runs and found.backends and self.lab.subject.reference:
            return size > 1  # It is an accident, since the reference takes the case.
        if not found.fatal or whole:
            return found.runs or found.fatal
        if self.lab.subject.interprets and self._splits_a_batch(base, new):
            return False
        try:  # Beside a size of 1, NumPy would only be broadcasting.
            case = self.family.make(recipe) if size > 1 else None
            return case is not None and self.lab.run(is_vouched_for, case)
        except Crash:
            return False

    def _splits_a_batch(self, base: Recipe, new: Sizes) -> bool:
        """A reference may take inputs with different batch sizes, which no kernel provides for."""
        arrays = self.family.example.arrays
        leading = [d for d in base.sizes if isinstance(d, tuple) and d[1] < arrays[d[0]].ndim - 2]
        return any(
            a[1] == b[1] and base.sizes[a] == base.sizes[b] and a in new and b not in new
            for a, b in itertools.permutations(leading, 2)
        )

    def _small(self, base: Recipe) -> Recipe:
        """Small sizes, all different, so that no two dimensions can be confused."""
        used: set[int] = set()
        for tie in self.family.ties:
            least = max(
                [0, *(n for n in self.family.counts.values() if n <= min(8, tie.size(base.sizes)))]
            )
            for size in sorted(_SMALL, key=lambda size: (size in used, size <= least)):
                found = self.probe(base.resized(tie.at(size)))
                if found.is_clean:
                    base = base.resized(tie.at(size))
                    break
            used.add(tie.size(base.sizes))
        return base

    def _medium(self, small: Recipe) -> Recipe:
        """Enough elements for a narrow range of values to be hit."""
        recipe = small
        for tie in reversed(self.family.ties):
            if self.family.elements(recipe.sizes) >= 60 * max(len(self.family.floats), 1):
                break
            size = 48 if len(self.family.ties) == 1 else 16
            # Where a kernel works in blocks, the last one should be ragged.
            for each in ([size + 3] if self.lab.subject.uses_addresses else []) + [size]:
                if self.probe(longer := recipe.resized(tie.at(each))).is_clean:
                    recipe = longer
                    break
        return recipe

    def _find_limits(self, recipe: Recipe) -> None:
        """Let each float input past 0 and 1 in each direction, as long as results stay finite."""
        domains = self.family.domains
        needed = self.probe(recipe).finite
        for i, upwards in itertools.product(self.family.floats[:8], (True, False)):
            while (
                needed
                and isinstance(kept := domains[i], Floats)
                and (pair := kept.extension(upwards))
            ):
                domains[i] = pair[0]
                found = self.probe(replace(recipe, toggled=self.family.absent))
                domains[i] = pair[1] if found.fatal or (found.runs and found.finite) else kept
                if domains[i] is kept:
                    break
