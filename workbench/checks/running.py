"""`wb.check`: from the user's arguments to a report."""

import contextlib
import math
import os
import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from workbench.calls.samples import runner_for, sample_calls
from workbench.checks import conclusions
from workbench.checks.progress import Progress
from workbench.checks.report import Report
from workbench.checks.reproducer import Origin
from workbench.checks.search.searching import search
from workbench.checks.subject import Subject
from workbench.errors import CallError, UnsupportedError, WorkbenchError
from workbench.hosted.defining import as_op, library_of_code
from workbench.interpreter import gpus
from workbench.interpreter.cuda import state
from workbench.live import copies
from workbench.live.op import Op
from workbench.live.revision import Revision
from workbench.runtime.examples import CHECK_NAMES, INPUTS, REFERENCE, choices_of
from workbench.schema.arrays import describe

_MOST_KEPT, _MOST_KEPT_ELEMENTS = 64, 2**22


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
    inputs: Callable[..., Any] | None = None,
    effort: float = 1.0,
    gpu: str | None = None,
) -> Report:
    """Look for a call on which the op is wrong, starting from one on which it works.

    The checks are shape, layout, mutation, aliasing, determinism, reference, precision, gradient,
    memory, nonfinite and races. The op declines a generated call with a `raise` or `assert` of its
    own. All of your code runs in another process.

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
        Runs the search as one of its tasks. The report is the same.
    inputs : callable, optional
        It makes valid calls, as described under `op.inputs`. By default, the op's own.
    effort : float
        Scales how much is tried.
    gpu : str, optional
        The GPU that Triton kernels must compile for and fit. By default, the simulated one, or an
        H100.

    Returns
    -------
    Report
        With `status`, `ok`, `failed` and `raise_if_failed()`, and a result for each check's name.
    """
    subject, origin = subject_of("check", op, args, attrs, reference, inputs, gpu)
    _validate(subject.name, {"rtol": rtol, "atol": atol}, seed, effort, executor)
    subject.rtol, subject.atol = rtol, atol
    return report_on(subject, origin._replace(rtol=rtol, atol=atol), int(seed), effort, executor)


def subject_of(
    who: str,
    op: Any,
    args: Any = None,
    attrs: Any = None,
    reference: Any = None,
    inputs: Any = None,
    gpu: str | None = None,
) -> tuple[Subject, Origin]:
    """Read the arguments that `wb.check` and `wb.debug` share."""
    target, op = (op._lineage.handle, _of_revision(op)) if isinstance(op, Revision) else (op, op)
    is_unknown = inputs is not None and args is None and not isinstance(op, Op)
    op = as_op(who, op, args, attrs, _library_of(op, inputs) if is_unknown else "")
    if not (reference is None or callable(reference)):
        problem = f"{who} got {describe(reference)} for reference. Give it a function."
        raise CallError(f"[{op.name}] {problem}")
    if not op.backends:
        raise UnsupportedError(f"[{op.name}] has no kernel to {who}. Give it one.")
    chosen, notes = gpus.chosen if gpu is None else gpus.named(gpu), op._catalog.notes(op._lineage)
    make = inputs if inputs is not None or args is not None else notes.get(INPUTS)
    if make is not None:
        choices_of(op.name, make)
    runner = runner_for(op, op._program(), notes.get(REFERENCE) if reference is None else reference)
    has_examples = make is None or args is not None or op._catalog.examples(op._lineage)
    examples = sample_calls(who, runner, args, attrs) if has_examples else []
    checks = tuple(name for name in CHECK_NAMES if name not in notes)
    origin = Origin(target, reference, None, None, chosen, bool(state.whole))
    return Subject(runner, examples, make, None, None, checks, chosen), origin


def report_on(
    subject: Subject, origin: Origin, seed: int, effort: float, executor: Executor | None = None
) -> Report:
    op, job = subject.runner.op, _Job(subject, seed, effort, _seconds())
    notes = op._catalog.notes(op._lineage)
    try:
        with Progress(f"checking {op.name}") as progress:
            found = job.run(progress) if executor is None else _elsewhere(job, executor, progress)
    except KeyboardInterrupt:
        found = None
    if found is None:  # Raised here, so that its traceback is short.
        raise KeyboardInterrupt(f"The check of {op.name} was stopped. Nothing has changed.")
    report = conclusions.report_of(subject, found, notes, origin)
    _keep_failures(op, report)
    return report


def _keep_failures(op: Op, report: Report) -> None:
    """Add the failing calls to the op, for the tests of a standalone module."""
    failures = (each for name in report.failed for each in report[name].failures)
    small = (
        e
        for e in failures
        if e._call and not e._is_example and e._call.elements <= _MOST_KEPT_ELEMENTS
    )
    for failure in small:
        with contextlib.suppress(WorkbenchError):
            example = op._as_example(*(failure.case or ((), {})))
            if all(each.digest != example.digest for each in op._lineage.failures):
                op._lineage.failures.append(example)
    del op._lineage.failures[:-_MOST_KEPT]


def _library_of(target: Any, make: Any) -> str:
    """Return the library that the code uses, for an op with no arguments to tell by."""
    found = (library_of_code(each, has_arrays=False) for each in (make, target) if callable(each))
    return next((name for name in found if name != "numpy"), "numpy")


def _of_revision(revision: Revision) -> Op:
    revision._route()  # It raises if its op has ended.
    op = copies.pinned(revision._program())
    op._lineage.given = list(revision._lineage.given)
    return op


def _seconds() -> float:
    text = os.environ.get(conclusions.CAP) or "inf"
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise CallError(f"{conclusions.CAP} is {text!r}. Set it to a number of seconds, or unset it.")


def _validate(op: str, tolerances: dict[str, Any], seed: Any, effort: Any, executor: Any) -> None:
    def is_amount(value: Any) -> bool:
        return isinstance(value, int | float | np.floating) and 0 <= float(value) < math.inf

    for name, value, fits, wanted in (
        *((k, v, v is None or is_amount(v), "a number, 0 or more") for k, v in tolerances.items()),
        ("seed", seed, isinstance(seed, int | np.integer) and seed >= 0, "an integer, 0 or more"),
        ("effort", effort, is_amount(effort) and effort > 0, "a number above 0"),
        (
            "executor",
            executor,
            executor is None or hasattr(executor, "submit"),
            "a concurrent.futures executor",
        ),
    ):
        if not fits:
            raise CallError(f"[{op}] check got {describe(value)} for {name}. Give it {wanted}.")


@dataclass
class _Job:
    subject: Subject
    seed: int
    effort: float
    seconds: float
    #: A thread of an executor can be told to stop. Another process has a copy, and cannot.
    is_wanted: bool = True

    def run(self, progress: Progress) -> Any:
        return search(self.subject, self.seed, self.effort, self.seconds, progress)

    def __call__(self) -> bytes:
        return bytes(cloudpickle.dumps(self.run(Progress("", self._heed))))

    def _heed(self, _: str) -> None:
        if not self.is_wanted:
            raise InterruptedError("The check was stopped.")


def _elsewhere(job: _Job, executor: Executor, progress: Progress) -> Any:
    future = executor.submit(job)
    try:
        while True:
            try:
                return pickle.loads(future.result(timeout=0.1))
            except TimeoutError:
                if future.done():
                    return pickle.loads(future.result())
                progress.tick()
    finally:
        job.is_wanted = False
        future.cancel()
