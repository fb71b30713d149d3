"""`workbench run --check`: checking the calls that were kept, when a process is about to end."""

import multiprocessing.util
import os
import sys
import threading
from typing import Any

from workbench.checks.running import check
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.hosted import hosts
from workbench.hosted.defining import define
from workbench.interpreter import observers
from workbench.live.workbench import Workbench
from workbench.simulating.callers import MOST_BYTES, Callers, Kept
from workbench.simulating.journal import Journal

_started: list[tuple[Journal, Callers]] = []


def start(journal: Journal) -> None:
    # Unlike `atexit`, this runs in the children that `multiprocessing` forks too.
    callers = Callers(lambda: multiprocessing.util.Finalize(None, check_all, exitpriority=0))
    os.register_at_fork(after_in_child=callers.calls.clear)
    observers.everywhere.append(callers)
    _started.append((journal, callers))
    callers.start()


def check_all() -> None:
    sys.settrace(None)
    threading.settrace(None)
    for journal, callers in _started:
        for key, calls in callers.calls.copy().items():
            place = _place_of(key)
            if not journal.is_stopped and journal.claim((place, bool(calls))):
                journal.add("reports", place | _outcome(list(calls.values())))


def _place_of(key: Any) -> dict[str, Any]:
    if isinstance(key, type):
        name, file = key.__name__, getattr(sys.modules.get(key.__module__), "__file__", "")
    else:
        name, file = key[0].co_qualname, key[0].co_filename
    return {"op": name, "path": file}


def _outcome(calls: list[Kept]) -> dict[str, Any]:
    """Return the report as data, with a reproducer for each failure, or why there is none."""
    if not calls:
        return {
            "problem": f"its calls were empty, or past the {MOST_BYTES >> 20} MiB that are kept"
        }
    target, host = calls[0].target, hosts.named("torch")
    calls = [each for each in calls if each.target == target]  # Each has its own copy of a module.
    mutates = sorted({name for each in calls for name in each.mutates})
    try:
        op = define("torch", target, host.name_of(host.unwrap(target)), mutates, Workbench())
        for each in calls:
            example = op._as_example(each.args, each.kwargs)
            example.autocast = each.autocast
            op._catalog.add_example(op._lineage, example)
        report = check(op)
    except WorkbenchError as error:
        return {"problem": error._problem}
    assert report._origin
    report._origin, data = report._origin._replace(target=target), report.to_dict()
    for name in report.failed:
        for failure, entry in zip(
            report[name].failures, data["checks"][name]["failures"], strict=True
        ):
            try:
                entry["reproducer"] = str(report._reproducer(name, failure))
            except UnsupportedError as error:
                entry["reproducer"] = f"raise SystemExit({str(error)!r})\n"
    return data | {"doubts": report._doubts}
