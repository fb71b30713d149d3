"""`workbench check` and `workbench list`."""

import enum
import itertools
import textwrap
from collections import Counter
from pathlib import Path

from workbench.cards import plain
from workbench.cards.model import Table
from workbench.errors import LoadError
from workbench.frontends.ci import junit, paths
from workbench.frontends.ci.outcomes import EXAMPLE, Outcome
from workbench.live import summaries, text
from workbench.live.workbench import Workbench


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    ERROR = 2
    NOTHING = 3


def check(given: list[str], seed: int, scheduler: str | None, report: Path | None) -> Exit:
    with paths.executor_at(scheduler):  # A wrong address is reported once, and first.
        results: dict[Path, list[Outcome]] = {}
    for path in paths.expand(given):
        results[path] = []
        print(path, flush=True)
        for op, group in itertools.groupby(
            paths.outcomes_at(path, seed, scheduler), lambda o: o.op
        ):
            results[path] += (outcomes := list(group))
            _show(op, outcomes)
    status = _summarise([outcome for outcomes in results.values() for outcome in outcomes])
    if status is Exit.NOTHING:
        results[path].append(Outcome("", "ops", "error", "There is nothing to check."))
    if report:
        junit.write(report, results)
    return status


def _show(op: str, outcomes: list[Outcome]) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    tally = ", ".join(f"{number} {status}" for status, number in sorted(counts.items()))
    if op or outcomes[0].test.startswith("cell"):
        print(f"  {op or 'cells'}: {'no example' if outcomes[0].test == EXAMPLE else tally}")
    for outcome in outcomes:
        if outcome.status not in ("passed", "skipped"):
            print(f"    {outcome.test} {outcome.status.upper()}")
            print(textwrap.indent(outcome.message.strip(), "      "))
    print(end="", flush=True)


def _summarise(outcomes: list[Outcome]) -> Exit:
    if bare := [outcome.op for outcome in outcomes if outcome.test == EXAMPLE]:
        print(f"Not checked, for lack of an example: {', '.join(bare)}")
    if failed := dict.fromkeys(o.op for o in outcomes if o.op and o.status == "failed"):
        print(f"Failed: {', '.join(failed)}")
    counts = Counter(outcome.status for outcome in outcomes)
    checked = sum(outcome.test == "shape" for outcome in outcomes)
    problems = text.count(counts["failed"], "failure"), text.count(counts["error"], "error")
    if not (checked or counts["failed"] or counts["error"]):
        print("There is nothing to check: no op with an example was found.")
        return Exit.NOTHING
    print(f"{text.count(checked, 'op')} checked, {', '.join(problems)}")
    return Exit.ERROR if counts["error"] else Exit.FAILED if counts["failed"] else Exit.OK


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
    print(
        plain.text(
            Table(("op", "capabilities", "backends", "examples", "defined in"), rows, "no ops")
        )
    )
