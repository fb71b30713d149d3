"""One search: the examples, then what a survey learns of each, then edits alone and together."""

import contextlib
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.calls.call import Call
from workbench.checks.findings import Finding, Outcome
from workbench.checks.judging import Request
from workbench.checks.progress import Progress
from workbench.checks.search import limits
from workbench.checks.search.case import Case
from workbench.checks.search.domains import EXTREME
from workbench.checks.search.edits import Cast, Edit, Plant, Push, Refill, Resize
from workbench.checks.search.explorer import Explorer, Failure, Found, Stop
from workbench.checks.search.family import Family, portable_call
from workbench.checks.search.proposals import order
from workbench.checks.search.proposals.proposer import Proposer, Steps
from workbench.checks.search.shrinking import Shrinker
from workbench.checks.search.survey import Survey
from workbench.checks.subject import Subject
from workbench.errors import CallError
from workbench.runtime.isolation import Lost

#: At an effort of 1, the work for all the generated cases, and the most for one run of one.
_WORK, _RUN = 10e6, 4e5
#: With more elements, an example is spared the experiments that smaller cases can show.
_HUGE = 2**20
_MOST_THOROUGH = 10


def search(subject: Subject, seed: int, effort: float, seconds: float, progress: Progress) -> Found:
    explorer = Explorer(subject, seconds, progress.tick)
    with explorer.worker:
        indices: list[int | None] = [
            *range(len(subject.examples)),
            *([None] if subject.make else []),
        ]
        searches = [
            _Search(
                explorer, Family(i, seed, has_reference=subject.has_reference), effort, progress
            )
            for i in indices
        ]
        # A model's calls differ mostly in their sizes, so all would give the same generated cases.
        forms = {
            _form(each.example) if not subject.make else each.family.index is None: each
            for each in reversed(searches)
        }
        varied = [
            each
            for each in searches
            if each in forms.values() and (not subject.make or each.family.index is None)
        ]
        explorer.start_clock()
        for each in searches:
            each.run(1 / len(varied) if each in varied else 0)
    return explorer.found


def _form(call: Call) -> str:
    return repr(
        (
            [(len(t.shape), t.dtype) for t in call.tensors.values()],
            list(map(str, call.constants.values())),
            call.autocast,
        )
    )


def _in_turn(streams: Iterable[Steps]) -> None:
    queue = deque(streams)
    while queue:
        if next(queue[0], StopIteration) is StopIteration:
            queue.popleft()
        else:
            queue.rotate(-1)


class _Search:
    """The search from one example, which is itself tried at once."""

    def __init__(
        self, explorer: Explorer, family: Family, effort: float, progress: Progress
    ) -> None:
        self._explorer, self.family, self._effort, self._progress = (
            explorer,
            family,
            effort,
            progress,
        )
        self._subject, self._found = explorer.subject, explorer.found
        if family.index is None:
            try:
                example = explorer.worker.run(portable_call, family, Case())
            except Lost as lost:
                raise CallError(f"[{self._subject.name}] its inputs function {lost}.") from None
            assert example
        else:
            example = self._subject.examples[family.index]
        self.example, self._checks = example, self._subject.checks
        self._shrinker = Shrinker(explorer, family, example)
        self._rng = np.random.default_rng(family.seed)
        self._tried: dict[frozenset[Edit], Outcome] = {}
        #: The edits that were valid and found nothing, and the cases that reached something new.
        self._pool: dict[object, list[Edit]] = {}
        self._corpus: list[Case] = []
        self._features: set[Any] = set()
        self._first = explorer.ask(
            family,
            Case(seed=family.seed),
            Request(self._checks, is_thorough=example.elements <= _HUGE),
        )
        if self._first.refuser == "op":
            self._first.findings.append(
                Finding("shape", f"the op raised {self._first.reason}", "declined")
            )
        family.scales, family.usual = self._first.scales, self._first.reach.work
        family.most = max(_RUN, self._first.reach.work / 4)
        self._features |= self._first.reach.features
        self._found.coverage.add_example(self._subject, self._first)
        self._keep(self._first)
        for each in self._first.failures[:1]:
            progress.show(each)

    def _keep(self, outcome: Outcome) -> None:
        found = self._found
        found.judged.update(
            outcome.judged
            - {each.check for each in outcome.findings if each.status in ("failed", "inconclusive")}
        )
        for each in outcome.findings:
            if each.status != "failed" and each.message:
                found.note(each)
        for name in outcome.unheard:
            words = (
                f"the reference has no parameter {name!r}, so other values of it were not compared"
            )
            found.note(Finding("reference", words, "unheard", "remark"))

    def attempt(self, case: Case, *edits: Edit, is_thorough: bool = False) -> Outcome:
        """Try a case with some edits more, and keep all that it shows."""
        explorer, case = self._explorer, case.minus(*edits).plus(*edits)
        if (key := frozenset(case.edits)) in self._tried or not key:
            return self._tried.get(key, self._first)
        case = case._replace(seed=self.family.seed * 100_003 + next(explorer.seeds))
        failures = self._found.failures
        request = Request(
            self._checks,
            is_thorough=is_thorough,
            known={each.finding.key for each in failures},
            settled={
                (each.finding.check, each.finding.key) for each in failures if not each.needed
            },
        )
        outcome = explorer.ask(self.family, case, request)
        is_new = outcome.is_valid and not outcome.reach.features <= self._features
        self._features |= outcome.reach.features
        if is_new and outcome.is_clean:
            self._corpus.append(case)
            if (
                len(self._corpus) <= _MOST_THOROUGH * self._effort
                and outcome.reach.work < self.family.most
            ):
                outcome = explorer.ask(self.family, case, replace(request, is_thorough=True))
        self._tried[key] = outcome
        explorer.cases += 1
        self._progress.cases = explorer.cases
        self._found.coverage.add(outcome, ", ".join(map(str, edits or case.edits[-2:])))
        self._keep(outcome)
        if outcome.failures:
            self._progress.show(outcome.failures[0])
            self._shrinker.consider(case, outcome)
        if outcome.is_valid and not {e.key for e in outcome.failures} - {
            e.key for e in self._first.failures
        }:
            for each in edits[-1:] if outcome.reach.work < 2 * self.family.most else ():
                if each not in (known := self._pool.setdefault(each.topic, [])):
                    known.append(each)
        return outcome

    def run(self, share: float) -> None:
        """Search, with that share of the whole check's work."""
        explorer, first, family = self._explorer, self._first, self.family
        survey = Survey(explorer, family, self.example, first)
        whole = self._effort * (
            share * _WORK * (3 if first.reach.launches else 1) + 4 * first.reach.work
        )
        runs = bool(first.reach.work) and first.refuser != "op"  # Or it took its worker down.
        if (share or first.failures) and first.refuser != "op" and not first.hung:
            self._progress.begin("learning what its arguments are")
            explorer.allowed = explorer.spent + max(whole / 2, _WORK / 4)
            survey.run()
        self._shrinker.sizes, self._shrinker.base = survey.ties, survey.base
        self._shrinker.consider(Case(seed=family.seed), first)
        for case, outcome in survey.hangs if "shape" in self._checks else ():
            self._shrinker.consider(case, outcome)
        if not share or not runs:
            return
        start, proposer = explorer.spent, Proposer(survey, self.attempt)

        def until(part: float, words: str) -> contextlib.suppress:
            self._progress.begin(words)
            explorer.allowed = start + part * whole
            return contextlib.suppress(Stop)

        with until(0.55, "one change at a time"):
            self.attempt(survey.base, is_thorough=True)
            _in_turn(order.first(proposer))
        with until(0.75, "one change at a time"):
            _in_turn([*order.later(proposer), self._limits(survey, proposer)])
        with until(1.0, "several changes at once"):
            self._combine(survey, proposer)
        self._found.coverage.has_one_size |= survey.refused_a_size and not survey.ties
        for case, outcome in survey.obstacles:
            self._found.coverage.add_reason(outcome, str(case.edits[-1]))

    def _limits(self, survey: Survey, proposer: Proposer) -> Steps:
        for tie, ran in proposer.ran.items() if self._first.reach.launches else ():
            base, found = proposer.thin(tie), None
            if max(ran, default=0) > 32 and self._subject.runner.library == "torch":
                with contextlib.suppress(Lost):
                    found = self._explorer.in_worker(limits.probe, self.family, base, tie)
            for size, finding in found.findings if found and "memory" in self._checks else ():
                if finding.status == "remark":
                    self._found.note(finding)
                elif all(each.finding.key != finding.key for each in self._found.failures):
                    edit = Resize(tie, size)
                    self._found.failures.append(
                        Failure(
                            finding,
                            self.family,
                            base.plus(edit),
                            (edit,),
                            str(edit),
                            is_hollow=True,
                        )
                    )
            for size in found.turns if found else ():
                if size > max(ran):
                    yield self.attempt(base, Resize(tie, size))
                else:
                    yield self.attempt(survey.base, Resize(tie, size))

    def _pick(self, options: Any) -> Any:
        return options[self._rng.integers(len(options))]

    def _combine(self, survey: Survey, proposer: Proposer) -> None:
        """Try two or three edits at once, often on a case that reached something new."""
        topics = [topic for topic, edits in self._pool.items() if type(edits[0]) is not Resize]
        options = sum(len(self._pool[each]) for each in topics if isinstance(each, str | tuple))
        count = min(300, 25 + 6 * options + 60 * self.family.has_reference) * self._effort
        for _ in range(int(count) if topics else 0):
            case = (
                self._pick(self._corpus)
                if self._corpus and self._rng.random() < 0.4
                else survey.base
            )
            for tie, ran in proposer.ran.items():
                sizes = [
                    n for n in ran if 0 < n <= (9 * tie.unit if self._rng.random() < 0.8 else 300)
                ]
                if sizes and self._rng.random() < 0.5:
                    case = proposer.resized(case, tie, self._pick(sizes)) or case
            chosen = self._rng.permutation(len(topics))[: self._rng.integers(2, 4)]
            case = case.plus(*(self._pick(self._pool[topics[index]]) for index in chosen))
            if _fits_together(case):
                self.attempt(case)


def _fits_together(case: Case) -> bool:
    """True if the case's edits may be combined.

    Extreme values are known to be fair only in the dtype, and with the company, they had.
    """
    is_extreme = any(each.style in EXTREME for each in case.of(Refill)) or bool(case.of(Push))
    return not (is_extreme and (case.of(Cast) or case.of(Plant)))
