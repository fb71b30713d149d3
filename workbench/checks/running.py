"""`wb.check`: from the user's arguments to a report, here or on an executor."""

import contextlib
import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import Any

import cloudpickle
import numpy as np

from workbench.checks import sandbox, twins
from workbench.checks.case import Case
from workbench.checks.cases.survey import Trial, survey
from workbench.checks.lab import Lab
from workbench.checks.progress import Progress
from workbench.checks.properties import CHECKS
from workbench.checks.properties.verdict import Verdict
from workbench.checks.report import Report, Result
from workbench.checks.samples import sample_calls
from workbench.checks.sandbox import Sandbox
from workbench.checks.search import search
from workbench.checks.subject import Subject, holder_arguments
from workbench.errors import CallError, UnsupportedError
from workbench.hosted.defining import as_op
from workbench.runtime import limits, looking
from workbench.runtime.examples import Example
from workbench.schema.arrays import copied, describe
from workbench.schema.schema import nested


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

    The checks are shape, layout, mutation, aliasing, determinism, reference, precision, gradient
    and memory. The op may decline a generated call by raising `ValueError` or `TypeError`.

    Parameters
    ----------
    op : Op, or a function, autograd.Function or module of PyTorch, JAX, NumPy or Numba
        One that is not an op leaves nothing in the registry.
    args : tuple, optional
        The inputs. By default, the op's examples are used.
    attrs : dict, optional
    reference : callable, optional
        It takes what the op takes, and returns what the op should.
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
    op = as_op("check", op, args, attrs)
    examples = sample_calls("check", op, args, attrs)
    _validate(op.name, reference, {"rtol": rtol, "atol": atol}, seed, executor)
    if not op.backends:
        raise UnsupportedError(f"[{op.name}] has no kernel to check. Give it one.")
    results: list[Result] = []
    with warnings.catch_warnings(), looking.leaving_no_trace():
        hosted = op._program().definition.hosting
        groups = twins.twins_of(op, examples, lenient=not reference) if hosted else [(op, examples)]
        for each, calls in groups:
            code = each._program().definition.code
            theirs = twins.Reference(code, reference) if hosted and reference else reference
            subject = Subject(each, theirs, rtol, atol, holder_arguments(each))
            results += _check(
                subject, [_as_case(subject, call, int(seed)) for call in calls], executor
            )
    worst = (min((r for r in results if r.name == name), key=_rank) for name in CHECKS)
    return Report(op.name, subject.program.number, worst)


def _rank(result: Result) -> int:
    return ("failed", "inconclusive", "passed", "skipped").index(result.status)


def _check(subject: Subject, cases: list[Case], executor: Executor | None) -> list[Result]:
    with Progress(f"checking {subject.op.name}", len(CHECKS) + 1) as progress:
        progress.begin("deriving cases")
        if executor is None:
            verdicts = _here(subject, cases, progress)
        else:
            verdicts = _elsewhere(subject, cases, progress, executor)
    return [Result(name, each, subject.schema, subject.twin) for name, each in verdicts.items()]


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


def _as_case(subject: Subject, example: Example, seed: int) -> Case:
    args, kwargs = example.arguments()
    inputs, values = subject.program.binder.bind(args, kwargs)
    attrs = {
        a.name: copied(value)
        for a, value in zip(subject.schema.attributes, values, strict=True)
        if a.name in kwargs or value is not a.default
    }
    return Case(
        nested(map(len, inputs), (a.copy() for port in inputs for a in port)), attrs, seed=seed
    )


@contextlib.contextmanager
def _open_lab(subject: Subject) -> Iterator[Lab]:
    if subject.can_crash:
        with Sandbox(subject) as lab:
            yield lab
    else:
        with limits.allowing(sandbox.PATIENCE, first=4 * sandbox.PATIENCE):
            yield Lab(subject)


def _survey(lab: Lab, cases: list[Case], tick: Callable[[], None]) -> list[Trial]:
    trials = [trial for case in cases for trial in survey(lab, case, tick)]
    if not any(trial.admission.backends for trial in trials):
        lab.run(_run_example, cases[0])  # It raises the reason.
    return trials


def _run_example(subject: Subject, case: Case) -> None:
    subject.run(case, subject.backends[0])


def _here(subject: Subject, cases: list[Case], progress: Progress) -> dict[str, Verdict]:
    with _open_lab(subject) as lab:
        trials, verdicts = _survey(lab, cases, progress.tick), {}
        for name in CHECKS:
            progress.begin(name)
            verdicts[name] = search(lab, name, trials, progress.tick)
    return verdicts


def _elsewhere(
    subject: Subject, cases: list[Case], progress: Progress, executor: Executor
) -> dict[str, Verdict]:
    # As bytes, which every executor can carry, and which give each task a copy of its own.
    payload = cloudpickle.dumps(subject)
    futures: list[Future[Any]] = [executor.submit(_survey_task, payload, cloudpickle.dumps(cases))]
    try:
        trials, verdicts = _await(futures[0], progress), {}
        futures += [executor.submit(_search_task, payload, name, trials) for name in CHECKS]
        for name, future in zip(CHECKS, futures[1:], strict=True):
            progress.begin(name)
            verdicts[name] = pickle.loads(_await(future, progress))
        return verdicts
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


def _survey_task(subject: bytes, cases: bytes) -> bytes:
    with _open_lab(pickle.loads(subject)) as lab:
        return bytes(cloudpickle.dumps(_survey(lab, pickle.loads(cases), lambda: None)))


def _search_task(subject: bytes, name: str, trials: bytes) -> bytes:
    with _open_lab(pickle.loads(subject)) as lab:
        return bytes(cloudpickle.dumps(search(lab, name, pickle.loads(trials), lambda: None)))
