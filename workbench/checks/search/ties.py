"""Finding out by trial which of an example's dimensions can change, and which must do so together.

Dimensions of one size are taken to be tied until a trial shows that they can part.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

from workbench.calls.call import Call
from workbench.calls.runner import REFERENCE
from workbench.checks.findings import Outcome
from workbench.checks.search.case import Case
from workbench.checks.search.domains import Dim, sizes_of
from workbench.checks.search.edits import Plant, Resize, Tie
from workbench.libraries.nesting import leaves

_MOST_TRIALS = 40
#: Sizes up to this are tried at twice their length, and longer ones at a shorter length.
_SHORT = 16


class Ties:
    def __init__(
        self,
        example: Call,
        first: Outcome,
        probe: Callable[[Case], Outcome],
        *,
        is_bare: bool,
        judge: str | None,
        roomy: Collection[Dim],
    ) -> None:
        """`first` is the example's outcome. The judge is the reference, or a plain kernel.

        The `roomy` dimensions are cut into segments, so they stay fairly long.
        """
        self._example, self._first, self._probe = example, first, probe
        self._is_bare, self._judge, self._roomy = is_bare, judge, roomy
        self._sizes = sizes_of(example)
        self._listed = [n for n in first.reach.constants.get("", ()) if type(n) is int and n > 1]
        #: It gets smaller as ties are found, so that later trials cost less.
        self.base = Case()
        self.found: dict[Tie, int] = {}

    def _now(self) -> dict[Dim, int]:
        return self._sizes | {
            d: n for e in self.base.of(Resize) for d, n in e.tie.at(e.size).items()
        }

    def _at(self, tie: Tie | Sequence[Dim], size: int) -> Outcome:
        return self._probe(
            self.base.plus(Resize(tie if isinstance(tie, Tie) else Tie.of(tie), size))
        )

    def _is_sound(self, outcome: Outcome) -> bool:
        """True if it is valid, and shows no fault that the example does not."""
        known = {each.key for each in self._first.failures}
        return outcome.is_valid and all(each.key in known for each in outcome.failures)

    def _takes(self, outcome: Outcome) -> bool:
        """True if the op takes a change of sizes.

        With no judge, a bare kernel has to work or to be told of the change.
        """
        if not outcome.is_valid or self._is_sound(outcome):
            return outcome.is_valid
        return bool(self._judge) or outcome.reach.integers != self._probe(self.base).reach.integers

    def _is_vouched_for(self, outcome: Outcome) -> bool:
        """True if the judge took a case on which the op fails."""
        return bool(self._judge) and (
            self._judge == REFERENCE
            or all(e.kernel not in ("", self._judge) for e in outcome.failures)
        )

    def _others(self, size: int) -> Iterator[int]:
        """Yield sizes to try in place of one, unlike any in the call or its launches."""
        taken = set(self._now().values()) | self._probe(self.base).reach.integers
        if size > _SHORT:
            divisors = (n for n in range(size // 2, 1, -1) if size % n == 0 and n not in taken)
            yield from itertools.islice(divisors, 1)
            yield next(
                n
                for n in range(size - 1, 0, -1)
                if (n not in taken and (n - size) % 2 == 0) or n == 1
            )
        if size <= _SHORT or self._example.elements < 2**18:
            yield next(n for n in itertools.count(2 * size or 3, size or 1) if n not in taken)
            yield from [2 * size] if 2 * size in taken else []
        yield from (n for n in self._listed[:4] if n != size and n < 64 * size)

    def find(self) -> None:
        tensors, stuck = self._example.tensors, list[list[Dim]]()
        groups = {
            n: [d for d, m in self._sizes.items() if m == n]
            for n in sorted({*self._sizes.values()}, reverse=True)
        }
        for size, group in groups.items():
            axes, numbers = (
                [d for d in group if (d[0] in tensors) == kind] for kind in (True, False)
            )
            if not axes or size == 1 or not self._may_resize(axes, size):
                continue
            # An integer of the same size belongs to the group only if the group needs it.
            options = dict.fromkeys([(), tuple(numbers), *((each,) for each in numbers[:3])])
            others = [*self._others(size)]
            if all(tensors[label].dtype.kind in "iu" for label, _ in axes):
                others += [n for n in (size + 1, size - 1) if n]  # Few distinct ones may fit.
            trials = [([*axes, *more], n) for n in others for more in options]
            outcomes = []
            for dims, other in trials:
                outcomes.append(self._at(dims, other))
                if self._is_sound(outcomes[-1]):
                    break
            taken = [t for t, each in zip(trials, outcomes, strict=False) if self._takes(each)]
            dims, other = (
                trials[len(outcomes) - 1]
                if self._is_sound(outcomes[-1])
                else next(iter(taken), (axes, 0))
            )
            stuck += self._split(dims, other or trials[0][1], is_free=bool(other))
        self._relate(
            stuck + [[d] for d, n in self._sizes.items() if d[0] not in tensors and n > 1][:4],
            len(stuck),
        )
        self._unfold(
            [d for d in groups.get(1, ()) if d[0] in tensors and not tensors[d[0]].is_own],
            groups.get(1, []),
        )

    def _may_resize(self, axes: list[Dim], size: int) -> bool:
        """True if that dimension may be changed.

        A module's size can change only if its attributes show all that depends on that size.
        """
        tensors = self._example.tensors
        if not any(tensors[label].is_own for label, _ in axes):
            return True
        values = (v if isinstance(v, tuple) else (v,) for v in leaves(self._example.module))
        declared = {n for each in values for n in each if type(n) is int}
        own = {
            n for (label, _), n in self._sizes.items() if label in tensors and tensors[label].is_own
        }
        is_named = size in declared or not all(tensors[label].is_own for label, _ in axes)
        return (
            size > 1 and is_named and all(n in declared for n in own if n > size and n % size == 0)
        )

    def _split(self, group: list[Dim], other: int, *, is_free: bool) -> list[list[Dim]]:
        """Keep the parts of a group that can change alone. Return any rest that cannot change."""
        tensors, parts = self._example.tensors, list[list[Dim]]()
        own = {dim for dim in group if dim[0] in tensors and tensors[dim[0]].is_own}
        # First the parts that the op gets right, so that no other leans on one of them.
        for is_strict, part in itertools.product((True, False), self._parts(group)[:_MOST_TRIALS]):
            rest = [dim for dim in group if dim not in part]
            if not (rest and {*part} <= {*group}) or (own & {*part} and own & {*rest}):
                continue
            if is_strict and not self._is_sound(self._at(part, other)):
                continue
            # Code that reads only as much as one side has would take just one of these.
            if self._parts_alone(part, other) and (
                not is_free or self._parts_alone(rest, other, or_refuses=True)
            ):
                parts.append(list(part))
                group = rest
        for dims in parts + [group] * is_free:
            self._keep(Tie.of(dims), other)
        return [] if is_free else [group]

    def _parts_alone(self, part: Sequence[Dim], other: int, *, or_refuses: bool = False) -> bool:
        outcome = self._at(part, other)
        if not outcome.is_valid:
            return or_refuses and outcome.is_guarded
        if not (self._is_sound(outcome) or self._is_vouched_for(outcome)):
            return False
        if self._is_bare:  # It may assume that they are equal, unless its launch is told of both.
            is_sound, integers = self._is_sound(outcome), outcome.reach.integers
            is_felt = (is_sound or not integers) and outcome.shapes != self._probe(self.base).shapes
            is_agreed = is_sound and bool(self._judge)
            is_told = other in integers or is_felt or (is_agreed and not integers)
            return is_told and (is_agreed or self._is_read(part, other, outcome))
        # A library's compiled function may not check its sizes, and read only as much as it needs.
        is_checked = self._first.reach.has_own_code or self._judge == REFERENCE
        return (is_checked and self._is_sound(outcome)) or self._is_read(part, other, outcome)

    def _is_read(self, part: Sequence[Dim], other: int, outcome: Outcome) -> bool:
        """True if the last slice along it matters to the result."""
        case, tensors = self.base.plus(Resize(Tie.of(part), other)), self._example.tensors
        floats = [dim for dim in part if dim[0] in tensors and tensors[dim[0]].is_real]
        changed = (
            self._probe(case.plus(Plant(label, n, ("last", axis))))
            for label, axis in floats[:1]
            for n in (0.7, 9.0)
        )
        return (
            not floats
            or outcome.digest is None
            or any(each.digest != outcome.digest for each in changed)
        )

    def _parts(self, group: list[Dim]) -> list[tuple[Dim, ...]]:
        """Return likely subsets, the smallest first."""
        tensors, by_axis = self._example.tensors, dict[object, list[Dim]]()
        for label, axis in (dim for dim in group if dim[0] in tensors):
            for key in (axis, axis - len(tensors[label].shape)):
                by_axis.setdefault(key, []).append((label, axis))
        parts = [
            p
            for n in ((1, 2, 3) if len(group) <= 6 else (1,))
            for p in itertools.combinations(group, n)
        ]
        aligned = list(map(tuple, by_axis.values()))
        return (
            sorted(dict.fromkeys([*aligned, *parts]), key=len)
            if len(group) <= 12
            else aligned + parts
        )

    def _relate(self, stuck: list[list[Dim]], count: int) -> None:
        """Tie groups that cannot change alone, but can in proportion or at a fixed distance.

        The first `count` are of tensors, and the others are integers.
        """
        pairs = [p for p in itertools.combinations(stuck, 2) if p[0] in stuck[:count]]
        for groups in [*pairs[:_MOST_TRIALS], *([tuple(stuck[:count])] if count > 2 else [])]:
            dims = [dim for group in groups for dim in group]
            if any(dim in tie.dims for tie in self.found for dim in dims) or len({*dims}) < len(
                dims
            ):
                continue
            sizes = [self._sizes[dim] for dim in dims]
            unit, least = math.gcd(*sizes), min(sizes)
            for tie in (
                Tie(tuple((dim, self._sizes[dim] // (unit or 1), 0) for dim in dims)),
                Tie(tuple((dim, 1, self._sizes[dim] - least) for dim in dims)),
            ):
                size = tie.size_in(self._sizes) if least else 0
                other = size // 2 if size > _SHORT else 2 * size
                if size and self._takes(self._at(tie, other)):
                    self._keep(tie, other)
                    break

    def _unfold(self, ones: list[Dim], every: list[Dim]) -> None:
        """Grow the dimensions of size 1, as many together as can, since fewer might broadcast."""
        other = next(n for n in itertools.count(2) if n not in self._now().values())
        numbers = [dim for dim in every if dim[0] not in self._example.tensors]
        parts = [p for p in self._parts(ones) if len({label for label, _ in p}) == len(p)]
        for part in sorted(parts, key=len, reverse=True)[:_MOST_TRIALS]:
            if any(dim in tie.dims for tie in self.found for dim in part):
                continue
            for dims in ([*part], *([*part, each] for each in numbers[:2])):
                outcome = self._at(dims, other)
                is_felt = outcome.shapes != self._probe(self.base).shapes or not self._is_bare
                if (
                    self._takes(outcome)
                    and (is_felt or self._is_sound(outcome))
                    and self._is_read(part, other, outcome)
                ):
                    self.found[Tie.of(dims)] = 1
                    if self._is_sound(outcome):
                        self.base = self.base.plus(Resize(Tie.of(dims), other))
                    break

    def _keep(self, tie: Tie, other: int) -> None:
        """Find the step of its sizes, and give it a small size in the base."""
        size = tie.size_in(self._sizes)
        common = math.gcd(size, other)
        steps = [n for n in range(1, min(common, 64) + 1) if common % n == 0]
        start = min(size, other)
        unit = next((n for n in steps if self._takes(self._at(tie, start + n))), common or 1)
        taken = set(self._now().values())
        smaller = [unit * n for n in (3, 5, 4, 6, 7, 2, 8, 16, 32, 64) if unit * n < size]
        smaller = [n for n in smaller if n not in taken] + [n for n in (other,) if n < size]
        if any(dim in self._roomy for dim in tie.dims):
            smaller = [n for n in smaller if n >= 32]
        small = next(
            (n for n in smaller[:8] + smaller[-1:] if self._is_sound(self._at(tie, n))), size
        )
        # A bare kernel does not broadcast, and that may be all that lets a size of 1 pass.
        is_broadcast = (
            self._is_bare
            and not self._at(tie, 2 * unit).is_valid
            and not self._is_sound(self._at(tie, 1))
        )
        # Code that reads fixed places, as `boxes[:, 3]` does, fails below them and not above.
        below, above = (
            (self._at(tie, size + n) for n in (-1, 1)) if 1 < size <= 8 else (self._first,) * 2
        )
        is_positional = (
            any(e.is_trouble for e in below.failures)
            and not self._is_vouched_for(below)
            and self._is_sound(above)
            and not self._is_bare
        )
        tie = tie._replace(unit=unit, least=size if is_positional else 2 * is_broadcast)
        self.found[tie] = size
        self.base = self.base.plus(Resize(tie, small)) if small != size else self.base
