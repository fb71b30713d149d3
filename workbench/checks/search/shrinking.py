"""Making a failure small, and telling it from the failures that are known already."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.calls.call import Call
from workbench.checks.findings import Finding, Outcome
from workbench.checks.judging import Request
from workbench.checks.search.case import Case
from workbench.checks.search.edits import Edit, Make, Refill, Resize, Set, Tie
from workbench.checks.search.explorer import Explorer, Failure, Stop
from workbench.checks.search.family import (
    Family,
    call_of,
    parameters_of,
    portable_call,
    spell_parameters,
)
from workbench.runtime.examples import choices_of
from workbench.runtime.isolation import Lost

#: The work that shrinking one failure may take, and the size of a call that is cheap to repeat.
_MOST_WORK, _SMALL = 6e6, 10**5
_MOST_CAUSES, _MOST_LOOKS = 6, 12


def _identity(finding: Finding) -> tuple[str, str, str]:
    return finding.check, finding.kernel, finding.key


class Shrinker:
    def __init__(self, explorer: Explorer, family: Family, example: Call) -> None:
        self._explorer, self._family, self._example = explorer, family, example
        #: The ties, with their sizes in the example, and the case that the others are made from.
        self.sizes: dict[Tie, int] = {}
        self.base = Case()
        self._looks: dict[object, int] = {}

    def _again(self, case: Case, like: Finding, *, explains: bool = False) -> Finding | None:
        is_large = not case.of(Resize) and self._example.elements > 10 * _SMALL
        request = Request([like.check], is_thorough=not is_large, explains=explains)
        outcome = self._explorer.ask(self._family, case, request)
        return next((each for each in outcome.failures if _identity(each) == _identity(like)), None)

    def _without(self, case: Case, gone: Sequence[Edit]) -> Case:
        slots = {each.slot for each in gone}
        return case.minus(*gone).plus(*(each for each in self.base.edits if each.slot in slots))

    def consider(self, case: Case, outcome: Outcome) -> None:
        """Keep the outcome's failures that have a new cause."""
        explorer = self._explorer
        for finding in outcome.failures:
            allowed, spent = explorer.allowed, explorer.spent
            explorer.allowed = spent + _MOST_WORK
            try:
                if failure := self._new(case, finding, outcome.hung):
                    explorer.found.failures.append(failure)
            finally:  # A search goes as far, whatever it finds.
                explorer.allowed, explorer.spent = allowed, spent

    def _new(self, case: Case, finding: Finding, hung: bool) -> Failure | None:
        others = [f for f in self._explorer.found.failures if f.finding.check == finding.check]
        known = [each for each in others if _identity(each.finding) == _identity(finding)]
        self._looks[_identity(finding)] = looks = self._looks.get(_identity(finding), 0) + 1
        if len(others) >= _MOST_CAUSES or (known and (looks > _MOST_LOOKS or hung)):
            return None
        if any(not each.needed for each in known):
            return None
        failure = Failure(
            finding, self._family, case, tuple(e for e in case.edits if e not in self.base.edits)
        )
        try:
            if known:
                topics = {edit.topic for each in known for edit in each.needed}
                case = self._without(case, [each for each in case.edits if each.topic in topics])
                if not self._again(case, finding):
                    return None
            if finding.is_marginal and case.edits:
                draws = (case._replace(seed=case.seed + 1000 * n) for n in (1, 2))
                if not all(self._again(each, finding) for each in draws):
                    return None
        except Stop:
            return None if known else self._worded(failure)
        if not hung:
            failure = self._shrunk(failure._replace(case=case))
        is_repeated = any(
            {e.topic for e in each.needed} >= {e.topic for e in failure.needed} for each in known
        )
        return None if is_repeated or self._is_an_option(failure) else self._worded(failure)

    def _is_an_option(self, failure: Failure) -> bool:
        """True if it writes to an input only under a flag that changes nothing else."""
        flags = [e for e in failure.needed if type(e) is Set and type(e.value) is bool]
        if failure.finding.check != "mutation" or len(flags) != 1:
            return False
        with contextlib.suppress(Stop):
            cases = failure.case, failure.case.minus(*flags)
            alone = replace(self._family, has_reference=False)
            a, b = (self._explorer.ask(alone, each, Request((), is_probe=True)) for each in cases)
            if a.digest == b.digest:
                words = f"with {flags[0]}, {failure.finding.message.partition('. ')[0]}"
                self._explorer.found.note(Finding("mutation", words, flags[0].name, "remark"))
                return True
        return False

    def _shrunk(self, failure: Failure) -> Failure:
        """Drop every edit that it does not need, and then lower the sizes."""
        case, finding, first, needed = (
            failure.case,
            failure.finding,
            failure.finding,
            failure.needed,
        )

        def attempt(other: Case) -> bool:
            nonlocal case, finding
            if found := other != case and self._again(other, finding):
                case, finding = other, found
            return bool(found)

        with contextlib.suppress(Stop):
            finding = first = self._again(case, finding, explains=True) or finding
            for edit in reversed(case.edits):
                if edit not in self.base.edits:
                    attempt(self._without(case, [edit]))
            needed = tuple(each for each in case.edits if each not in self.base.edits)
            if self._example.elements < _SMALL and not needed:
                needed = tuple(
                    e for e in case.of(Resize) if not self._again(case.minus(e), finding)
                )
                needed = needed or case.edits[:1]
            # Another size brings new values too, and those may be all that it needs.
            is_sized = {type(each) for each in needed} == {
                Resize
            } and self._example.elements < _SMALL
            if is_sized and self._again(Case((redrawn := Refill((), ""),), case.seed), finding):
                needed = (redrawn,)
            for edit, least in self._ladders(case):
                low, high = (
                    least - 1,
                    edit.value if isinstance(edit, Make) else edit.size // edit.tie.unit,
                )
                step = 1  # Most faults show at a tiny size, and the rest from some size on.
                while high - low > 1:
                    size = min(low + step, (low + high) // 2)
                    lower = (
                        replace(edit, value=size)
                        if isinstance(edit, Make)
                        else replace(edit, size=size * edit.tie.unit)
                    )
                    low, high = (low, size) if attempt(case.plus(lower)) else (size, high)
                    step = 1 if size < least + 3 else high
        self._explorer.allowed += _MOST_WORK
        with contextlib.suppress(Stop):
            finding = self._again(case, finding, explains=True) or finding
        finding = finding._replace(
            cause=finding.cause
            if "got" not in first.arrays and not first.cause
            else first.cause or finding.cause
        )
        then, now = first.wrong, finding.wrong
        if first.pattern and then is not None and (now is None or not np.array_equal(then, now)):
            # A small case shows no pattern.
            finding = finding._replace(
                pattern=f"as first found, at shape {then.shape}, {first.pattern}"
            )
        return failure._replace(finding=finding, case=case, needed=needed, first=first)

    def _ladders(self, case: Case) -> list[tuple[Resize | Make, int]]:
        """Return an edit for each size as the case has it, the largest first, with its least."""
        if self._family.index is None:
            subject, given = self._explorer.subject, {each.name: each for each in case.of(Make)}
            kinds = choices_of(subject.name, subject.make).items()
            sizes = [(given.get(k, Make(k, v)), 1) for k, v in kinds if isinstance(v, int)]
            return [
                *sizes,
                *((given[k], 0) for k, v in kinds if k in given and not isinstance(v, int)),
            ]
        present = {each.tie.members: each for each in case.of(Resize)}
        edits = [present.get(tie.members, Resize(tie, size)) for tie, size in self.sizes.items()]
        return [
            (e, -(-max(1, e.tie.least) // e.tie.unit)) for e in sorted(edits, key=lambda e: -e.size)
        ]

    def _worded(self, failure: Failure) -> Failure:
        subject, family, case = self._explorer.subject, self._family, failure.case
        if family.index is None:
            with contextlib.suppress(Lost):
                failure = failure._replace(
                    call=self._explorer.in_worker(portable_call, family, case)
                )
        call = failure.call or (
            call_of(subject, family, case) if family.index is not None else None
        )
        words = [str(each) for each in failure.needed if type(each) not in (Resize, Make)]
        resized = [
            dim[0] for each in failure.needed if type(each) is Resize for dim in each.tie.dims
        ]
        for name in list(dict.fromkeys(resized))[:2]:
            a, b = (
                each.tensors[name].shape if name in each.tensors else each.constants.get(name)
                for each in (call or self._example, self._example)
            )
            how = "of shape" if name in self._example.tensors else "at"
            words += [f"{name} {how} {a} where the example has {b}"] if a != b else []
        if family.index is None:
            now, before = (parameters_of(subject, each) for each in (case, Case()))
            named = (each.name for each in failure.needed if type(each) is Make)
            words += [
                f"{name}={now[name]!r} where the example has {before[name]!r}" for name in named
            ]
        apart = ", ".join(words) or (
            "other values" if failure.needed else "nothing, since the example fails too"
        )
        made_by = spell_parameters(subject, case) if family.index is None else ""
        return failure._replace(apart=apart, finding=failure.finding._replace(made_by=made_by))
