"""Learning from its behaviour what an op's arguments are: sizes, indices, counts, axes or data."""

import contextlib
import functools
import math
from dataclasses import replace
from typing import Any

from workbench.calls.call import Call
from workbench.calls.numbers import is_finite
from workbench.calls.runner import REFERENCE
from workbench.checks.findings import Outcome
from workbench.checks.judging import Request
from workbench.checks.search.case import Case
from workbench.checks.search.domains import LANDMARKS, Dim, Floats, Integers, read_domain, sizes_of
from workbench.checks.search.edits import Edit, Plant, Refill, Resize, Set, Tie
from workbench.checks.search.explorer import Explorer, Stop
from workbench.checks.search.family import Family
from workbench.checks.search.ties import Ties

_PROBE = Request(("shape", "reference", "memory"), is_probe=True)
_MOST_INPUTS = 8


class Survey:
    def __init__(self, explorer: Explorer, family: Family, example: Call, first: Outcome) -> None:
        self.explorer, self.family, self.example, self.first = explorer, family, example, first
        self.subject = explorer.subject
        #: The ties with their sizes in the example, and a small case that others are made from.
        self.ties: dict[Tie, int] = {}
        self.base = Case()
        #: The arguments that are an axis, or a list of axes.
        self.axes: set[str] = set()
        #: Whether the reference has refused a case with a `raise` of its own.
        self.is_guarded = False
        #: Whether the op itself has refused another size.
        self.refused_a_size = False
        self._probes: dict[Case, Outcome] = {}
        self._resizes: list[tuple[Case, Outcome]] = []
        self._hangs: list[tuple[Case, Outcome]] = []

    @property
    def is_bare(self) -> bool:
        return bool(self.subject.bare)

    @property
    def rank(self) -> int:
        return next((len(each.shape) for each in self.example.tensors.values()), 0)

    def probe(self, case: Case) -> Outcome:
        if not case.edits:
            return self.first
        if (case := case._replace(seed=self.family.seed)) not in self._probes:
            outcome = self._probes[case] = self.explorer.ask(self.family, case, _PROBE)
            self._hangs += [(case, outcome)] * outcome.hung
            self._resizes += [(case, outcome)] * (type(case.edits[-1]) is Resize)
            self.is_guarded |= outcome.is_guarded and outcome.refuser == "reference"
            self.refused_a_size |= outcome.refuser == "op" and bool(case.of(Resize))
        return self._probes[case]

    @property
    def hangs(self) -> list[tuple[Case, Outcome]]:
        """The probes that hung on sizes which fit together. The search does not repeat them."""
        members = {tie.members for tie in self.ties}
        return [(c, o) for c, o in self._hangs if {e.tie.members for e in c.of(Resize)} <= members]

    @property
    def obstacles(self) -> list[tuple[Case, Outcome]]:
        """The probes of dimensions that could not be changed, which say why not."""
        free = {dim for tie in self.ties for dim in tie.dims}
        return [(c, o) for c, o in self._resizes if not free & {*c.of(Resize)[-1].tie.dims}]

    def digest(self, *edits: Edit) -> int | None:
        """Return a checksum of what the base should give with those edits, if that is known."""
        outcome = self.probe(self.base.plus(*edits))
        is_known = outcome.is_valid and (
            self.family.has_reference or not outcome.failures or self.subject.domain_kernel
        )
        return outcome.digest if is_known else None

    def expected(self, *edits: Edit) -> int | None:
        """Return a checksum of what the reference gives, whatever the op makes of the case."""
        return self.probe(self.base.plus(*edits)).digest

    def declines(self, edit: Edit) -> bool:
        """True if the op refuses the edit with a `raise` of its own, with no reference."""
        alone = replace(self.family, has_reference=False)
        outcome = self.explorer.ask(alone, self.base.plus(replace(edit, is_risky=True)), _PROBE)
        return outcome.refuser == "op" and outcome.is_guarded

    def sizes(self, case: Case) -> dict[Dim, int]:
        return sizes_of(self.example) | {
            d: n for e in case.of(Resize) for d, n in e.tie.at(e.size).items()
        }

    def elements(self, case: Case) -> int:
        sizes, tensors = self.sizes(case), self.example.tensors.items()
        return sum(math.prod(sizes[k, axis] for axis in range(len(t.shape))) for k, t in tensors)

    def run(self) -> None:
        family, example = self.family, self.example
        domains = {label: read_domain(example, label) for label in example.tensors}
        family.domains = {label: each for label, each in domains.items() if each}
        with contextlib.suppress(Stop):
            self._find_untied()
            if family.index is not None:
                self._find_ties()
            for label, domain in list(family.domains.items())[: 4 * _MOST_INPUTS]:
                if isinstance(domain, Floats) and self._is_among_first(label):
                    self._widen(label, domain)
                elif isinstance(domain, Integers) and family.index is not None:
                    self._bound(label, domain)
            self._find_axes()

    def _is_among_first(self, label: str) -> bool:
        return label in list(self.family.domains)[:_MOST_INPUTS]

    def _set_domain(self, label: str, domain: Any) -> None:
        self.family.domains[label] = domain
        self._probes.clear()

    def _find_untied(self) -> None:
        """Find the module's arrays that the reference does not use.

        Those have to keep their values.
        """
        family, runner = self.family, self.subject.runner
        own = (
            [k for k, t in self.example.tensors.items() if t.is_own] if family.has_reference else []
        )
        if not own or runner.reference is runner.program.definition.code:
            return
        theirs = getattr(runner, "reference_module", None)
        for label in own:
            if theirs:
                is_tied = (
                    label in theirs.tensors
                    and theirs.tensors[label].shape == self.example.tensors[label].shape
                )
            else:
                is_tied = (
                    label in family.domains
                    and self.digest(Refill((label,), "")) != self.first.digest
                )
            if not is_tied:
                family.untied.add(label)
                family.domains.pop(label, None)

    def _find_ties(self) -> None:
        judge = REFERENCE if self.family.has_reference else self.subject.domain_kernel
        is_alone = self.is_bare and not (
            self.subject.domain_kernel and not self.family.has_reference
        )
        integers = (each for each in self.family.domains.values() if isinstance(each, Integers))
        roomy = {
            dims[0]
            for each in integers
            for dims in each.bounds
            if each.structure in ("offsets", "parts")
        }
        ties = Ties(
            self.example, self.first, self.probe, is_bare=is_alone, judge=judge, roomy=roomy
        )
        try:
            ties.find()
        finally:
            self.ties, self.base = ties.found, ties.base

    def _widen(self, label: str, domain: Floats) -> None:
        """Move each limit on the input's values outwards, for as long as results stay finite."""
        for step in (-1, 1) if domain.structure in ("", "symmetric") else ():
            while math.isfinite(edge := domain.high if step > 0 else domain.low):
                beyond = LANDMARKS[LANDMARKS.index(edge) + step]
                low, high = sorted((edge, 3 * edge if math.isinf(beyond) else beyond))
                self._set_domain(label, replace(domain, least=low, most=high, low=low, high=high))
                try:
                    outcome = self.probe(self.base.plus(Refill((label,), "")))
                finally:
                    self._set_domain(label, domain)
                is_lost = not all(is_finite(each.arrays.values()) for each in outcome.failures)
                if not outcome.is_valid or is_lost or (outcome.digest is None and outcome.shapes):
                    break
                domain = replace(domain, high=beyond) if step > 0 else replace(domain, low=beyond)
                self._set_domain(label, domain)

    def _bound(self, label: str, domain: Integers) -> None:
        """Find the size at which the integers stop being taken, or stop making a difference."""
        if domain.structure in ("offsets", "parts", "permutation"):
            return
        sizes = self.sizes(self.base)

        @functools.cache
        def at(value: int) -> int | None:
            return self.digest(Plant(label, value, "the largest", is_risky=True))

        candidates = {dims: math.prod(sizes[d] for d in dims) for dims in domain.bounds}
        for size in sorted({*candidates.values()})[:12]:
            if at(size - 1) is None:
                break
            if at(size) is not None and at(size + 1) is None and size + 1 in candidates.values():
                continue  # It indexes the next size.
            is_flat = at(size) == at(size + 1) == at(size + 7)
            if at(size) is None or (is_flat and at(size) == at(size - 1) != at(size - 2)):
                gap = 1  # It is refused, or clamped as JAX does.
            elif at(size + 1) is None or (is_flat and at(size) != at(size - 1)):
                gap = int(is_flat and at(size) == at(-size - 7))  # It is ignored, as an id is.
            else:
                continue
            found = {dims: gap for dims, n in candidates.items() if n == size}
            single: dict[tuple[Dim, ...], int] = {dims: gap for dims in found if len(dims) == 1}
            least = min(domain.least, 0 if gap else 1)
            domain = replace(
                domain, bounds=single or found, role="index" if gap else "count", least=least
            )
            break
        else:
            far = (
                self.probe(self.base.plus(Plant(label, n, "the largest", is_risky=True)))
                for n in (101, 202)
            )
            a, b = far
            if (
                a.is_valid
                and a.shapes == b.shapes
                and None not in (at(101), at(202))
                and at(101) != at(202)
            ) or (not domain.bounds and at(101) is not None):
                is_size = a.shapes != b.shapes
                domain = replace(
                    domain,
                    bounds={},
                    role="size" if is_size else "data" if at(101) != at(202) else "",
                    marker=None,
                    structure="" if domain.structure == "distinct" else domain.structure,
                    least=min(domain.least, domain.marker or domain.least),
                )
        self._set_domain(label, domain)
        if domain.structure == "distinct":
            self._set_domain(label, replace(domain, structure=""))
            if not self._may_repeat(label, domain.outer):
                self._set_domain(label, domain)

    def _may_repeat(self, label: str, outer: int) -> bool:
        """True if an array of indices may have equal ones.

        Equal indices are outside a scatter's domain, since all but one write would be lost.
        """
        equal = Refill((label,), "equal")
        outcome = self.probe(self.base.plus(equal))
        if not outcome.is_valid or self.digest(equal) is None:
            return False
        if self.is_bare and not self.family.has_reference:
            return self.explorer.ask(
                self.family, self.base.plus(equal), Request(("races",))
            ).is_clean
        beside = [d for tie in self.ties if (label, outer) in tie.dims for d in tie.dims]
        floats = [
            (k, axis)
            for k, axis in beside
            if k in self.example.tensors and self.example.tensors[k].is_real
        ]
        return all(
            self.digest(equal, Plant(k, 7.0, ("first", axis))) != outcome.digest
            or self.digest(Plant(k, 7.0, ("first", axis))) == self.digest()
            for k, axis in floats[:2]
        )

    def _find_axes(self) -> None:
        """Find the integers that are axes: those that mean the same when counted from the other
        end.
        """
        for name, value in self.example.constants.items() if self.family.index is not None else ():
            values = value if isinstance(value, list | tuple) else [value]
            if not (values and all(type(v) is int for v in values)) or any(
                (name, p) in t.dims for t in self.ties for p in (-1, 0)
            ):
                continue
            for rank in (n for n in (self.rank, self.rank + 1) if all(-n <= v < n for v in values)):
                mirrored = [v - rank if v >= 0 else v + rank for v in values]
                other = type(value)(mirrored) if isinstance(value, list | tuple) else mirrored[0]
                beyond = (
                    type(value)(v + 3 * rank for v in values)
                    if isinstance(value, list | tuple)
                    else value + 3 * rank + 1
                )
                is_same = self.digest(Set(name, other, is_risky=True)) == self.digest()
                if is_same and self.digest(Set(name, beyond, is_risky=True)) != self.digest():
                    self.axes.add(name)
