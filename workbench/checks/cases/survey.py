"""Exploring an op from one example: learning its domain, and choosing the cases to check."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.checks import case as cases
from workbench.checks.case import CONTIGUOUS, LAYOUTS, Case, Doubt, Yardstick
from workbench.checks.cases import attributes, optional, values
from workbench.checks.cases.admission import Admission, admit, is_vouched_for
from workbench.checks.cases.family import Family, Recipe, Sizes, Tie
from workbench.checks.cases.ties import find_ties
from workbench.checks.cases.values import Floats
from workbench.checks.lab import Crash, Lab
from workbench.checks.subject import Subject

LADDER: tuple[int, ...] = (1, 0, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96)
LADDER += (127, 128, 129)
LADDER += (255, 256, 257, 511, 513, 1000, 1024, 1025, 2049, 4096, 4099)
# For a library that compiles each new shape.
_SHORT_LADDER = (1, 0, 2, 33, 130)
_SMALL = (3, 5, 4, 6, 7, 2, 8, 12, 16)
_MOST_ELEMENTS = 30_000
# An example with more is checked as it is, and varied only at smaller sizes.
_HUGE = 2**20
_MIXTURES = 30


class Trial(NamedTuple):
    """A recipe, and what the op made of its case."""

    family: Family
    recipe: Recipe
    admission: Admission
    #: A large case is not kept but made again on use, so that they do not pile up.
    kept: Case | None = None

    def case(self) -> Case:
        made = self.kept or self.family.make(self.recipe)
        assert made is not None
        return self.kept or replace(made, backends=self.admission.backends)


class _Hung(Exception):
    """Each hang costs a long wait, so the first ends the survey."""


def attempt(lab: Lab, family: Family, recipe: Recipe) -> Trial:
    case = family.make(recipe)
    if case is None:
        return Trial(family, recipe, Admission())
    case, found = admit(lab, case)
    return Trial(family, recipe, found, case if family.elements(recipe.sizes) < 5000 else None)


def survey(lab: Lab, example: Case, tick: Callable[[], None]) -> list[Trial]:
    """The example comes first. If it does not run, nothing follows."""
    schema, arrays = lab.subject.schema, example.arrays
    example, found = admit(lab, replace(example, given=True))
    stick = Yardstick(
        cases.magnitude(arrays) or 1.0, found.output_scale or 1.0, cases.epsilon(arrays)
    )
    example = replace(example, yardstick=stick)
    if not found.runs:
        family = Family(schema, example)
        return [Trial(family, family.original, found)]
    family = optional.complete(lab, example, found)
    explorer = _Explorer(lab, family, found, tick)
    with contextlib.suppress(_Hung):
        explorer.explore()
    return explorer.trials


class _Explorer:
    def __init__(
        self, lab: Lab, family: Family, found: Admission, tick: Callable[[], None]
    ) -> None:
        self.lab, self.family, self.found, self.tick = lab, family, found, tick
        self.trials = [Trial(family, family.original, found)]
        self.compiles = bool(lab.subject.twin and lab.subject.twin.target.host.compiles)
        self.seeds = itertools.count(1)
        self.rng = np.random.default_rng(family.example.seed)
        self.alternatives = attributes.alternatives(lab.subject, family.attrs, family.rank)
        #: For each tie, the sizes up to 9 at which the op runs.
        self.workable: list[list[int]] = []

    def probe(self, recipe: Recipe, *, keep: bool = False) -> Admission:
        self.tick()
        trial = attempt(self.lab, self.family, recipe)
        hung = trial.admission.trouble == "hang"
        if hung or (keep and trial.admission.backends):
            self.trials.append(trial)
        if hung:
            raise _Hung
        return trial.admission

    def add(self, recipe: Recipe, **changes: Any) -> Admission:
        return self.probe(replace(recipe, **changes, seed=next(self.seeds)), keep=True)

    def explore(self) -> None:
        family = self.family
        for layout in LAYOUTS if family.elements(family.sizes) <= _HUGE else ():
            self.add(family.original, layout=layout)
        base = self._find_ties()
        small = self._small(base)
        medium = self._medium(small)
        self._find_limits(medium)
        self._vary_sizes(small)
        self._vary_arguments(small, medium)
        self._vary_values(small, medium)
        self._broadcast(small)
        for _ in range(_MIXTURES // 10 if self.compiles else _MIXTURES):
            self._mix(small)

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
        for tie in find_ties(family, base.sizes, lambda new: self._tolerates(base, new)):
            if all(isinstance(each, str) for each in tie.members):
                family.tied.difference_update(tie.members)
            else:
                family.ties.append(tie)
        return replace(base, toggled=frozenset())

    def _tolerates(self, base: Recipe, new: Sizes) -> bool:
        """A crash is a fault to report, and not a limit, if there is reason to expect a result."""
        recipe = base.resized(new)
        found, size = self.probe(recipe), base.sizes[next(iter(new))]
        whole = {each for each in base.sizes if base.sizes[each] == size} == set(new)
        if not found.fatal or whole:
            return found.runs or found.fatal
        try:  # Beside a size of 1, NumPy would only be broadcasting.
            case = self.family.make(recipe) if size > 1 else None
            return case is not None and self.lab.run(is_vouched_for, case)
        except Crash:
            return False

    def _small(self, base: Recipe) -> Recipe:
        """Small sizes, all different, so that no two dimensions can be confused."""
        used: set[int] = set()
        for tie in self.family.ties:
            least = max(
                [0, *(n for n in self.family.counts.values() if n <= min(8, tie.size(base.sizes)))]
            )
            for size in sorted(_SMALL, key=lambda size: (size in used, size <= least)):
                found = self.probe(base.resized(tie.at(size)))
                if found.runs and not found.trouble:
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
            longer = recipe.resized(tie.at(48 if len(self.family.ties) == 1 else 16))
            found = self.probe(longer)
            recipe = longer if found.runs and not found.trouble else recipe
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

    def _vary_sizes(self, small: Recipe) -> None:
        family = self.family
        most = max(_MOST_ELEMENTS, min(_HUGE, family.elements(family.sizes)))
        for index, tie in enumerate(family.ties):
            given, workable, longest = tie.size(family.sizes), [], small
            floor = given if self._indexes_by_position(small, tie, given) else 0
            ladder = _SHORT_LADDER if self.compiles else LADDER
            near = {given} if self.compiles else {given - 1, given, given + 1}
            for size in [*ladder, *sorted(near - {*ladder, -1})]:
                recipe = small.resized(tie.at(size))
                if size < floor or family.elements(recipe.sizes) > most:
                    continue
                if index >= 4 and size > 9 and size % 16 != 1:
                    continue
                unheld = size == 0 and any(n <= given for n in family.counts.values())
                found = self.add(recipe, doubt=Doubt.MUCH if unheld else Doubt.NONE)
                workable += [size] * (found.runs and 0 < size <= 9)
                if found.runs and size >= tie.size(longest.sizes):
                    longest = recipe
                if 0 < size < max(family.counts.values(), default=0) and size <= 2:
                    self.add(recipe, fitted=False, doubt=Doubt.MUCH)
                if found.costly and size > given:
                    break
            self.workable.append(workable or [tie.size(small.sizes)])
            self.add(longest, values="positive", dtype=self._low)
            self.add(longest, values="equal", dtype="float16")
        # Square, where a transposed result still has the right shape.
        for size in (4,) if self.compiles else (1, 2, 3, 4):
            square = {k: v for tie in family.ties for k, v in tie.at(size).items()}
            if len(family.ties) > 1 and self.probe(small.resized(square)).runs:
                self.add(small.resized(square))

    def _indexes_by_position(self, small: Recipe, tie: Tie, given: int) -> bool:
        """Whether the op reads fixed places along the dimension, as with `boxes[:, 3]`."""
        if not 1 < given <= 8:
            return False
        below, above = (self.probe(small.resized(tie.at(size))) for size in (given - 1, given + 1))
        return below.trouble == "IndexError" and above.trouble != "IndexError"

    @property
    def _low(self) -> str | None:
        """The dtype in which drift from float64 shows, if the example's is not one."""
        return "float32" if 0 < self.family.example.yardstick.epsilon < 1e-8 else None

    def _dtypes(self) -> list[str]:
        has = {a.dtype.name for a in self.family.example.arrays if cases.is_real(a)}
        inexact = self.family.example.yardstick.epsilon > 0
        return [name for name in ("float64", "float32", "float16") if {name} != has and inexact]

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

    def _vary_arguments(self, small: Recipe, medium: Recipe) -> None:
        family = self.family
        for dtype in self._dtypes():
            self.add(small, dtype=dtype)
        arrays = len(family.domains)
        for layout, focus in itertools.product(
            LAYOUTS, [None, *range(min(arrays, 4) * (arrays > 1))]
        ):
            self.add(small, layout=layout, focus=focus)
        for count in self._counts():
            self.add(small, count=count)
        toggles = [frozenset([i]) for i in family.optional] + [frozenset(family.optional)]
        for toggled in dict.fromkeys(toggles if family.optional else ()):
            self.add(medium, toggled=toggled)
            self.add(small, toggled=toggled, dtype=self._low or "float64")
        square = small.resized({k: v for tie in family.ties for k, v in tie.at(4).items()})
        for name, options in self.alternatives.items():
            for value, recipe in itertools.product(options, (medium, square)):
                self.add(
                    recipe, attrs={name: value}, values="usual" if recipe is square else "mixed"
                )
                if recipe is medium and isinstance(value, float):
                    self.add(recipe, attrs={name: value}, dtype=self._low)

    def _vary_values(self, small: Recipe, medium: Recipe) -> None:
        floats = self.family.floats
        for style, focus in itertools.product(
            values.STYLES, [None, *floats[: 3 * (len(floats) > 1)]]
        ):
            self.add(medium, values=style, focus=focus)
            if self._low and style in values.EXTREME:
                self.add(medium, values=style, focus=focus, dtype=self._low)
        for style in ("tied", "large"):
            self.add(small, values=style)

    def _broadcast(self, small: Recipe) -> None:
        """Give one input a size of 1 where it shares a dimension with others."""
        family = self.family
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
                    self.add(recipe, doubt=Doubt.SOME)

    def _broadcasts(self, small: Recipe, members: list[tuple[int, int]]) -> bool:
        """Its infer rule has to show it, unless the op is elementwise and NumPy does it anyway."""
        subject, given = self.lab.subject, self.family.example.arrays
        shapes = {given[i].shape for i, _ in members}
        if (
            not subject.uses_addresses
            and len(shapes) == 1
            and shapes & set(self.found.output_shapes)
        ):
            return True
        variants = [small, *(small.resized({each: 1}) for each in members[:2])]
        try:
            specs = [self.lab.run(_inferred, self.family.make(recipe)) for recipe in variants]
        except Crash:
            return False
        size = small.sizes[members[0]]
        return all(each == specs[0] for each in specs) and any(size in shape for shape in specs[0])

    def _mix(self, small: Recipe) -> None:
        """Several changes at once, for the faults that need more than one."""

        def pick(options: Any, chance: float, otherwise: Any = None) -> Any:
            options = list(options)
            hit = options and self.rng.random() < chance
            return options[self.rng.integers(len(options))] if hit else otherwise

        recipe = small
        for tie, sizes in zip(self.family.ties, self.workable, strict=True):
            recipe = recipe.resized(tie.at(pick(sizes, 1)))
        if self.family.elements(recipe.sizes) > _MOST_ELEMENTS:
            recipe = small
        choices: Iterator[tuple[str, list[Any]]] = (
            (name, pick(([v] for v in options), 0.5)) for name, options in self.alternatives.items()
        )
        self.add(
            recipe,
            values=pick(("mixed", "negative", "tied"), 0.6, "usual"),
            dtype=pick(self._dtypes(), 0.3),
            layout=pick(LAYOUTS, 0.3, CONTIGUOUS),
            attrs={name: chosen[0] for name, chosen in choices if chosen},
            toggled=frozenset(i for i in self.family.optional if self.rng.random() < 0.5),
            count=pick(filter(None, self._counts()), 0.5),
        )


def _inferred(subject: Subject, case: Case | None) -> list[tuple[Any, ...]]:
    try:
        return [spec.shape for spec in subject.infer(case)] if case else []
    except Exception:
        return []
