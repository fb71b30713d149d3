"""`workbench check` and `workbench list`."""

import enum
import itertools
import json
import textwrap
from collections import Counter
from pathlib import Path

from workbench.cards import plain
from workbench.cards.model import Table
from workbench.checks.report import VERSION
from workbench.errors import LoadError
from workbench.frontends.ci import junit, paths
from workbench.frontends.ci.cluster import executor_at
from workbench.frontends.ci.results import EXAMPLE, SEARCH, CiResult, Options
from workbench.interpreter import gpus
from workbench.live import summaries, text
from workbench.live.workbench import Workbench
from workbench.simulating.simulation import require_extra


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    ERROR = 2
    NOTHING = 3
    INCONCLUSIVE = 4


def check(given: list[str], options: Options, report: Path | None, data: Path | None) -> Exit:
    gpus.named(options.gpu or gpus.DEFAULT.name)
    if options.simulates:
        require_extra()
    with executor_at(options.scheduler):  # A wrong address is reported once, and first.
        by_path: dict[Path, list[CiResult]] = {}
    for path in paths.expand(given):
        by_path[path] = []
        print(path, flush=True)
        for op, group in itertools.groupby(
            paths.results_at(path, options), lambda result: result.op
        ):
            by_path[path] += (results := list(group))
            _show(op, results)
    status = _summarise([result for results in by_path.values() for result in results], options)
    if status is Exit.NOTHING:
        by_path[path].append(CiResult("", "ops", "error", "There is nothing to check."))
    if report:
        junit.write(report, by_path)
    if data:
        _write_json(data, by_path, status)
    return status


def _write_json(file: Path, by_path: dict[Path, list[CiResult]], status: Exit) -> None:
    every = [(str(path), each) for path, results in by_path.items() for each in results]
    reports = [{"path": path, **each.report} for path, each in every if each.report]
    problems = [
        {"path": path, "op": r.op, "test": r.test, "status": r.status, "message": r.message}
        for path, r in every
        if r.status in ("failed", "error") or r.test == SEARCH
    ]
    content = {"version": VERSION, "exit_status": status, "reports": reports, "problems": problems}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _show(op: str, results: list[CiResult]) -> None:
    counts = Counter(result.status for result in results if result.test != SEARCH)
    tally = ", ".join(f"{number} {status}" for status, number in sorted(counts.items()))
    if op or results[0].test.startswith("cell"):
        print(f"  {op or 'cells'}: {'no example' if results[0].test == EXAMPLE else tally}")
    is_unsure = results[-1].test == SEARCH  # Then each pass is inconclusive for that one reason.
    for result in results:
        if is_unsure and result.status == "inconclusive" and result.test != SEARCH:
            continue
        if result.status not in ("passed", "skipped"):
            print(f"    {result.test} {result.status.upper()}")
            print(textwrap.indent(result.message.strip(), "      "))
        elif result.remarks:
            print(f"    {result.test} {result.status}: {result.remarks}")
    print(end="", flush=True)


def _summarise(results: list[CiResult], options: Options) -> Exit:
    if bare := [result.op for result in results if result.test == EXAMPLE]:
        print(f"Not checked, for lack of an example: {', '.join(bare)}")
    if failed := dict.fromkeys(r.op for r in results if r.op and r.status == "failed"):
        print(f"Failed: {', '.join(failed)}")
    if unsure := [result.op for result in results if result.test == SEARCH]:
        print(f"Inconclusive: {', '.join(unsure)}")
    counts = Counter(result.status for result in results)
    checked = sum(result.test == "shape" for result in results)
    problems = text.count(counts["failed"], "failure"), text.count(counts["error"], "error")
    has_cells = options.simulates and counts["passed"]  # They need never have heard of ops.
    if not (checked or has_cells or counts["failed"] or counts["error"]):
        print("There is nothing to check: no op with an example was found.")
        return Exit.NOTHING
    print(f"{text.count(checked, 'op')} checked, {', '.join(problems)}")
    if counts["error"] or counts["failed"]:
        return Exit.ERROR if counts["error"] else Exit.FAILED
    return Exit.INCONCLUSIVE if unsure else Exit.OK


def list_ops(path: str) -> None:
    if paths.is_notebook(Path(path)):
        raise LoadError(f"{path} is a notebook, whose ops exist only once it runs. Use `check`.")
    with Workbench() as bench:
        rows = [
            (
                (program := op._program()).definition.schema.spell_call(),
                ", ".join(program.capabilities),
                ", ".join(op.backends),
                len(op._lineage.examples),
                summaries.origin(program),
            )
            for op in bench.load(path).ops.values()
        ]
    header = "op", "capabilities", "backends", "examples", "defined in"
    print(plain.text(Table(header, rows, "no ops")))
