"""`wb.check`: from the user's arguments to a report, here or on an executor."""

import contextlib
import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import Any

import cloudpickle
import numpy as np

from workbench.checks import budget, sandbox, twins
from workbench.checks.budget import Budget
from workbench.checks.case import Case, layout_of
from workbench.checks.cases.survey import Survey, survey
from workbench.checks.coverage import Coverage
from workbench.checks.lab import Lab
from workbench.checks.progress import Progress
from workbench.checks.properties import CHECKS
from workbench.checks.properties.verdict import Verdict
from workbench.checks.report import Report, Result
from workbench.checks.reproducer import Origin
from workbench.checks.samples import sample_calls
from workbench.checks.sandbox import Sandbox
from workbench.checks.search import search
from workbench.checks.subject import Subject
from workbench.errors import CallError, UnsupportedError
from workbench.hosted.defining import as_op
from workbench.live import copies
from workbench.live.holder import holder_arguments
from workbench.live.op import Op
from workbench.live.revision import Revision
from workbench.runtime import limits, looking
from workbench.runtime.examples import REFERENCE, Example
from workbench.schema.arrays import copied, describe
from workbench.schema.schema import nested

# The share of the time that goes to making cases, at most.
_SURVEYING = 0.35


def check(
    op: Any,
    args: Any = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
) -> Report:
    """Look for a call on which the op is wrong, starting from one on which it works.

    The checks are shape, layout, mutation, aliasing, determinism, reference, precision, gradient,
    memory, nonfinite and races. The op declines a generated call with a `raise` or `assert` of its
    own.

    Parameters
    ----------
    op : Op, Revision, or a function, autograd.Function or module of PyTorch, JAX, NumPy or Numba
        One that is not an op leaves nothing in the registry.
    args : tuple, optional
        The inputs. By default, the op's examples are used.
    attrs : dict, optional
    reference : callable, optional
        It takes what the op takes, and returns what the op should. By default, the op's own.
    rtol, atol : float, optional
        For the reference check, in place of the tolerances by dtype.
    seed : int
    executor : concurrent.futures.Executor, optional
        Runs the checks side by side. The report is the same.

    Returns
    -------
    Report
        With `ok`, `failed` and `raise_if_failed()`, and a result for each check's name.
    """
    live, op = (op._lineage.handle, _of_revision(op)) if isinstance(op, Revision) else (op, op)
    op = as_op("check", op, args, attrs)
    examples, notes = sample_calls("check", op, args, attrs), op._catalog.notes(op._lineage)
    _validate(op.name, reference, {"rtol": rtol, "atol": atol}, seed, executor)
    if not op.backends:
        raise UnsupportedError(f"[{op.name}] has no kernel to check. Give it one.")
    origin = Origin(live, reference, rtol, atol)
    reference = notes.get(REFERENCE) if reference is None else reference
    results, coverage = list[Result](), Coverage()
    with looking.own_warning_filters(), looking.leaving_no_trace():
        groups = subjects(op, examples, reference, rtol, atol)
        whole = Budget(_seconds(groups[0][0]))
        for index, (subject, calls) in enumerate(groups):
            cases = [as_case(subject, call, int(seed)) for call in calls]
            share = whole.share(1 / (len(groups) - index))
            surveys, verdicts = _check(subject, cases, notes, share, executor)
            results += [
                Result(name, v, subject.schema, subject.twin) for name, v in verdicts.items()
            ]
            for each in surveys:
                coverage.add(subject, each)
    worst = (min((r for r in results if r.name == name), key=_rank) for name in CHECKS)
    return Report(op.name, subject.program.number, worst, coverage, origin)


def _seconds(subject: Subject) -> float:
    return budget.seconds() * (3 if subject.uses_addresses else 1)


def _of_revision(revision: Revision) -> Op:
    revision._route()  # It raises if its op has ended.
    op = copies.pinned(revision._program())
    op._lineage.given = list(revision._lineage.given)
    return op


def subjects(
    op: Op, examples: list[Example], reference: Any, rtol: float | None, atol: float | None
) -> list[tuple[Subject, list[Example]]]:
    """One, or for an op with no schema, one for each form of call."""
    if not op._program().definition.hosting:
        return [(Subject(op, reference, rtol, atol, holder_arguments(op)), examples)]
    found = []
    for each, calls in twins.twins_of(op, examples):
        twin = each._program().definition.code
        theirs = None if reference is None else twins.Reference(twin, reference)
        found.append((Subject(each, theirs, rtol, atol, {}), calls))
    return found


def _rank(result: Result) -> int:
    return ("failed", "inconclusive", "passed", "skipped").index(result.status)


def _check(
    subject: Subject,
    cases: list[Case],
    waived: Mapping[str, Any],
    allowed: Budget,
    executor: Executor | None,
) -> tuple[list[Survey], dict[str, Verdict]]:
    names = [name for name in CHECKS if name not in waived]
    with Progress(f"checking {subject.op.name}", len(names) + 1) as progress:
        progress.begin("deriving cases")
        allowed.tick = progress.tick
        if executor is None:
            surveys, verdicts = _here(subject, cases, names, progress, allowed)
        else:
            surveys, verdicts = _elsewhere(subject, cases, names, progress, executor)
    for name in CHECKS.keys() - names:
        reason = f"Waived: {waived[name]}"
        verdicts[name] = Verdict("skipped", reason, remarks=reason)
    return surveys, verdicts


def _validate(
    op: str, reference: Any, tolerances: dict[str, Any], seed: Any, executor: Any
) -> None:
    def is_tolerance(value: Any) -> bool:
        return isinstance(value, int | float | np.floating) and 0 <= float(value) < math.inf

    for name, value, fits, wanted in (
        ("reference", reference, reference is None or callable(reference), "a function"),
        *(
            (k, v, v is None or is_tolerance(v), "a number, 0 or more")
            for k, v in tolerances.items()
        ),
        ("seed", seed, isinstance(seed, int | np.integer) and seed >= 0, "an integer, 0 or more"),
        (
            "executor",
            executor,
            executor is None or hasattr(executor, "submit"),
            "a concurrent.futures executor",
        ),
    ):
        if not fits:
            raise CallError(f"[{op}] check got {describe(value)} for {name}. Give it {wanted}.")


def as_case(subject: Subject, example: Example, seed: int) -> Case:
    args, kwargs = example.arguments()
    inputs, values = subject.program.binder.bind(args, kwargs)
    attrs = {
        a.name: copied(value)
        for a, value in zip(subject.schema.attributes, values, strict=True)
        if a.name in kwargs or value is not a.default
    }
    return Case(
        nested(
            map(len, inputs),
            (np.require(a, None, ["C", "W", "O"]) for port in inputs for a in port),
        ),
        attrs,
        seed=seed,
        strides=tuple(layout_of(a) for port in inputs for a in port),
        upstream=tuple(example.upstream),
    )


@contextlib.contextmanager
def open_lab(subject: Subject) -> Iterator[Lab]:
    if subject.can_crash:
        with Sandbox(subject) as lab:
            yield lab
    else:
        with limits.allowing(sandbox.PATIENCE, first=4 * sandbox.PATIENCE):
            yield Lab(subject)


def _survey(lab: Lab, cases: list[Case], allowed: Budget) -> list[Survey]:
    allowed = allowed.share(_SURVEYING)
    # A model's calls differ mostly in their sizes, so all would give the same generated cases.
    forms = [
        repr(([(a.ndim, a.dtype) for a in case.arrays], case.attrs)) if lab.subject.twin else i
        for i, case in enumerate(cases)
    ]
    surveys = [
        survey(lab, case, allowed.share(1 / len({*forms[i:]})), varies=forms.index(forms[i]) == i)
        for i, case in enumerate(cases)
    ]
    if not any(each.trials[0].admission.backends for each in surveys):
        lab.run(_run_example, cases[0])  # It raises the reason.
    return surveys


def _search(lab: Lab, name: str, surveys: list[Survey], allowed: Budget) -> Verdict:
    rounds = itertools.zip_longest(*(each.trials for each in surveys))
    in_turn = [trial for trials in rounds for trial in trials if trial]
    return search(lab, name, in_turn, allowed, all(each.is_whole for each in surveys))


def _run_example(subject: Subject, case: Case) -> None:
    subject.run(case, subject.backends[0])


def _here(
    subject: Subject, cases: list[Case], names: list[str], progress: Progress, allowed: Budget
) -> tuple[list[Survey], dict[str, Verdict]]:
    """The light checks come first, and the others get the time that they leave."""
    weights = {name: CHECKS[name].weight * (not CHECKS[name].obstacle(subject)) for name in names}
    with open_lab(subject) as lab:
        surveys, verdicts = _survey(lab, cases, allowed), {}
        for name in sorted(names, key=weights.__getitem__):
            progress.begin(name)
            share = allowed.share(weights[name] / (sum(weights.values()) or 1))
            verdicts[name] = _search(lab, name, surveys, share)
            weights[name] = 0
    return surveys, verdicts


def _elsewhere(
    subject: Subject, cases: list[Case], names: list[str], progress: Progress, executor: Executor
) -> tuple[list[Survey], dict[str, Verdict]]:
    # As bytes, which every executor can carry, and which give each task a copy of its own.
    payload, seconds = cloudpickle.dumps(subject), _seconds(subject)
    futures = [executor.submit(_survey_task, payload, cloudpickle.dumps(cases), seconds)]
    try:
        surveys, verdicts = _await(futures[0], progress), {}
        futures += [executor.submit(_search_task, payload, n, surveys, seconds / 2) for n in names]
        for name, future in zip(names, futures[1:], strict=True):
            progress.begin(name)
            verdicts[name] = pickle.loads(_await(future, progress))
        return pickle.loads(surveys), verdicts
    finally:
        for future in futures:
            future.cancel()


def _await(future: "Future[bytes]", progress: Progress) -> bytes:
    while True:
        try:
            return future.result(timeout=0.25)
        except TimeoutError:
            if future.done():
                return future.result()
            progress.tick()


def _survey_task(subject: bytes, cases: bytes, seconds: float) -> bytes:
    with open_lab(pickle.loads(subject)) as lab:
        return bytes(cloudpickle.dumps(_survey(lab, pickle.loads(cases), Budget(seconds))))


def _search_task(subject: bytes, name: str, surveys: bytes, seconds: float) -> bytes:
    with open_lab(pickle.loads(subject)) as lab:
        verdict = _search(lab, name, pickle.loads(surveys), Budget(seconds))
        return bytes(cloudpickle.dumps(verdict))
