"""What a CI run reports, test by test."""

import traceback
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from workbench.checks.running import check
from workbench.errors import WorkbenchError
from workbench.live.op import Op

#: In place of a check's name, for an op that has no example.
EXAMPLE = "example"


class CiResult(NamedTuple):
    #: Empty for a notebook's cell, and for a path that cannot be loaded.
    op: str
    test: str
    #: That of a check's result, or "error" if it could not be run.
    status: str
    message: str = ""
    #: What a reader has to know although nothing failed.
    remarks: str = ""

    @property
    def name(self) -> str:
        return f"{self.op}::{self.test}" if self.op else self.test

    @property
    def is_check(self) -> bool:
        return bool(self.op) and self.test != EXAMPLE


def has_example(op: Op) -> bool:
    return bool(op._lineage.examples)


def no_example(op: Op) -> CiResult:
    return CiResult(op.name, EXAMPLE, "skipped", f"It has no example. Add {op.name}.example(...).")


def results_of(op: Op, seed: int = 0, executor: Executor | None = None) -> Iterator[CiResult]:
    if not has_example(op):
        yield no_example(op)
        return
    try:
        report = check(op, seed=seed, executor=executor)
    except Exception as error:
        yield CiResult(op.name, "check", "error", explain(error))
        return
    for name, result in report.items():
        yield CiResult(op.name, name, result.status, result._details(), result._verdict.remarks)


def explain(error: Exception) -> str:
    ours = isinstance(error, WorkbenchError)
    return str(error) if ours else "".join(traceback.format_exception(error)).strip()
