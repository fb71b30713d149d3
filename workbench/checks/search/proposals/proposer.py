"""What all the proposals know about an example, and how they try a case."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator

from workbench.checks.findings import Outcome
from workbench.checks.search.case import Case
from workbench.checks.search.domains import Floats, Integers
from workbench.checks.search.edits import (
    Cast,
    Edit,
    Resize,
    Tie,
)
from workbench.checks.search.survey import Survey

Steps = Iterator[object]
#: The most elements of a generated case, unless something points to a larger one.
MOST_ELEMENTS = 40_000


class Proposer:
    def __init__(self, survey: Survey, attempt: Callable[..., Outcome]) -> None:
        """`attempt(case, *edits)` tries the case with those edits, and keeps what it shows."""
        self.survey, self.attempt, self.base = survey, attempt, survey.base
        self.example, self.family, self.subject = survey.example, survey.family, survey.subject
        self.runner, self.reach = survey.subject.runner, survey.first.reach
        self.numbers = [n for n in self.reach.constants.get("", ()) if math.isfinite(n)][:12]
        self.inputs = [k for k, t in self.example.tensors.items() if t.role in ("input", "field")]
        self.floats = self.of_kind(Floats)
        self.reals = [label for label, each in self.example.tensors.items() if each.is_real]
        #: By tie, the sizes that were valid, and the least at which a case cost too much.
        self.ran: dict[Tie, list[int]] = {tie: [] for tie in survey.ties}
        self.costly = dict.fromkeys(survey.ties, math.inf)
        self.has_reference = self.family.has_reference
        #: Whether the op has to take all that its reference does. A bare kernel need not.
        self.trusts_reference = self.has_reference and not survey.is_bare

    def of_kind(self, kind: type) -> list[str]:
        return [label for label, each in self.family.domains.items() if isinstance(each, kind)]

    def on_base(self, *edits: Edit) -> Outcome:
        return self.attempt(self.base, *edits)

    def each(self, edits: Iterable[Edit], case: Case | None = None) -> Steps:
        return (self.attempt(self.base if case is None else case, each) for each in edits)

    def resized(self, case: Case, tie: Tie, size: int) -> Case | None:
        """Return the case at the next size that the tie takes, unless that costs too much."""
        size = -(-size // tie.unit) * tie.unit if size > 1 else size
        case = case.plus(Resize(tie, size))
        for other in self._holding(tie):  # That many segments, or distinct indices, need room.
            if other.size_in(self.survey.sizes(case)) < size:
                case = case.plus(Resize(other, 2 * size * other.unit))
        most = max(MOST_ELEMENTS, 2 * self.survey.elements(self.base))
        fits = tie.least <= size < self.costly[tie] and self.survey.elements(case) <= most
        return case if fits else None

    def _holding(self, tie: Tie) -> list[Tie]:
        """Return the other ties that integers along this one cut up, or index with no repeats."""
        domains = (self.family.domains.get(label) for label, _ in tie.dims)
        dims = {d[0] for e in domains if isinstance(e, Integers) and e.structure for d in e.bounds}
        return [each for each in self.ran if each != tie and dims & {*each.dims}]

    def thin(self, tie: Tie) -> Case:
        """Return the base with its other sizes as small as they are known to work at."""
        others = (
            Resize(t, 2 * t.unit) for t, ran in self.ran.items() if t != tie and 2 * t.unit in ran
        )
        return self.base.plus(
            *(each for each in others if each.size < each.tie.size_in(self.survey.sizes(self.base)))
        )

    def several(self, size: int) -> Case:
        """Return the base with as many ties at about that size as is cheap."""
        case = self.base
        for index, tie in enumerate(reversed(self.ran)):
            longer = self.resized(case, tie, size + index * (size > 4))
            outcome = longer and self.survey.probe(longer)
            if (
                longer
                and outcome
                and outcome.is_valid
                and outcome.reach.work < self.family.most / 4
            ):
                case = longer
        return case

    def cast(self, dtype: str) -> Cast:
        floats, first = self.reals, self.example.tensors[self.reals[0]].dtype
        # An input that is wider than the first on purpose stays so.
        kept = [k for k in floats if self.example.tensors[k].dtype == first or dtype == "float64"]
        return Cast(tuple(kept), dtype)

    @functools.cached_property
    def roomy(self) -> Case:
        """The base with enough elements for rare values to show in."""
        case = self.base
        for tie in reversed(self.ran):
            if 0 < (elements := self.survey.elements(case)) < 48:
                size = tie.size_in(self.survey.sizes(case)) * min(8, -(-48 // elements))
                longer = self.resized(case, tie, size)
                case = longer if longer and self.survey.probe(longer).is_clean else case
        return case
