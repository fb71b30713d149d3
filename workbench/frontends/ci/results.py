"""What a CI run reports, test by test."""

import traceback
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import Executor
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from workbench.checks.report import Report
from workbench.checks.running import check
from workbench.errors import WorkbenchError
from workbench.live.op import Op

#: In place of a check's name, for an op that has no example.
EXAMPLE = "example"
#: In place of a check's name, for a report that is inconclusive as a whole.
SEARCH = "search"


class Options(NamedTuple):
    seed: int = 0
    scheduler: str | None = None
    #: The checks that each op has to pass in full.
    required: Sequence[str] = ()
    #: Parts of the names of the ops to check. With none, all are.
    names: Sequence[str] = ()
    keeps_reports: bool = False
    effort: float = 1.0
    gpu: str | None = None
    #: Whether the code was written for a GPU, and runs under a simulation.
    simulates: bool = False
    #: The KernelBench task that each path is an answer to.
    task: str | None = None

    def selects(self, name: str) -> bool:
        return not self.names or any(fnmatchcase(name, f"*{each}*") for each in self.names)


class CiResult(NamedTuple):
    #: Empty for a notebook's cell, and for a path that cannot be loaded.
    op: str
    test: str
    #: That of a check's result, or "error" if it could not be run.
    status: str
    message: str = ""
    #: What a reader has to know although nothing failed.
    remarks: str = ""
    #: The op's whole report as data, with its first result.
    report: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return f"{self.op}::{self.test}" if self.op else self.test

    @property
    def is_check(self) -> bool:
        return bool(self.op) and self.test not in (EXAMPLE, SEARCH)


def has_example(op: Op) -> bool:
    return op._lineage.has_calls


def no_example(op: Op) -> CiResult:
    return CiResult(op.name, EXAMPLE, "skipped", f"It has no example. Add {op.name}.example(...).")


def results_of(
    op: Op, options: Options | None = None, executor: Executor | None = None
) -> Iterator[CiResult]:
    options = options or Options()
    waived = op._catalog.notes(op._lineage)
    if not has_example(op):
        yield no_example(op)
        for name in (each for each in options.required if each not in waived):
            yield CiResult(op.name, name, "failed", "It is required, but the op has no example.")
        return
    try:
        report = check(
            op, seed=options.seed, executor=executor, effort=options.effort, gpu=options.gpu
        )
    except Exception as error:
        yield CiResult(op.name, "check", "error", explain(error))
        return
    yield from results_in(report, options, waived)


def results_in(report: Report, options: Options, waived: Container[str]) -> Iterator[CiResult]:
    required = [name for name in options.required if name not in waived]
    data = report.to_dict() if options.keeps_reports else None
    for name, result in report.items():
        status, message = result.status, result._details()
        in_full = status == "passed" and not (result._is_partial or report._coverage.idle)
        if name in required and status != "failed" and not in_full:
            said = "passed only in part" if status == "passed" else f"was {status}"
            status, message = "failed", f"It is required, but {said}. {message}"
        yield CiResult(report._op, name, status, message, result._remarks, data)
        data = None
    if report.status == "inconclusive":
        yield CiResult(report._op, SEARCH, "inconclusive", " ".join(report._doubts))


def explain(error: Exception) -> str:
    ours = isinstance(error, WorkbenchError)
    return str(error) if ours else "".join(traceback.format_exception(error)).strip()
